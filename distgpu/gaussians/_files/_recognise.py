"""Which format a file is in, by its content where that tells and else by its name."""

from __future__ import annotations

import os
import zlib
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

from distgpu.files import Source

CHECKPOINT_MAGIC = b"\x89DGCKPT\n"

FOREIGN = (".spz", ".sog", ".ksplat")
_GZIP, _ZIP, _SPZ = b"\x1f\x8b\x08", b"PK\x03\x04", b"NGSP"


def recognise(source: Source) -> str:
    """The suffix of the format of `source`. For any other file, raise with the way to a readable one."""
    head = source.read(0, 4096)
    name = os.path.basename(source.path).lower()
    if not head:
        raise source.error("the file is empty")
    if head.removeprefix(BOM_UTF8).lower().split(maxsplit=1)[:1] == [b"ply"]:
        return ".ply"
    if head.startswith(CHECKPOINT_MAGIC):
        raise source.error("this is a checkpoint; read it with Gaussians.load_checkpoint")
    if head.startswith(b"version https://git-lfs"):
        raise source.error("this is a Git LFS pointer; fetch the scene itself with `git lfs pull`")
    if foreign := _foreign_format(name, head):
        raise source.error(f"{foreign} scenes are not read; convert it to PLY, as splat-transform does")
    if name.endswith(".splat"):
        return ".splat"
    if head.startswith((_GZIP, _ZIP)):
        raise source.error("this is a compressed archive; unpack it first")
    if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise source.error("this is UTF-16 text; save a PLY file as ASCII")
    raise source.error("not a scene file: it neither starts with `ply` nor is named *.splat")


def _foreign_format(name: str, head: bytes) -> str | None:
    if head.startswith(_SPZ) or _unzipped(head).startswith(_SPZ):
        return ".spz"
    # A SOG scene is a meta.json and WebP pictures, in a folder or in a zip archive.
    if name == "meta.json" or (head.startswith(_ZIP) and (b"meta.json" in head or b".webp" in head)):
        return ".sog"
    # A .ksplat header has the version, 0.1, and then 4,096 bytes that are nearly all spare.
    if head.startswith(b"\x00\x01") and head[64:] == bytes(4032):
        return ".ksplat"
    return next((suffix for suffix in FOREIGN if name.endswith(suffix)), None)


def _unzipped(head: bytes) -> bytes:
    try:
        return zlib.decompressobj(wbits=31).decompress(head, len(_SPZ))
    except zlib.error:
        return b""

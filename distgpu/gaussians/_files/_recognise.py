"""Which format a file is in, by its content where that tells and else by its name."""

from __future__ import annotations

import os
import zlib
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

from distgpu.files import Source

CHECKPOINT_MAGIC = b"\x89DGCKPT\n"
GZIP_MAGIC, SPZ_MAGIC, GLB_MAGIC = b"\x1f\x8b\x08", b"NGSP", b"glTF"
_ZIP = b"PK\x03\x04"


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
    if head.startswith(SPZ_MAGIC) or _unzipped(head).startswith(SPZ_MAGIC):
        return ".spz"
    if head.startswith(GLB_MAGIC):
        return ".glb"
    if name.endswith(".gltf"):
        raise source.error("glTF is read only as one binary file; export the scene as .glb")
    # A SOG scene is a meta.json and WebP pictures, in a folder or in a zip archive.
    inside = name.endswith(".sog") or b"meta.json" in head or b".webp" in head
    if name == "meta.json" or (head.startswith(_ZIP) and inside):
        return ".sog"
    # A .ksplat header has the version, 0.1, and then 4,096 bytes that are nearly all spare.
    if name.endswith(".ksplat") or (head.startswith(b"\x00\x01") and head[64:] == bytes(4032)):
        raise source.error(".ksplat scenes are not read; convert it to PLY, as splat-transform does")
    if name.endswith(".sog"):
        raise source.error("a .sog file is a zip archive, and this one is damaged or something else")
    if name.endswith((".splat", ".spz", ".glb")):
        return name[name.rindex(".") :]
    if head.startswith((GZIP_MAGIC, _ZIP)):
        raise source.error("this is a compressed archive; unpack it first")
    if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise source.error("this is UTF-16 text; save a PLY file as ASCII")
    raise source.error("not a scene file: it is not PLY, SPZ, SOG or GLB, nor named *.splat")


def _unzipped(head: bytes) -> bytes:
    try:
        return zlib.decompressobj(wbits=31).decompress(head, len(SPZ_MAGIC))
    except zlib.error:
        return b""

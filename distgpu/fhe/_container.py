"""Our own files: a versioned prefix, a JSON header, a body and a checksum. docs/fhe.md has the layout."""

from __future__ import annotations

import json
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from distgpu._errors import BadValue, as_path
from distgpu.fhe._bincode import FileReader, Reader, parsing
from distgpu.files import Source, open_source, warn_of_name, write_file

Path = str | os.PathLike[str]

_MAGIC, _VERSION = b"distgpu-fhe\n", 1
_PREFIX = struct.Struct("<12sIIQQ")
"""Magic, version, and the bytes of the header, of the body and of the blocks that follow the checksum."""

_LONGEST_HEADER = 4096
_BAD_JSON = ValueError, TypeError, KeyError, RecursionError


class Contents(NamedTuple):
    header: dict[str, Any]
    key_id: str | None
    body: Reader
    block_bytes: int
    """They end the file."""


def framed(
    holds: str, key_id: str | None, header: Mapping[str, Any], body: Any, blocks: int = 0
) -> list[Any]:
    """The parts of a file, up to its `blocks` bytes of blocks."""
    text = json.dumps({"holds": holds, "key_id": key_id, **header}, sort_keys=True).encode()
    front = _PREFIX.pack(_MAGIC, _VERSION, len(text), memoryview(body).nbytes, blocks) + text
    return [front, body, struct.pack("<I", zlib.crc32(body, zlib.crc32(front)))]


def check_name(path: Path, holds: str) -> None:
    warn_of_name(as_path(path), f"distgpu fhe's {holds}", f".{holds.split()[-1]}")


def save(
    path: Path, holds: str, key_id: str | None, header: Mapping[str, Any], body: Any, *, private: bool = False
) -> None:
    check_name(path, holds)
    write_file(as_path(path), framed(holds, key_id, header, body), private=private)


@contextmanager
def opened(path: Path, holds: str, *, bincode: bool = False) -> Iterator[Contents]:
    """`contents_of` the file at `path`. A bad value inside the block is reported as a fault of the file."""
    with open_source(path) as source, parsing(source.path):
        yield contents_of(source, holds, bincode=bincode)


def contents_of(source: Source, holds: str, *, bincode: bool = False) -> Contents:
    """Of a file that must hold `holds`. With `bincode`, one without our prefix is taken to be all body."""
    prefix = source.read(0, _PREFIX.size)
    if prefix.startswith(_MAGIC):
        return _unframed(source, prefix, holds)
    if not bincode:
        raise BadValue("it is not a file of distgpu fhe")
    # Either form starts with a count of things of 8 bytes or more: most other files end here.
    if source.size < 8 or int.from_bytes(prefix[:8], "little") * 8 > source.size:
        raise BadValue(f"it is truncated, or holds no {holds} of distgpu's or of tfhe-rs's")
    return Contents({}, None, FileReader(source), 0)


def holdings(path: Path) -> Any:
    """What a regular file's header says that it holds, or None."""
    with suppress(OSError, struct.error, *_BAD_JSON), open(path, "rb") as file:
        magic, _, header_bytes, _, _ = _PREFIX.unpack(file.read(_PREFIX.size))
        if magic == _MAGIC:
            return json.loads(file.read(min(header_bytes, _LONGEST_HEADER)))["holds"]
    return None


def _unframed(source: Source, prefix: bytes, holds: str) -> Contents:
    _, version, header_bytes, body_bytes, block_bytes = Reader(prefix).take(_PREFIX.format[1:])
    if version != _VERSION:
        raise BadValue(f"it has format version {version}, and this release reads version {_VERSION}")
    start = _PREFIX.size + header_bytes
    size, due = source.size, start + body_bytes + 4 + block_bytes
    if size != due:
        raise BadValue(f"it is {'truncated' if size < due else 'oversized'}: {size:,} bytes, not {due:,}")
    text = source.read(_PREFIX.size, _PREFIX.size + min(header_bytes, _LONGEST_HEADER))
    try:
        header = json.loads(text)
        found, key_id = header["holds"], header["key_id"]
    except _BAD_JSON:
        raise BadValue("its header is damaged") from None
    if found != holds:
        raise BadValue(f"it holds {found!r:.40}, not {holds!r}")
    body, end = memoryview(bytearray(body_bytes)), start + body_bytes
    source.read_into(start, body)
    if source.read(end, end + 4) != struct.pack("<I", zlib.crc32(body, zlib.crc32(prefix + text))):
        raise BadValue("it is damaged: the checksum is wrong")
    if not (key_id is None or (isinstance(key_id, str) and re.fullmatch("[0-9a-f]{16}", key_id))):
        raise BadValue("its header is damaged")
    return Contents(header, key_id, Reader(body), block_bytes)

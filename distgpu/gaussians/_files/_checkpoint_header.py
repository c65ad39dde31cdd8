"""The head of a checkpoint, and from it the place of everything else. docs/checkpoints.md has the layout."""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distgpu.files import Source, dtype_from_json, from_json
from distgpu.gaussians._files._fields import FLAT_LOG_SCALES, LOG_SCALES, MAIN_FIELDS
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._recognise import CHECKPOINT_MAGIC

VERSION = 1
_PREFIX = struct.Struct("<8sIIQ")  # Magic, version, the description's CRC-32, and its length.
_ALIGNMENT = 64


@dataclass(frozen=True)
class Table:
    """One field of all rows, in C order from byte `offset` on."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Contents:
    count: int
    tables: list[Table]
    origin: Origin
    meta: Any
    checksums: int
    """The offset of the tables' CRC-32s, which end the file."""

    @property
    def size(self) -> int:
        return self.checksums + 4 * len(self.tables)


def compose_head(
    count: int, fields: list[dict[str, Any]], origin: Origin, meta: Any
) -> tuple[bytes, Contents]:
    """`fields` and `meta` are JSON's kinds of value already."""
    description = {
        "count": count,
        "fields": fields,
        "comments": origin.comments,
        "properties": origin.order,
        "meta": meta,
    }
    text = json.dumps(description, separators=(",", ":"), allow_nan=False).encode()
    head = _PREFIX.pack(CHECKPOINT_MAGIC, VERSION, zlib.crc32(text), len(text)) + text
    return head, _contents(json.loads(text), len(head))


def parse_head(source: Source) -> Contents:
    """Raises unless the file is just as long as its head says."""
    prefix = source.read(0, _PREFIX.size)
    if not prefix.startswith(CHECKPOINT_MAGIC):
        raise source.error("not a checkpoint; PLY and .splat files are read with Gaussians.load")
    _, version, crc, length = _PREFIX.unpack(prefix.ljust(_PREFIX.size, b"\0"))
    end = _PREFIX.size + length
    if version > VERSION:
        raise source.error(
            f"the checkpoint has version {version}, and this distgpu reads {VERSION}; upgrade it"
        )
    if source.size < end:
        raise source.error(f"truncated: the header takes {end:,} bytes, and the file has {source.size:,}")
    text = source.read(_PREFIX.size, end)
    if version != VERSION or zlib.crc32(text) != crc:
        raise source.error("damaged: the header does not match its checksum")
    try:
        contents = _contents(json.loads(text), end)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, SyntaxError) as error:
        raise source.error(f"the header describes no scene: {error!r}") from None
    if source.size != (size := contents.size):
        fault = "truncated" if source.size < size else "damaged"
        raise source.error(f"{fault}: the header promises {size:,} bytes, and the file has {source.size:,}")
    return contents


def _contents(description: Mapping[str, Any], end: int) -> Contents:
    count = _length(description["count"])
    tables: dict[str, Table] = {}
    for field in description["fields"]:
        name, shape = _text(field["name"]), tuple(map(_length, field["shape"]))
        table = Table(name, dtype_from_json(field["dtype"]), shape, -(-end // _ALIGNMENT) * _ALIGNMENT)
        if tables.setdefault(name, table) is not table:
            raise ValueError(f"two fields are named {name}")
        np.broadcast_to(0, (count, *shape))  # Refuses a shape that no array can have.
        end = table.offset + count * table.row_bytes
    for main in MAIN_FIELDS:
        forms = (main, FLAT_LOG_SCALES) if main is LOG_SCALES else (main,)
        if tables[main.name].row_bytes not in [4 * len(form.properties) for form in forms]:
            raise ValueError(f"{main.name} has rows of {tables[main.name].row_bytes} bytes")
    origin = Origin(tuple(map(_text, description["comments"])), tuple(map(_text, description["properties"])))
    origin.point()
    return Contents(count, list(tables.values()), origin, from_json(description["meta"]), end)


def _length(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"{value!r} is not a length")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not a string")
    return value

"""A GLB file's chunks, and the accessors of its JSON: typed columns in its binary chunk."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgpu.files import Source
from distgpu.gaussians._files._recognise import GLB_MAGIC

EXTENSION = "KHR_gaussian_splatting"
JSON_LIMIT = 4 << 20
FILE_HEADER, CHUNK_HEADER = struct.Struct("<4sII"), struct.Struct("<I4s")
JSON_CHUNK, BINARY_CHUNK = b"JSON", b"BIN\0"
COMPONENT_TYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(name)
    for code, name in {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}.items()
}
ELEMENT_TYPES = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_STRIDE_LIMIT = 252


def standard_attributes(sh_count: int) -> dict[str, int]:
    """With their components: means, scales, rotations, opacities, and then each coefficient of colour."""
    sh = [f"SH_DEGREE_{degree}_COEF_{n}" for degree in range(5) for n in range(2 * degree + 1)]
    own = {"SCALE": 3, "ROTATION": 4, "OPACITY": 1} | dict.fromkeys(sh[: 1 + sh_count], 3)
    return {"POSITION": 3} | {f"{EXTENSION}:{name}": width for name, width in own.items()}


class Accessor(NamedTuple):
    start: int
    """In the file."""

    stride: int
    rows: int
    dtype: np.dtype[Any]
    width: int
    normalised: bool

    def read(self, source: Source, rows: range) -> NDArray[Any]:
        """At least one row, as stored: (rows, width)."""
        size = self.dtype.itemsize
        data = np.empty((len(rows) - 1) * self.stride + self.width * size, np.uint8)
        source.read_into(self.start + rows.start * self.stride, data.data)
        return np.ndarray((len(rows), self.width), self.dtype, data, strides=(self.stride, size))

    def floats(self, source: Source, rows: range) -> NDArray[np.float32]:
        values = self.read(source, rows)
        if self.normalised:
            values = np.maximum(values / np.iinfo(self.dtype).max, -1)
        return np.ascontiguousarray(values, np.float32)


class GlbFile:
    """Where the JSON has another shape than glTF's, its methods raise as indexing does."""

    def __init__(self, source: Source) -> None:
        self.source, start = source, FILE_HEADER.size + CHUNK_HEADER.size
        front = source.read(0, start)
        if not GLB_MAGIC.startswith(front[: len(GLB_MAGIC)]):
            raise source.error("not a GLB file: it does not start with glTF")
        if len(front) < start:
            raise source.error("truncated: it ends inside its header")
        _, version, size = FILE_HEADER.unpack_from(front)
        length, kind = CHUNK_HEADER.unpack_from(front, FILE_HEADER.size)
        if version != 2:
            raise source.error(f"it has version {version} of GLB, and version 2 is read")
        if size > source.size:
            raise source.error(f"truncated: the header promises {size:,} bytes, and it has {source.size:,}")
        if kind != JSON_CHUNK or start + length > size:
            raise source.error("damaged: it does not start with a whole chunk of JSON")
        if length > JSON_LIMIT:
            raise source.error(f"oversized: its JSON has {length:,} bytes, and the most is {JSON_LIMIT:,}")
        try:
            self.tree: Mapping[str, Any] = json.loads(source.read(start, start + length))
        except RecursionError:
            raise source.error("its JSON is nested too deeply") from None
        except ValueError as error:
            raise source.error(f"damaged: its JSON does not parse: {error}") from None
        start += length + CHUNK_HEADER.size
        front = source.read(start - CHUNK_HEADER.size, start).ljust(CHUNK_HEADER.size)
        length, kind = CHUNK_HEADER.unpack(front)
        self._binary = range(start, start + length if kind == BINARY_CHUNK else start)
        if self._binary and self._binary.stop > size:
            raise source.error("damaged: its binary chunk is longer than the file")

    def item(self, kind: str, index: Any) -> Any:
        """One of the "nodes", for example."""
        if natural(index) >= len(self.tree.get(kind, ())):
            raise self.source.error(f"damaged: it refers to number {index} of its {kind}, which is not there")
        return self.tree[kind][index]

    def accessor(self, name: str, index: Any) -> Accessor:
        accessor, error = self.item("accessors", index), self.source.error
        if "sparse" in accessor or "bufferView" not in accessor:
            raise error(f"{name!a:.80} is sparse or has no bufferView; only plain accessors are read")
        view = self.item("bufferViews", accessor["bufferView"])
        if "uri" in self.item("buffers", view["buffer"]):
            raise error(f"{name!a:.80} lies in a buffer with a URI, which is never followed; embed it")
        if view["buffer"] != 0:
            raise error(f"{name!a:.80} is compressed, or lies outside the binary chunk; save it uncompressed")
        dtype, width = COMPONENT_TYPES[accessor["componentType"]], ELEMENT_TYPES[accessor["type"]]
        size, rows = width * dtype.itemsize, natural(accessor["count"])
        if not size <= (stride := natural(view.get("byteStride", size))) <= _STRIDE_LIMIT:
            raise error(f"damaged: {name!a:.80} has rows of {size} bytes, and a stride of {stride:,}")
        first, length = natural(view.get("byteOffset", 0)), natural(view["byteLength"])
        offset = natural(accessor.get("byteOffset", 0))
        if first + length > len(self._binary) or offset + (rows - 1) * stride + size > length:
            raise error(f"damaged: the {rows:,} rows of {name!a:.80} lie outside their buffer")
        normalised = accessor.get("normalized") is True and dtype.kind != "f"
        return Accessor(self._binary.start + first + offset, stride, rows, dtype, width, normalised)


def natural(value: Any) -> int:
    """JSON does not tell 3 from 3.0, but glTF's writers do."""
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{value!a:.40} is not a count or an index")
    return value

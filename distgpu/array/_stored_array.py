"""An array in a file, of which a rank reads its own block, a piece at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Protocol

from numpy.typing import NDArray

from distgpu._errors import FormatError
from distgpu.array import _runs
from distgpu.array._layout import Box, lengths, within
from distgpu.array._move import store
from distgpu.backends import BYTE, HOST, Buffer, DType, Shape, host_array
from distgpu.files import Source

_PAGE_BYTES = 4096


class StoredArray(Protocol):
    shape: Shape
    dtype: DType

    def pieces(self, box: Box, most: int) -> Iterator[Box]:
        """`box` in the order of the file, as boxes of about `most` cells that are cheap to read."""

    def read(self, box: Box, target: Buffer) -> None:
        """Fill `target`, which lies anywhere and has any strides, with the cells `box`."""


def bytes_of(buffer: Buffer) -> NDArray[Any]:
    """The memory of a contiguous host array."""
    return host_array(buffer.restride((buffer.nbytes,), dtype=BYTE))


class ContiguousArray:
    """Cells that follow one another from byte `start` on, and are all there."""

    def __init__(
        self, source: Source, start: int, shape: Shape, dtype: DType, transposed: bool = False
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._source, self._start, self._transposed = source, start, transposed
        self._stored = shape[::-1] if transposed else shape
        expected, found = math.prod(shape) * dtype.itemsize, source.size - start
        if found < expected:
            raise FormatError(
                f"{source.path} is truncated: {shape} of {dtype} needs {expected} bytes, found {found}"
            )

    def pieces(self, box: Box, most: int) -> Iterator[Box]:
        turn = -1 if self._transposed else 1
        return (piece[::turn] for piece in _runs.pieces(box[::turn], most))

    def read(self, box: Box, target: Buffer) -> None:
        if not target.nbytes:
            return
        if self._transposed:
            box, target = box[::-1], target.restride(target.shape[::-1], target.strides[::-1])
        wide = self._widened(box)
        for piece in _runs.pieces(wide, _runs.PIECE_BYTES // self.dtype.itemsize):
            wanted = tuple(a if b is c else b for a, b, c in zip(piece, box, wide, strict=True))
            place = target[within(wanted, box)]
            if place.device.is_host and place.contiguous and wanted == piece and place.dtype == self.dtype:
                self._fill(place, piece)
            else:
                landing = HOST.empty(lengths(piece), self.dtype)
                self._fill(landing, piece)
                store(place, landing[within(wanted, piece)])

    def _widened(self, box: Box) -> Box:
        """`box` with whole rows where those are shorter than the page that the system reads anyway."""
        wide, size = list(box), self.dtype.itemsize
        for axis in range(len(box) - 1, 0, -1):
            size *= self._stored[axis]
            if size <= min(_PAGE_BYTES, _runs.PIECE_BYTES):
                wide[axis] = range(self._stored[axis])
        return tuple(wide)

    def _fill(self, target: Buffer, box: Box) -> None:
        memory = bytes_of(target).data
        size, offsets = _runs.runs(box, self._stored, self.dtype.itemsize)
        for number, offset in enumerate(offsets):
            self._source.read_into(self._start + offset, memory[number * size : (number + 1) * size])

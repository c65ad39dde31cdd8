"""The memory and scalars that a plan speaks of, before any address is known."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from distgpu.backends import BYTE, HOST, Buffer, Device, DType, copy_to


@dataclass(eq=False, slots=True)
class Slot:
    """Something that gets a value when the plan runs: an address, or a scalar argument."""

    source: Literal["argument", "scratch", "pinned", "fixed"]
    nbytes: int = 0
    buffer: Buffer | None = None


Bound = dict[Slot, Any]
"""The value of each slot, for one run."""


@dataclass(frozen=True, slots=True)
class Region:
    """`size` consecutive elements, `offset` bytes into a slot's memory."""

    slot: Slot
    offset: int
    size: int
    dtype: DType

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __getitem__(self, elements: slice) -> Region:
        start, stop, _ = elements.indices(self.size)
        return Region(self.slot, self.offset + start * self.dtype.itemsize, max(stop - start, 0), self.dtype)

    def view(self, dtype: DType = BYTE) -> Region:
        return Region(self.slot, self.offset, self.nbytes // dtype.itemsize, dtype)

    def pieces(self, size: int) -> list[Region]:
        """Cut into pieces of at most `size` elements."""
        return [self[start : start + size] for start in range(0, self.size, size)]

    def split(self, sizes: Any) -> list[Region]:
        """Cut into consecutive pieces of these sizes."""
        return [self[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]


def _region(source: Any, size: int, dtype: Any, buffer: Buffer | None = None) -> Region:
    dtype = np.dtype(dtype)
    return Region(Slot(source, size * dtype.itemsize, buffer), 0, size, dtype)


def argument(size: int, dtype: Any) -> Region:
    """An array whose address the caller gives for each run."""
    return _region("argument", size, dtype)


def scalar() -> Slot:
    """A number that the caller gives for each run."""
    return Slot("argument")


def scratch(size: int, dtype: Any) -> Region:
    """Device memory that lasts for one run. It starts out with any contents."""
    return _region("scratch", size, dtype)


def pinned(size: int, dtype: Any) -> Region:
    """Pinned host memory that lasts for one run."""
    return _region("pinned", size, dtype)


def fixed(buffer: Buffer) -> Region:
    """An existing array, which the plan keeps alive."""
    return _region("fixed", buffer.size, buffer.dtype, buffer)


def table(device: Device, values: np.ndarray[Any, Any]) -> Region:
    """Constants that are uploaded once, when the plan is made."""
    return fixed(copy_to(device, HOST.library.view(values)))

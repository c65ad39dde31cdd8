"""`Lines`: what a kernel needs to know of a scan."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from distgpu.backends import Shape
from distgpu.plan import Region


@dataclass(frozen=True)
class Lines:
    """An array (outer, length, inner), to be scanned along its middle axis."""

    outer: int
    length: int
    inner: int
    pitch: int
    """Elements from one outer row to the next."""

    reverse: bool = False
    exclusive: bool = False

    @staticmethod
    def along(shape: Shape, axis: int | None, reverse: bool = False, exclusive: bool = False) -> Lines:
        """Of a C-contiguous array, which `axis=None` flattens."""
        if axis is None:
            shape, axis = (math.prod(shape),), 0
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        if shape[axis] == 1:  # Then all the lines are neighbours, which suits every kernel.
            outer, inner = 1, outer * inner
        return Lines(outer, shape[axis], inner, shape[axis] * inner, reverse, exclusive)

    @property
    def count(self) -> int:
        return self.outer * self.inner

    def offset(self, position: int) -> int:
        """Where the first line has its element `position`, counted in the direction of the scan."""
        return (self.length - 1 - position if self.reverse else position) * self.inner

    def cut(self, positions: range, *arrays: Region) -> tuple[Lines, list[Region]]:
        """These positions of every line, and where they start in each array."""
        first = min(self.offset(positions[0]), self.offset(positions[-1]))
        return replace(self, length=len(positions)), [array[first:] for array in arrays]

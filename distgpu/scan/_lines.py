"""`Lines`: what a kernel needs to know of a scan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from distgpu.backends import Shape
from distgpu.plan import Region


class Strides(NamedTuple):
    """An input's, in elements. They are 0 where it is broadcast, and `column` is otherwise 1."""

    row: int
    position: int
    column: int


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
    inputs: tuple[Strides, ...] = ()
    """How each input lies, unless all lie as the outputs do."""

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

    @property
    def dense(self) -> Strides:
        return Strides(self.pitch, self.inner, 1)

    def strides(self, inputs: int) -> tuple[Strides, ...]:
        return self.inputs or (self.dense,) * inputs

    def arguments(self, x: Sequence[Region]) -> list[Region | int]:
        """Each input followed by its strides, as kernels take them."""
        pairs = zip(x, self.strides(len(x)), strict=True)
        return [value for one, strides in pairs for value in (one, *strides)]

    def offset(self, position: int) -> int:
        """Where the first line has its element `position`, counted in the direction of the scan."""
        return (self.length - 1 - position if self.reverse else position) * self.inner

    def cut(
        self, positions: range, x: Sequence[Region], out: Sequence[Region]
    ) -> tuple[Lines, list[Region], list[Region]]:
        """These positions of every line, and where they start in each input and output."""
        first = self.length - positions.stop if self.reverse else positions.start
        sources = [one[first * its.position :] for one, its in zip(x, self.strides(len(x)), strict=True)]
        return replace(self, length=len(positions)), sources, [one[first * self.inner :] for one in out]

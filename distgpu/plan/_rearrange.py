"""`Rearrange`: the step that copies between two memory orders."""

from __future__ import annotations

from typing import Any

from distgpu.backends import Buffer, Shape, Stream, assign
from distgpu.plan._region import Bound, Region
from distgpu.plan._steps import Step

Strided = tuple[Region, Shape | None]
"""A region that starts at an array's first element, and the array's strides in bytes: None if it is dense."""


class Rearrange(Step):
    def __init__(self, shape: Shape, target: Strided, source: Strided, copy: Any = assign) -> None:
        self._copy = copy
        self.writes, self.reads = (target[0],), (source[0],)
        self._shape, self._sides = shape, (target, source)

    def run(self, bound: Bound, stream: Stream) -> None:
        device = stream.device
        target, source = (
            Buffer(None, bound[x.slot] + x.offset, self._shape, strides, x.dtype, device, device.library)
            for x, strides in self._sides
        )
        self._copy(stream, target, source)

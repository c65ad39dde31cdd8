"""`Operand`: an input of a scan, which may be broadcast; and the steps that bring one into that form."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from distgpu.array import Box, Layout, lengths, within
from distgpu.backends import Buffer, DType, Shape, as_dtype, c_strides
from distgpu.comm import Link
from distgpu.kernel import Kernel, c_name
from distgpu.plan import Rearrange, Region, Step, Strided, scratch
from distgpu.scan._lines import Strides


class Operand(NamedTuple):
    region: Region
    strides: Strides


class Cells(NamedTuple):
    """An array of a plan. Its strides are in bytes."""

    region: Region
    shape: Shape
    strides: Shape

    @staticmethod
    def of(region: Region, buffer: Buffer) -> Cells:
        return Cells(region, buffer.shape, buffer.strides)

    @property
    def strided(self) -> Strided:
        return self.region, self.strides

    def cut(self, slices: Sequence[slice]) -> Cells:
        shape = tuple(cut.stop - cut.start for cut in slices)
        offset = sum(cut.start * stride for cut, stride in zip(slices, self.strides, strict=True))
        region = replace(self.region, offset=self.region.offset + offset, size=math.prod(shape))
        return Cells(region, shape, self.strides)


def new_cells(shape: Shape, dtype: DType) -> Cells:
    return Cells(scratch(math.prod(shape), as_dtype(dtype)), shape, c_strides(shape, dtype.itemsize))


def needed(shape: Shape, axes: Sequence[int], layout: Layout) -> Box:
    """The cells of an array that a rank needs for its block. They lie along these `axes` of the layout."""
    box = layout.box
    return tuple(
        box[axis] if length == layout.shape[axis] else range(1)
        for length, axis in zip(shape, axes, strict=True)
    )


def fetched(
    link: Link, own: Cells, held: Layout, axes: Sequence[int], layout: Layout
) -> tuple[Cells, list[Step]]:
    """What is `needed` of a DistArray with fewer cells than the layout, from the ranks that own it."""
    wanted = needed(held.shape, axes, layout)
    arrived, sends, receives = new_cells(lengths(wanted), own.region.dtype), [], []
    packs: list[Step] = []
    unpacks: list[Step] = []
    for rank in range(link.size):
        other = replace(layout, rank=rank)
        theirs = needed(held.shape, axes, other)
        part = tuple(
            range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(theirs, held.box, strict=True)
        )
        if rank != link.rank and all(part) and all(other.box):
            message = new_cells(lengths(part), own.region.dtype)
            packs.append(Rearrange(message.shape, message.strided, own.cut(within(part, held.box)).strided))
            sends.append((rank, message.region.view()))
    for rank, part in held.owners(wanted) if all(layout.box) else ():
        if rank == link.rank:
            message = own.cut(within(part, held.box))
        else:
            message = new_cells(lengths(part), own.region.dtype)
            receives.append((rank, message.region.view()))
        unpacks.append(Rearrange(message.shape, arrived.cut(within(part, wanted)).strided, message.strided))
    return arrived, [*packs, *link.exchange(sends, receives), *unpacks]


def folded(shape: Shape, strides: Shape, axis: int | None) -> tuple[Shape, Strides]:
    """The least that must be dense of an array with these strides, and how `Lines.along` then finds it.

    An array stays broadcast along the axes before the scan's, along that, or along those after it, only
    if it is so along all of them.
    """
    every = range(len(shape))
    groups: Sequence[Sequence[int]] = (every[:axis], every[axis:][:1], every[(axis or 0) + 1 :])
    if axis is None:
        groups = ((), every, ())
    if math.prod(shape[at] for at in groups[1]) == 1:
        groups = ((), (), every)
    kept = [group if any(strides[at] and shape[at] > 1 for at in group) else () for group in groups]
    rows, length, columns = (math.prod(shape[at] for at in group) for group in kept)
    dense = tuple(shape[at] if any(at in group for group in kept) else 1 for at in every)
    return dense, Strides(length * columns * (rows > 1), columns * (length > 1), int(columns > 1))


@functools.cache
def number_kernel(dtype: DType) -> Kernel:
    value = "x[i].re = re, x[i].im = im;" if dtype.kind == "c" else "x[i] = re;"
    return Kernel(f"double re, double im, {c_name(dtype)}* x", value, name="number")

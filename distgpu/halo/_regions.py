"""Splitting a block into the cells whose stencils need no ghost cell, and the rest."""

from __future__ import annotations

from collections.abc import Sequence

from distgpu.array import Layout, lengths
from distgpu.backends import Shape

Slices = tuple[slice, ...]


def split_block(shape: Shape, layouts: Sequence[Layout]) -> tuple[Slices, list[Slices]]:
    """The interior of a block of `shape`, and disjoint slabs that cover the rest of it.

    From an interior cell, a stencil as wide as an array's halo stays in that array's owned cells.
    """
    interior: list[slice] = []
    boundary: list[Slices] = []
    for axis, length in enumerate(shape):
        start = min(length, max(layout.widths[axis][0] for layout in layouts))
        ends = (lengths(layout.box)[axis] - layout.widths[axis][1] for layout in layouts)
        stop = max(start, min(length, *ends))
        for slab in (slice(0, start), slice(stop, length)):
            region = (*interior, slab, *(slice(0, n) for n in shape[axis + 1 :]))
            if all(part.start < part.stop for part in region):
                boundary.append(region)
        interior.append(slice(start, stop))
    return tuple(interior), boundary

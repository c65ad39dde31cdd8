"""The steps that move an array's cells from one layout to another."""

from __future__ import annotations

import math

from distgpu.array._layout import Box, Layout, lengths
from distgpu.backends import c_strides
from distgpu.comm import Link
from distgpu.plan import Rearrange, Region, Step, Strided, scratch


def _part(block: Strided, held: Box, box: Box) -> Strided:
    region, strides = block[0], block[1] or c_strides(lengths(held), block[0].dtype.itemsize)
    offset = sum((a.start - b.start) * step for a, b, step in zip(box, held, strides, strict=True))
    return Region(region.slot, region.offset + offset, math.prod(lengths(box)), region.dtype), strides


def move_steps(link: Link, source: Strided, old: Layout, target: Strided, new: Layout) -> list[Step]:
    """Each side is this rank's block, from its first owned cell on. They must not overlap."""
    before, after, sends, receives = list[Step](), list[Step](), [], []
    for rank, box in new.owners(old.box):
        part = _part(source, old.box, box)
        sends.append((rank, packed := scratch(part[0].size, part[0].dtype)))
        before.append(Rearrange(lengths(box), (packed, None), part))
    for rank, box in old.owners(new.box):
        part = _part(target, new.box, box)
        receives.append((rank, packed := scratch(part[0].size, part[0].dtype)))
        after.append(Rearrange(lengths(box), part, (packed, None)))
    return [*before, *link.exchange(sends, receives), *after]

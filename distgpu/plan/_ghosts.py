"""DISTGPU_DEBUG=1, and what it knows of which ghost cells are out of date.

A padded block of up to three axes has regions, numbered in base 3 with a digit for each axis: 0 within the
owned cells, 1 before and 2 after them. A set of regions is a bit mask.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence

import numpy as np

from distgpu._arguments import switch
from distgpu.backends import Buffer, Stream
from distgpu.plan._region import Bound, Region
from distgpu.plan._steps import HostStep

OWNED = 1

Sides = Sequence[Sequence[bool]]
"""Before and after, for each axis."""


class Debug:
    on = False

    @classmethod
    def read(cls) -> bool:
        cls.on = bool(switch("DISTGPU_DEBUG"))
        return cls.on


def _regions(sides: Sides, most_axes: int = 3) -> int:
    """Those that lie beyond these sides only, and beyond at most so many."""
    everywhere = enumerate(itertools.product(range(3), repeat=len(sides)))
    return sum(
        1 << region
        for region, digits in everywhere
        if 0 < np.count_nonzero(digits) <= most_axes
        and all(not digit or side[digit - 1] for digit, side in zip(digits, sides, strict=True))
    )


class Ghosts:
    """`sides` are those whose ghost cells copy owned cells. The others are the user's to set."""

    def __init__(self, padded: Buffer, widths: Sequence[tuple[int, int]], sides: Sides) -> None:
        self._span, self._shape, self._itemsize = range(*padded.span()), padded.shape, padded.dtype.itemsize
        self._widths, self._sides, self.stale = widths, sides, 0
        _tracked.add(self)

    def mirror(self, sides: Sides) -> None:
        """These copy owned cells too."""
        self._sides = np.logical_or(self._sides, sides).tolist()

    def wrote(self, regions: int) -> None:
        self.stale = (_regions(self._sides) if regions & OWNED else self.stale) & ~regions

    def wrote_from(self, address: int) -> None:
        """A view that starts in a ghost cell is taken for the user's own way to fill them."""
        first = np.unravel_index((address - self._span.start) // self._itemsize, self._shape)
        axes = zip(first, self._shape, self._widths, strict=True)
        self.wrote(OWNED if all(before <= at < n - after for at, n, (before, after) in axes) else ~OWNED)

    def exchanged(self, corners: bool) -> None:
        self.stale &= ~_regions(self._sides, 3 if corners else 1)


_tracked: weakref.WeakSet[Ghosts] = weakref.WeakSet()


def ghosts_at(address: int) -> list[Ghosts]:
    return [ghosts for ghosts in _tracked if address in ghosts._span]


class Wrote(HostStep):
    """Notes that the regions have been written."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self.reads = regions

    def run(self, bound: Bound, stream: Stream) -> None:
        for region in self.reads:
            for ghosts in ghosts_at(address := bound[region.slot] + region.offset) if region.size else ():
                ghosts.wrote_from(address)


class Exchanged(HostStep):
    """Notes that the ghost cells of these padded blocks have been filled, at these walls too."""

    def __init__(self, regions: Sequence[Region], walls: Sides, corners: bool) -> None:
        self.reads, self._walls, self._corners = regions, walls, corners

    def run(self, bound: Bound, stream: Stream) -> None:
        for region in self.reads:
            for ghosts in ghosts_at(bound[region.slot]):
                ghosts.mirror(self._walls)
                ghosts.exchanged(self._corners)

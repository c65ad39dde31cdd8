"""Dependencies, from the memory that each piece of work reads and writes."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from distgpu.backends import BYTE, Buffer, Device, host_array

_MOST_WORK = 10_000
"""For NumPy's exact test of overlap, which takes exponential time at worst."""

_MOST_VIEWS = 64
"""In one stretch of memory. More are merged, which costs some parallelism and keeps the time linear."""

_WINDOW = 1024
"""How far back it is known what follows from what. An edge that is not needed does no harm."""


class Access(NamedTuple):
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    after: Iterable[int]
    fence: bool
    """Whether it comes after all earlier work and before all later."""


def share_memory(one: Buffer, other: Buffer) -> bool:
    """Interleaved views do not, unless it is too hard to tell."""
    if not (one.size and other.size and one.overlaps(other)):
        return False
    if one.contiguous and other.contiguous:
        return True
    try:
        # Only addresses are compared, so the memory may be a device's.
        return bool(np.shares_memory(host_array(one), host_array(other), max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class _View:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.overlapping = [self]
        self.writer: list[int] = []
        self.readers: list[int] = []


class _Stretch(NamedTuple):
    """Addresses that no view outside `views` reaches."""

    low: int
    high: int
    views: dict[Any, _View]


class _Memory:
    """The views of one device's memory, found by address."""

    def __init__(self) -> None:
        self._stretches: list[_Stretch] = []

    def view(self, buffer: Buffer, number: int, earlier: set[int]) -> _View:
        """For the work `number`. If that takes over a crowded stretch, `earlier` gains all its users."""
        low, high = buffer.span()
        first = bisect.bisect_right(self._stretches, low, key=lambda one: one.high)
        met = self._stretches[first : bisect.bisect_left(self._stretches, high, key=lambda one: one.low)]
        key = buffer.address, buffer.shape, buffer.strides, buffer.dtype.itemsize
        if len(met) == 1 and key in met[0].views:
            return met[0].views[key]
        views = {known: view for one in met for known, view in one.views.items()}
        if met:
            low, high = min(low, met[0].low), max(high, met[-1].high)
        if len(views) >= _MOST_VIEWS:
            earlier.update(at for view in views.values() for at in (*view.writer, *view.readers))
            hull = _View(buffer.restride((high - low,), None, low - buffer.address, BYTE))
            hull.writer, views = [number], {None: hull}
        new = _View(buffer)
        for old in views.values():
            if share_memory(old.buffer, buffer):
                old.overlapping.append(new)
                new.overlapping.append(old)
        self._stretches[first : first + len(met)] = [_Stretch(low, high, {**views, key: new})]
        return new


def _conflicts(accesses: Iterable[Access]) -> Iterator[set[int]]:
    memories: defaultdict[Device, _Memory] = defaultdict(_Memory)
    fence = -1
    for number, access in enumerate(accesses):
        earlier = {*access.after, *(range(fence + 1, number) if access.fence else ()), fence}
        for buffer in (x for x in access.reads if x.nbytes):
            view = memories[buffer.device].view(buffer, number, earlier)
            earlier.update(at for other in view.overlapping for at in other.writer)
            view.readers.append(number)
        for buffer in (x for x in access.writes if x.nbytes):
            view = memories[buffer.device].view(buffer, number, earlier)
            for other in view.overlapping:
                earlier.update(other.writer, other.readers)
                if len(other.readers) > _MOST_VIEWS:  # This work follows them all, so it can stand for them.
                    other.readers = [number]
            view.writer, view.readers = [number], []
        if access.fence:
            fence = number
        yield earlier - {-1, number}


def dependencies(accesses: Iterable[Access]) -> list[list[int]]:
    """For each, the earlier ones that it has to follow, without most of those that follow from the others."""
    edges: list[list[int]] = []
    # Bit n of an entry says whether it follows the work n places before it.
    ancestors: list[int] = []
    last_follower: dict[int, int] = {}
    for number, earlier in enumerate(_conflicts(accesses)):
        direct, reached = [], 0
        for at in sorted(earlier, reverse=True):
            if not (reached >> number - at | reached >> number - last_follower.get(at, at)) & 1:
                direct.append(at)
            if number - at < _WINDOW:
                reached |= (ancestors[at] | 1) << number - at
            last_follower[at] = number
        edges.append(direct)
        ancestors.append(reached & (1 << _WINDOW) - 1)
    return edges

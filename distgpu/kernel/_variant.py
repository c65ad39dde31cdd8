"""The forms of the loop around a `Kernel`'s body, and which of them a launch takes, in what shape."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from distgpu.backends import Device, Extent

HOST_RUN = 4096
"""Iterations of the last index in one group on the host."""

HOST_ROWS, HOST_CELLS = 64, 1 << 15
"""A group on the host takes at most this many rows, and as many as make this many cells. The same rows of the
planes before it are then still in the cache."""

_THREADS = 256
_MOST_GROUPS = ((1 << 31) - 1, 65535, 65535)


class Tile(NamedTuple):
    """How a GPU takes a large loop."""

    cells: int
    """For a thread. They lie along the first axis, where a stencil reuses its loads."""

    widest: int
    """Threads along the last axis. Neighbouring rows in one group share the first-level cache."""


_LINE = Tile(4, _THREADS)
_TILES = {4: Tile(2, 256), 16: Tile(4, 128), math.inf: Tile(8, 64)}
"""By the most accesses to one array. On an H200 they are the best for a copy, for 7 points and for 27."""

_LARGE = 1 << 20
"""Cells from which a GPU is still full when each thread takes several."""


class Variant(NamedTuple):
    """Each is compiled when it is first needed."""

    axes: int
    unit: bool = True
    """Whether every array's last stride is 1. The host's loop looks for itself."""

    cells: int = 1
    """For each thread. With more than one, no array may overlap one that is written."""

    wraps: bool = False
    """Whether the grid is too small for the loop, so that threads have to go round."""


def tile_for(accesses: int) -> Tile:
    return next(tile for most, tile in _TILES.items() if accesses <= most)


def line_shape(device: Device, tile: Tile | None) -> tuple[int, int]:
    """For a loop over one axis: the iterations in a group, and the most that `Variant(1)` is chosen for."""
    run = HOST_RUN if device.dialect == "c" else _THREADS
    most = run * min(_MOST_GROUPS[0], device.most_threads // run)
    return run, _LARGE - 1 if tile and device.dialect == "cu" else most


def if_large(device: Device, lengths: tuple[int, ...], tile: Tile | None) -> Tile | None:
    """The tile, if each thread should take several cells. Few lie on the first axis of a halo's slab."""
    if tile and device.dialect == "cu" and math.prod(lengths) >= _LARGE and lengths[0] >= tile.cells:
        # A plane's rows are a thread's own cells, so a group gains nothing from holding several.
        return tile if lengths[2:] else tile._replace(widest=_THREADS) if lengths[1:] else _LINE
    return None


@functools.lru_cache(1024)
def loop_shape(
    device: Device, lengths: tuple[int, ...], unit: bool = True, tile: Tile | None = None, full: bool = False
) -> tuple[Variant, Extent, Extent]:
    """With its groups and threads. The last length is the fastest. A `full` group has all its threads."""
    axes = len(lengths)
    if full and 0 in lengths:  # One group still has to leave its totals.
        return loop_shape(device, (1,) * axes, unit, None, full)
    if device.dialect == "c":
        planes, rows, columns = (1, 1, *lengths)[-3:]
        run = min(columns, HOST_RUN)
        height = min(HOST_CELLS // max(run, 1), HOST_ROWS)
        groups = planes * -(-rows // height) * -(-columns // HOST_RUN)
        return Variant(axes), (groups, 1, 1), (run * min(rows, height), 1, 1)
    cells, widest = tile or (1, _THREADS)
    needed = (*reversed(lengths[1:]), -(-lengths[0] // cells), 1, 1)[:3]
    # Threads that a thin last axis cannot use go to the axes before it. Hardware allows 64 along z.
    threads, left = [], _THREADS
    for length, most in zip(needed, (widest, _THREADS, 64), strict=True):
        threads.append(min(left, most, 1 << max(length - 1, 0).bit_length()))
        left //= threads[-1]
    threads[0] *= left if full or tile else 1
    limits = (min(_MOST_GROUPS[0], device.most_threads // threads[0]), *_MOST_GROUPS[1:])
    wanted = [-(-length // count) for length, count in zip(needed, threads, strict=True)]
    x, y, z = map(min, wanted, limits)
    wraps = [x, y, z] != wanted
    if wraps and tile:
        return loop_shape(device, lengths, unit, None, full)
    return Variant(axes, unit, cells, wraps), (x, y, z), (threads[0], threads[1], threads[2])

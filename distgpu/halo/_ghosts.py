"""Where each ghost cell comes from.

Along one axis, a padded block is a few runs, each of which copies consecutive cells of one block. A box of
ghost cells is one run from each axis. It comes straight from the rank that owns it, however far away
that is, so corners, thin blocks and walls need no second round of messages.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from distgpu.array import Layout
from distgpu.halo._walls import Wall, Walls, mirrored


class Run(NamedTuple):
    """Cells `start + n` of the padded block at `holder` copy cells `source + n * step` at `owner`."""

    holder: int
    start: int
    length: int
    owner: int
    source: int
    step: int
    is_ghost: bool = True
    constant: complex | None = None
    """If it is not None, the cells hold this instead."""

    @property
    def is_own(self) -> bool:
        """Whether the cells are their own source: real ones, or a wall's that the user sets."""
        return self.holder == self.owner and self.start == self.source and self.constant is None


Runs = tuple[Run, ...]
"""A box: one run for each axis."""


def _cell(layout: Layout, axis: int, holder: int, index: int, wall: Wall) -> Run:
    """The ghost cell with this global index."""
    blocks, length, before = layout.blocks[axis], layout.shape[axis], layout.widths[axis][0]
    start = index - blocks[holder].start + before
    beyond = not (0 <= index < length or layout.periodic[axis])
    if beyond and not isinstance(wall, str | None):
        return Run(holder, start, 1, holder, 0, 0, constant=wall)
    if not length:
        return Run(holder, start, 1, holder, start, 1)
    if not beyond:
        index %= length
    elif isinstance(wall, str):
        index = mirrored(index, length, wall)
    owner = bisect.bisect(blocks, min(max(index, 0), length - 1), key=lambda block: block.stop)
    return Run(holder, start, 1, owner, index - blocks[owner].start + before, 1)


def _joined(cells: Iterator[Run]) -> list[Run]:
    runs: list[Run] = []
    for cell in cells:
        if runs:
            last = runs[-1]
            step = cell.source - last.source if last.length == 1 else last.step
            alike = (last.owner, last.is_own) == (cell.owner, cell.is_own) and last.constant is cell.constant
            if alike and abs(step) <= 1 and cell.source == last.source + last.length * step:
                runs[-1] = last._replace(length=last.length + 1, step=step)
                continue
        runs.append(cell)
    return runs


def axis_runs(layout: Layout, walls: Walls, axis: int, holder: int) -> list[Run]:
    """The whole padded block at `holder`, in order."""
    block, (before, after) = layout.blocks[axis][holder], layout.widths[axis]
    low = (_cell(layout, axis, holder, block.start - before + n, walls[axis][0]) for n in range(before))
    high = (_cell(layout, axis, holder, block.stop + n, walls[axis][1]) for n in range(after))
    real = [Run(holder, before, len(block), holder, before, 1, is_ghost=False)] if block else []
    return [*_joined(low), *real, *_joined(high)]


def held_runs(layout: Layout, walls: Walls) -> list[list[Run]]:
    """For each axis, the runs of this rank's padded block."""
    return [axis_runs(layout, walls, axis, coord) for axis, coord in enumerate(layout.coords)]


def owned_runs(layout: Layout, walls: Walls) -> list[list[Run]]:
    """For each axis, the runs of any block that copy this rank's."""
    axes = []
    for axis, coord in enumerate(layout.coords):
        runs = (run for holder in range(layout.grid[axis]) for run in axis_runs(layout, walls, axis, holder))
        axes.append([run for run in runs if run.owner == coord and run.constant is None])
    return axes


def ghost_boxes(axes: Sequence[Sequence[Run]], corners: bool) -> Iterator[Runs]:
    """The boxes that an exchange writes. Two ranks list those between them in the same order."""
    for box in itertools.product(*axes):
        if not all(run.is_own for run in box) and (corners or sum(run.is_ghost for run in box) == 1):
            yield box

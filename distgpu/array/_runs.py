"""Where the cells of a block lie in a C-ordered file, and cutting it into pieces that fit in memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from distgpu.array._layout import Box, lengths
from distgpu.backends import Shape, c_strides

PIECE_BYTES = 8 << 20
_RUNS_AT_ONCE = 1 << 16


def pieces(box: Box, most: int) -> Iterator[Box]:
    """`box` in C order, as boxes of at most `most` cells (and at least one)."""
    if not all(box):
        return
    shape = lengths(box)
    axis = next(axis for axis in range(len(box)) if math.prod(shape[axis + 1 :]) <= max(most, 1))
    step = max(most // math.prod(shape[axis + 1 :]), 1)
    for outer in np.ndindex(shape[:axis]):
        lead = [indices[at : at + 1] for indices, at in zip(box, outer, strict=False)]
        for start in range(0, shape[axis], step):
            yield (*lead, box[axis][start : start + step], *box[axis + 1 :])


def last_cut_axis(block: Shape, shape: Shape) -> int:
    """From this axis on, a block's cells follow one another in the file."""
    return max((axis for axis in range(len(shape)) if block[axis] != shape[axis]), default=0)


def runs(box: Box, shape: Shape, itemsize: int) -> tuple[int, Iterator[int]]:
    """The bytes in each of the box's runs of consecutive cells, and their offsets in order."""
    axis = last_cut_axis(lengths(box), shape)
    strides = c_strides(shape, itemsize)

    def offsets(starts: Box) -> list[int]:
        indices = np.ix_(*(np.arange(along.start, along.stop) for along in starts))
        return np.ravel(sum(index * stride for index, stride in zip(indices, strides, strict=False))).tolist()  # type: ignore[no-any-return]

    batches = pieces((*box[:axis], box[axis][:1]), _RUNS_AT_ONCE)
    return len(box[axis]) * strides[axis], itertools.chain.from_iterable(map(offsets, batches))

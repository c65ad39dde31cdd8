"""A distributed array in plain NumPy: the blocks of all ranks, in one process."""

import itertools
import math
from types import SimpleNamespace

import numpy as np

from tests.array.samples import block_slices
from tests.halo.padding import masks, padded_whole, whole_shape, window

MODULUS = 101
"""Stencils keep the remainder of their sum, so that values stay small however often they run."""


def first_values(name, rank, shape):
    """Ghost cells get them too, so that one which is wrongly read or written shows."""
    return np.random.default_rng([ord(name), rank]).integers(-9, 10, shape)


class Array:
    """`cells` holds the padded blocks one after another, and each of `blocks` has views of its part."""

    def __init__(self, name, shape, layout):
        self.name, self.shape, self.layout, self.halo = name, shape, layout, layout["halo"]
        ranks = range(math.prod(layout["grid"]))
        slices = [block_slices(SimpleNamespace(rank=rank), shape, layout) for rank in ranks]
        shapes = [
            [own.stop - own.start + sum(widths) for own, widths in zip(block, self.halo, strict=True)]
            for block in slices
        ]
        self.cells = np.concatenate([first_values(name, rank, shapes[rank]).ravel() for rank in ranks])
        numbers = np.arange(self.cells.size)
        ends = itertools.pairwise(np.cumsum([0, *map(math.prod, shapes)]))
        self.blocks = []
        for own, lengths, (start, stop) in zip(slices, shapes, ends, strict=True):
            block = SimpleNamespace(shape=shape, ndim=len(shape), slices=own, **layout)
            block.padded, block.numbers = (x[start:stop].reshape(lengths) for x in (self.cells, numbers))
            block.local = _with_margin(block, [(0, 0)] * len(shape))
            self.blocks.append(block)

    def __repr__(self):
        return self.name

    def gather(self):
        whole = np.empty(self.shape, self.cells.dtype)
        for block in self.blocks:
            whole[block.slices] = block.local
        return whole

    def assign(self, whole):
        for block in self.blocks:
            block.local[...] = whole[block.slices]


def _with_margin(block, margin, shift=(0, 0, 0)):
    """The owned cells and `margin` ghost cells on each side, moved by `shift`."""
    axes = zip(block.padded.shape, block.halo, margin, shift, strict=False)
    return block.padded[
        tuple(slice(halo[0] - more[0] + by, n - halo[1] + more[1] + by) for n, halo, more, by in axes)
    ]


def stencil(source, target, weights, margin):
    """`weights` maps shifts to their factors."""
    for u, v in zip(source.blocks, target.blocks, strict=True):
        total = sum(weight * _with_margin(u, margin, shift) for shift, weight in weights.items())
        _with_margin(v, margin)[...] = np.fmod(total, MODULUS)


class Ghosts:
    """Which cell each ghost cell copies, from `numpy.pad` of the cells' own numbers.

    A constant wall must be negative, which tells it from a cell's number.
    """

    def __init__(self, array, corners, boundary):
        walled = np.zeros(whole_shape(array.blocks[0]), int)
        parts = [(block, *masks(block, corners, boundary)) for block in array.blocks]
        for block, mine, _ in parts:
            walled[window(block)][mine] = block.numbers[mine]
        whole = padded_whole(walled, array.blocks[0], boundary)
        self.cells = array.cells
        self.ghosts = np.concatenate([block.numbers[written] for block, _, written in parts])
        self.origins = np.concatenate([whole[window(block)][written] for block, _, written in parts])

    def start(self):
        self.sent = np.where(self.origins < 0, self.origins, self.cells[self.origins.clip(0)])

    def wait(self):
        self.cells[self.ghosts] = self.sent

    def exchange(self):
        self.start()
        self.wait()

    def accumulate(self):
        copies = self.origins >= 0
        np.add.at(self.cells, self.origins[copies], self.cells[self.ghosts[copies]])
        self.cells[self.ghosts] = 0

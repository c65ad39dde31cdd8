"""How often a transform moves its array, and how even the blocks stay, on up to 256 ranks."""

import math

import pytest

from distgpu.comm import even_counts
from distgpu.fft._route import route

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("shape", "grid", "axes", "real", "grids"),
    [
        ((512, 512, 512), (4, 1, 1), (1, 2), False, []),
        ((512, 512, 512), (4, 1, 1), (0, 1, 2), True, [(1, 4, 1)]),
        ((512, 512, 512), (1, 4, 1), (0, 1, 2), False, [(4, 1, 1)]),
        ((512, 512, 512), (4, 4, 1), (0, 1, 2), False, [(1, 1, 16)]),
        ((512, 512, 512), (2, 2, 2), (0, 1, 2), True, [(8, 1, 1), (1, 8, 1)]),
        ((64, 64, 64), (16, 16, 1), (0, 1, 2), False, [(16, 1, 16), (1, 16, 16)]),
        ((64, 64), (1, 4), (0, 1), True, [(4, 1), (1, 4)]),
        ((3, 64, 64), (1, 8, 1), (1, 2), False, [(1, 1, 8)]),
    ],
)
def test_the_fewest_moves_that_keep_the_blocks_even(shape, grid, axes, real, grids):
    legs = route(tuple(map(even_counts, shape, grid)), axes, shape[-1] // 2 + 1 if real else None, False)
    assert [tuple(map(len, leg.after)) for leg in legs if not leg.axes] == grids
    assert sorted(axis for leg in legs for axis in leg.axes) == sorted(axes)
    assert max(math.prod(map(max, leg.after)) for leg in legs) <= math.prod(shape) / math.prod(grid)

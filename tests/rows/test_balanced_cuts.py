import numpy as np
import pytest

import distgpu as dg

pytestmark = pytest.mark.mpi


def assert_nearest(cut, layers):
    """No other place for a cut is nearer to its even share."""
    before = np.concatenate([[0], layers.cumsum()])
    assert sum(cut) == len(layers)
    for block, end in enumerate(np.cumsum(cut), 1):
        misses = abs(before - before[-1] * block / len(cut))
        assert misses[end] <= misses.min() + 1e-9 * before[-1]


@pytest.mark.parametrize("power", [0, 1, 60])
def test_a_line_is_cut_nearest_to_even_shares(comm, power):
    whole = np.random.default_rng(1).random(101) ** power
    whole[20:50] = 0
    cuts = dg.balanced_cuts(weights := dg.distribute(comm, whole), comm.size)
    assert weights.redistribute(cuts=cuts).cuts == cuts
    assert_nearest(cuts[0], whole)


def test_each_axis_of_a_grid_is_balanced_from_any_layout(comm):
    whole = np.random.default_rng(2).random((23, 31)) * np.arange(31) * np.arange(23)[:, None]
    cuts = dg.balanced_cuts(dg.distribute(comm, whole, halo=1), "auto")
    assert dg.balanced_cuts(dg.distribute(comm, whole, grid="auto")) == cuts
    assert_nearest(cuts[0], whole.sum(1))
    assert_nearest(cuts[1], whole.sum(0))


@pytest.mark.parametrize("count", [0, 9])
def test_without_weight_the_cuts_are_even(comm, count):
    weights = dg.zeros(comm, count, cuts=[count] + [0] * (comm.size - 1))
    assert dg.balanced_cuts(weights) == dg.zeros(comm, count).cuts


@pytest.mark.parametrize("wrong", [-1, np.nan, np.inf])
def test_a_wrong_weight_or_grid_raises_on_all(comm, wrong):
    weights = dg.distribute(comm, np.array([1.0, 2, 3, wrong]))
    with pytest.raises(ValueError, match="finite and not negative"):
        dg.balanced_cuts(weights)
    with pytest.raises(ValueError, match="needs 99 ranks"):
        dg.balanced_cuts(weights, (99,))

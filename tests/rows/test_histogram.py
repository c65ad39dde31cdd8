import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distgpu as dg
from tests.rows.test_sort import uneven

pytestmark = pytest.mark.mpi


def spread(comm, whole):
    return dg.distribute(comm, whole, cuts=uneven(np.random.default_rng(len(whole)), len(whole), comm.size))


def check(comm, whole, *arguments):
    found, expected = dg.histogram(spread(comm, whole), *arguments), np.histogram(whole, *arguments)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@given(
    dtype=st.sampled_from("fd"),
    bins=st.integers(1, 300),
    low=st.floats(-9, 9),
    width=st.floats(0.1, 9),
    number=st.sampled_from([float, np.float64, np.float32]),
)
def test_cells_on_and_beside_the_edges_fall_as_in_numpy(comm, dtype, bins, low, width, number):
    ends = number(low), number(low + width)
    edges = np.histogram_bin_edges(np.zeros(0, dtype), bins, ends)
    on = edges.astype(dtype)
    whole = np.concatenate(
        [on, np.nextafter(on, 99), np.nextafter(on, -99), [np.nan, np.inf, -0.0]], dtype=dtype
    )
    check(comm, whole, bins, ends)
    check(comm, whole, np.sort([*edges, edges[0], edges[-1], 0.0, -np.inf]))


@pytest.mark.parametrize("dtype", "bBhHiIqQe")
def test_integers_and_halves_count_exactly(comm, dtype):
    top = 2048 if dtype == "e" else np.iinfo(dtype).max
    whole = np.array([*range(40), *range(top - 40, top + 1), *range(-5 * dtype.islower(), 0)], dtype)
    check(comm, whole, 7, (2, 30))
    check(comm, whole, 4, (3, min(top, 2**63) - 3))
    check(comm, whole, [-3, 0.5, 7, 7, 20])
    check(comm, whole, np.array([0, 5, top - 9, top - 1], dtype))


@pytest.mark.parametrize("whole", [[], [2.5] * 3, np.random.default_rng(1).normal(size=70_000)])
def test_the_range_comes_from_the_cells(comm, whole):
    check(comm, np.array(whole, float), 12)


@pytest.mark.parametrize(("dtype", "bins"), [("f", 256), ("d", 4096), ("h", [-9, 0, 0, 40]), ("f", 4097)])
def test_many_cells_in_few_or_many_bins(comm, dtype, bins):
    check(comm, np.random.default_rng(3).normal(0, 50, 40_000 * comm.size).astype(dtype), bins, (-99, 120))


@pytest.mark.parametrize("dtype", ["float32", "int16", "complex128", "bfloat16"])
def test_weights_in_other_cuts_are_summed(comm, dtype):
    rng = np.random.default_rng(2)
    cells, weights = rng.random((30, 20)), rng.normal(0, 9, (30, 20)) * (1 + 2j if "complex" in dtype else 1)
    weights = weights.astype(dtype)
    a = dg.distribute(comm, cells, grid=(1, comm.size), halo=1)
    counts, _ = np.histogram(a, 5, (0.1, 0.9), weights=dg.distribute(comm, weights))
    expected, _ = np.histogram(cells, 5, (0.1, 0.9), weights=weights.astype(complex))
    assert counts.dtype == dtype
    np.testing.assert_allclose(counts.astype(complex), expected, 2**-8 if dtype == "bfloat16" else 1e-6)


def test_a_plain_array_gives_its_density(comm):
    found, _ = dg.histogram(comm.asarray([True, False, True, True]), [0, 1, 3], density=True)
    np.testing.assert_array_equal(found, [0.25, 0.375])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bins": 0}, "at least 1"),
        ({"bins": 2.5}, "must be an integer"),
        ({"bins": "auto"}, "number of bins"),
        ({"bins": [1, 0]}, "ascend"),
        ({"range": (1, 0)}, "larger than min"),
        ({"range": 3}, "pair of numbers"),
        ({"weights": np.ones(3)}, "from_local"),
    ],
)
def test_a_mistake_on_one_rank_raises_on_all(comm, keywords, message):
    with pytest.raises(dg.Error, match=message):
        dg.histogram(dg.zeros(comm, 3), **{"range": (0, 1)} | ({} if comm.rank else keywords))


def test_a_range_cannot_come_from_a_nan_or_differ_between_ranks(comm):
    a = spread(comm, np.array([1, np.nan, 2]))
    with pytest.raises(ValueError, match="not finite: pass range="):
        dg.histogram(a)
    if comm.size > 1:
        with pytest.raises(dg.MismatchError, match="disagree on edges"):
            dg.histogram(a, range=(0, 1 + comm.rank))
        with pytest.raises(dg.MismatchError, match="disagree on density"):
            dg.histogram(a, range=(0, 1), density=not comm.rank)

"""dg.sum, vdot, min and max, of plain and distributed arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distgpu as dg
from tests.array.samples import assert_identical
from tests.scan.oracle import BFLOAT16, sample, tree_cumsum
from tests.scan.splits import layouts, spread

SHAPES = [(1,), (9001,), (37, 21), (1, 300), (6, 5, 7)]


@pytest.mark.mpi
@given(shape=st.sampled_from(SHAPES), data=st.data())
def test_any_split_gives_the_tree_and_skips_ghost_cells(comm, shape, data):
    x, y = sample("sum", "f4", shape, 1), sample("sum", "f4", shape, 2)
    layout = data.draw(layouts(shape, comm.size))
    a = dg.zeros(comm, shape, "f4", **layout)
    a.padded = 1e9
    a.local = comm.asarray(x[a.slices])
    b = dg.distribute(comm, y, root=None, cuts=a.cuts)
    assert float(dg.sum(a, reproducible=True)) == tree_cumsum(x.ravel())[-1]
    assert float(dg.vdot(a, b, reproducible=True)) == tree_cumsum((x * y).ravel())[-1]
    assert float(dg.max(a)) == x.max()
    for got, terms in ((dg.sum(a), x), (dg.vdot(b, a), x.astype("f8") * y)):
        assert got.shape == ()
        assert abs(float(got) - terms.sum(dtype="f8")) <= 1e-6 * np.abs(terms).sum()
        assert len(set(comm.mpi.allgather(float(got)))) == 1


@pytest.mark.parametrize("count", [1 << 13, 1 << 16, 1_234_567, (1 << 24) + 4099])
def test_sum_is_the_last_of_cumsum(comm, count):
    x = sample("sum", "f4", count + 1)
    a = comm.asarray(x)[1:]
    assert float(dg.sum(a, reproducible=True)) == tree_cumsum(x[1:])[-1]
    assert abs(float(dg.sum(a)) - x[1:].sum(dtype="f8")) < 1e-6 * np.abs(x).sum()


@pytest.mark.mpi
@pytest.mark.parametrize(
    "shape", [(150, 1001), (37, 29, 131), (9, 70, 32), (3, 20_011), (20, 9, 256), (31, 7, 259)]
)
def test_long_rows_between_ghost_cells_give_the_same_tree(comm, shape):
    x = sample("sum", "f4", shape, 5)
    a = dg.distribute(comm, x, root=None, halo=1)
    a.padded = 1e30
    a.local = comm.asarray(x[a.slices])
    assert_identical(dg.sum(a, reproducible=True), tree_cumsum(x.ravel())[-1])
    assert_identical(dg.max(a), x.max())
    assert float(dg.vdot(a, a)) == pytest.approx((x.astype("f8") ** 2).sum(), 1e-5)


def test_plain_arrays_in_any_memory_order(comm):
    x = sample("sum", "f4", (40, 30, 50))
    for cut in (lambda x: x.T, lambda x: x[::-1, 3:, ::2], lambda x: x[4, 5, 6:7], lambda x: x[:, 2:-2]):
        assert float(dg.sum(cut(comm.asarray(x)), reproducible=True)) == tree_cumsum(cut(x).ravel())[-1]


def test_dtypes_follow_numpy(comm):
    small = sample("sum", "i1", 5000)
    got = dg.to_numpy(dg.sum(comm.asarray(small)))
    assert (got.dtype, got) == (np.int64, small.sum())
    got = dg.to_numpy(dg.min(comm.asarray(small.view("u1") | 1)))
    assert (got.dtype, got) == (np.uint8, 1)
    got = dg.to_numpy(dg.sum(comm.ones(10_000, BFLOAT16)))
    assert (got.dtype, got) == (BFLOAT16, np.array(10_000, BFLOAT16))
    z, w = sample("sum", "c8", 5000), sample("sum", "f8", 5000, 1)
    got = dg.to_numpy(dg.vdot(comm.asarray(z), comm.asarray(w)))
    assert got.dtype == np.complex128
    np.testing.assert_allclose(got, np.vdot(z, w), rtol=1e-12)


@pytest.mark.once
def test_big_endian_and_packed_fields():
    x = np.arange(100, dtype="f4")
    records = np.zeros(100, "u1, f4")
    records["f1"] = x
    assert dg.sum(x.astype(">f4")) == dg.sum(records["f1"]) == 4950


@pytest.mark.mpi
def test_nan_out_and_empty_arrays(comm):
    out = comm.zeros((), "f4")
    assert dg.max(spread(comm, [[1, 2], [], [np.nan, 9]], "f4"), out=out) is out
    assert np.isnan(float(out))
    empty = spread(comm, [], "f4")
    assert float(dg.sum(empty, out=out)) == 0
    with pytest.raises(ValueError, match="max: an empty array has no maximum"):
        dg.max(empty)


@pytest.mark.mpi
def test_mistakes_are_raised_on_every_rank(comm):
    a, last = dg.zeros(comm, (6, 4), "f4"), comm.rank == comm.size - 1
    with pytest.raises(ValueError, match=r"out has shape \(2,\)"):
        dg.sum(a, out=comm.zeros(2 if last else (), "f4"))
    with pytest.raises(TypeError, match="out has dtype float64"):
        dg.sum(a, out=comm.zeros((), "f8"))
    with pytest.raises(ValueError, match="cut into"):
        dg.vdot(a, dg.zeros(comm, (4, 6), "f4"))
    with pytest.raises(TypeError, match="one array is a DistArray"):
        dg.vdot(a.local, a)
    with pytest.raises(ValueError, match="shapes"):
        dg.vdot(comm.zeros(3), comm.zeros(4))
    if comm.size > 1:
        with pytest.raises(dg.MismatchError, match="disagree on reproducible"):
            dg.sum(a, reproducible=last)
    assert float(dg.sum(a)) == 0

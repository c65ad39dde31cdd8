"""dg.reduce: a loop and the reduction of what it returns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distgpu as dg
from tests.array.samples import assert_identical
from tests.kernel.jit_samples import relax, statistics
from tests.scan.oracle import sample, tree_cumsum
from tests.scan.splits import layouts

ENERGY = dg.Kernel("const double[:] u", "if (u(i) < 0) return; return u(i) * u(i);", result="double")


@dg.jit
def each(i, x):
    return x[i]


@dg.jit
def inner_cells(i, j, u, columns):
    if u.offset[1] + j < columns:
        return u[i, j] * u[i, j]


@pytest.mark.mpi
@given(shape=st.sampled_from([(37, 21), (1, 300), (3, 4)]), data=st.data())
def test_a_stencil_is_written_and_its_residual_found_on_any_split(comm, shape, data):
    x, layout = sample("sum", "f4", shape, 1), data.draw(layouts(shape, comm.size))
    u = dg.distribute(comm, x, root=None, **{**layout, "halo": 1, "periodic": True})
    v = dg.zeros_like(u)
    with dg.Halo(u) as halo:
        halo.exchange()
    new = (sum(np.roll(x, by, axis) for axis in (0, 1) for by in (1, -1)) + 0.01) / 4
    assert_identical(dg.reduce(relax, u.local.shape, u, v, 0.01, op="max"), abs(new - x).max())
    assert_identical(v.gather(None), new)
    assert float(dg.reduce(relax, u.local.shape, u, v, 0.01)) == pytest.approx(abs(new - x).sum(), 1e-5)
    terms = x * x * (np.arange(shape[1]) < 19)
    found = dg.reduce(inner_cells, u.local.shape, u, 19, reproducible=True)
    assert_identical(found, tree_cumsum(terms.ravel())[-1])


@pytest.mark.mpi
def test_a_reproducible_loop_over_part_of_a_block_counts_zeros_elsewhere(comm):
    x = sample("sum", "f8", 1000, 2)
    u = dg.distribute(comm, x, root=None, halo=2)
    found = dg.reduce(
        ENERGY, slice(min(max(100 - u.offset[0], 0), len(u.local)), len(u.local)), u, reproducible=True
    )
    assert_identical(found, tree_cumsum(np.where((x < 0) | (np.arange(1000) < 100), 0, x * x))[-1])
    with pytest.raises(ValueError, match="must stay within"):
        dg.reduce(ENERGY, slice(-1 if comm.rank == 0 else 0, 1), u, reproducible=True)


@pytest.mark.mpi
@pytest.mark.parametrize("length", [0, 3, 70_001])
def test_a_tuple_gives_a_tuple_and_no_return_the_identity(comm, length):
    x = np.random.default_rng(length).integers(-9, 8, length, "i2")
    kept, a = x[x != 7], dg.distribute(comm, x, root=None)
    found = dg.reduce(statistics, len(a.local), a, op=("sum", "max", "min", "any"))
    expected = kept.sum(), kept.max(initial=-32768), kept.min(initial=32767), (kept > 0).any()
    for one, wanted in zip(found, expected, strict=True):
        assert_identical(one, wanted)


# Each pair is a compilation. These have every operator and every type, and a GPU runs the rest too.
EVERYWHERE = {
    "?": ["sum", "max", "all"],
    "u1": ["prod", "min"],
    "i8": ["max", "any"],
    "f2": ["sum", "min"],
    "f4": ["sum", "min", "max", "any"],
    "f8": ["prod", "all"],
    "c8": ["sum", "prod"],
}
PAIRS = [
    pytest.param(dtype, op, marks=() if op in ops else pytest.mark.gpu)
    for dtype, ops in EVERYWHERE.items()
    for op in ["sum", "prod"] + ["min", "max", "any", "all"] * (dtype != "c8")
]


@pytest.mark.parametrize(("dtype", "op"), PAIRS)
def test_every_operator_gives_numpys_value_and_type(comm, dtype, op):
    x = np.random.default_rng(3).choice([1, 1, 1, 1, 2, -1], 40).astype(dtype)
    assert_identical(dg.reduce(each, len(x), comm.asarray(x), op=op), getattr(np, op)(x))


@pytest.mark.parametrize("op", ["min", "max", "sum"])
def test_a_nan_anywhere_in_a_large_loop_wins(comm, op):
    x = sample("sum", "f4", (1 << 21) + 77, 4)
    found = dg.reduce(each, len(x), comm.asarray(x), op=op)
    assert float(found) == pytest.approx(getattr(np, op)(x.astype("f8")), abs=0.05 * (op == "sum"))
    for place in (0, 1_000_003, -1):
        spoilt = x.copy()
        spoilt[place] = np.nan
        assert np.isnan(float(dg.reduce(each, len(x), comm.asarray(spoilt), op=op)))


@pytest.mark.mpi
def test_a_graph_runs_until_the_residual_is_small(comm):
    @dg.jit
    def halve(i, u):
        u[i] /= 2
        return u[i], u[i] < 0.01

    u, largest, done = dg.distribute(comm, np.arange(9.0), root=None), comm.zeros(()), comm.zeros((), bool)
    with dg.Graph(comm) as graph:
        graph.add(dg.reduce, halve, len(u.local), u, op=("max", "all"), out=(largest, done))
        assert graph.launch(100, until=done) == 10
    assert float(largest) == 8 / 1024


@pytest.mark.mpi
def test_a_mistake_on_one_rank_is_an_error_on_all_and_nothing_runs(comm):
    u = dg.distribute(comm, np.ones((comm.size, 2), "f4"), root=None, halo=1)
    v, last = dg.zeros_like(u), comm.rank == comm.size - 1
    good = {"kernel": relax, "extent": u.local.shape, "h2": 1.0, "op": "sum", "out": None}
    for change, words in [
        ({"kernel": print}, "takes a Kernel"),
        ({"kernel": dg.Kernel("float[:,:] u, float[:,:] v, float h", "v(i,j) = h;")}, "needs result="),
        ({"extent": (5, 5)}, "outside|leaves|reaches"),
        ({"h2": "1"}, "h2"),
        ({"op": "mean"}, "op must be one of"),
        ({"op": ("sum", "max")}, "returns 1 values"),
        ({"out": comm.zeros(2, "f4")}, "out"),
        *[({"op": "max"}, "ranks disagree on results")] * (comm.size > 1),
    ]:
        kernel, extent, h2, op, out = (good | change if last else good).values()
        with pytest.raises(dg.Error, match=words):
            dg.reduce(kernel, extent, u, v, h2, op=op, out=out)
    assert not v.gather(None).any()

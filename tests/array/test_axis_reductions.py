"""Reductions along axes, and the statistics, against NumPy. Few dtypes: each is a kernel to compile."""

import tracemalloc

import numpy as np
import pytest

import distgpu as dg
from tests.array.samples import assert_identical, random_layout, random_shape
from tests.scan.oracle import tree_cumsum


def whole(result):
    return result.gather(None) if isinstance(result, dg.DistArray) else dg.to_numpy(result)


def scattered(comm, x, **layout):
    """With ghost cells that would spoil any result."""
    a = dg.zeros(comm, x.shape, x.dtype, **layout)
    a.padded = 99
    a.local = comm.asarray(x[a.slices])
    return a


def first_maximum(x, axis, keepdims):
    """`numpy.argmax`, with a tuple of axes flattened."""
    axes = sorted(np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    moved = np.moveaxis(x, axes, range(len(axes)))
    found = moved.reshape(-1, *moved.shape[len(axes) :]).argmax(0)
    return np.expand_dims(found, axes) if keepdims else found


def tree_sum(x, axes):
    for axis in sorted(axes, reverse=True):
        x = tree_cumsum(np.moveaxis(x, axis, 0))[-1]
    return x


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("ours", "theirs"), [(dg.sum, np.sum), (dg.mean, np.mean), (dg.var, np.var), (dg.argmax, first_maximum)]
)
def test_any_layout_and_axes_give_numpys_result(comm, ours, theirs):
    rng = np.random.default_rng(7)
    for _ in range(30):
        shape = random_shape(rng)
        x = rng.integers(-2, 3, shape).astype("f4")
        x.flat[rng.integers(x.size, size=2)] = rng.choice([np.nan, np.inf, -0.0, 1, 1], 2)
        some = tuple(rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)].tolist())
        axis = [None, int(rng.integers(-x.ndim, x.ndim)), some, some][rng.integers(4)]
        keepdims, reproducible = rng.random(2) < 0.4
        with np.errstate(invalid="ignore"):
            want = np.asarray(theirs(x, axis, keepdims=bool(keepdims)))
        a, out = scattered(comm, x, **random_layout(rng, shape, comm.size, 1)), None
        if want.ndim and rng.random() < 0.4:
            out = dg.zeros(comm, want.shape, want.dtype, **random_layout(rng, want.shape, comm.size, 1))
        got = ours(a, axis, keepdims=keepdims, out=out, reproducible=reproducible)
        assert isinstance(got, dg.DistArray) == bool(want.ndim) and (out is None or got is out)
        np.testing.assert_allclose(whole(got), want, 1e-5, strict=True)


@pytest.mark.mpi
def test_reproducible_results_follow_the_tree_on_any_split(comm):
    rng = np.random.default_rng(3)
    x = rng.standard_normal((37, 21, 70), "f4")
    for axes in [(0,), (1,), (2,), (0, 2), (1, 2)]:
        a = scattered(comm, x, **random_layout(rng, x.shape, comm.size, 1))
        total = tree_sum(x, axes)
        assert_identical(whole(a.sum(axes, reproducible=True)), total)
        assert_identical(whole(a.mean(axes, reproducible=True)), total / np.float32(x.size // total.size))
        alone = dg.var(comm.asarray(x), axes, reproducible=True)
        assert_identical(whole(a.var(axes, reproducible=True)), dg.to_numpy(alone))


@pytest.mark.parametrize("shape", [(2100, 1100), (3, 140_001), (70_000, 4), (600, 33, 8)])
def test_long_axes_take_several_chunks(comm, shape):
    x = np.random.default_rng(5).integers(-99, 99, shape).astype("f4")
    a = comm.asarray(x)
    for axis in (0, -1):
        assert_identical(dg.sum(a, axis), x.sum(axis))
        assert_identical(dg.argmax(a, axis), x.argmax(axis))
        assert_identical(dg.sum(comm.asarray(x / 7), axis, reproducible=True), tree_sum(x / 7, [axis]))


def test_plain_arrays_in_any_memory_order(comm):
    x = np.random.default_rng(1).integers(0, 9, (12, 40, 16)).astype("f4")
    for cut in (lambda x: x.T, lambda x: x[::-1, 3:, ::2], lambda x: x[:, :, 1:13], lambda x: x[:, 2:3]):
        for axis in (0, 1, 2, (0, 2)):
            assert_identical(dg.sum(cut(comm.asarray(x)), axis), cut(x).sum(axis))
            assert_identical(dg.argmax(cut(comm.asarray(x)), axis), first_maximum(cut(x), axis, False))


def test_out_may_be_strided_or_part_of_the_input(comm):
    x = np.arange(3000 * 12, dtype="f4").reshape(3000, 12) % 7
    a, out = comm.asarray(x.copy()), comm.zeros((12, 2), "f4")
    dg.sum(a, 0, out=out[:, 1])
    assert_identical(out, np.stack([np.zeros(12, "f4"), x.sum(0)], 1))
    last = a.reshape(-1)[-3000:]
    assert dg.sum(a, 1, out=last) is last
    assert_identical(last, x.sum(1))


@pytest.mark.mpi
def test_variance_loses_no_digits_to_a_large_mean(comm):
    x = (1e6 + np.random.default_rng(2).standard_normal((3001, 5))).astype("f4")
    a = scattered(comm, x)
    for axis, ddof in [(None, 0), (0, 1), (1, 1.5)]:
        np.testing.assert_allclose(whole(a.var(axis, ddof=ddof)), x.astype("f8").var(axis, ddof=ddof), 2e-6)
    assert np.isposinf(whole(a.var(0, ddof=4000))).all()


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("prod", "i1"), ("mean", "?"), ("std", "c8"), ("norm", "i2"), ("argmin", "u4"), ("all", "f8")],
)
def test_each_operator_has_numpys_dtype(name, dtype):
    rng = np.random.default_rng(4)
    x = rng.integers(-3, 4, (5, 9))
    x = (x + 1j * rng.integers(-3, 4, x.shape) if dtype == "c8" else x).astype(dtype)
    want = getattr(np.linalg if name == "norm" else np, name)(x, axis=1)
    np.testing.assert_allclose(getattr(dg, name)(x, 1), want, 1e-6, strict=True)


@pytest.mark.mpi
def test_the_result_keeps_the_cuts_unless_a_reduced_axis_is_split(comm):
    cut = (0,) * (comm.size - 1) + (7,)
    a = dg.zeros(comm, (4, 7, 6), "f4", cuts=[None, cut, None], halo=1)
    assert (a.sum(0).cuts, a.sum(0).halo) == ((cut, (6,)), ((0, 0),) * 2)
    assert a.sum((0, 2), keepdims=True).cuts == ((1,), cut, (1,))
    assert a.sum(1).cuts == dg.zeros(comm, (4, 6)).cuts


@pytest.mark.mpi
@pytest.mark.parametrize("keepdims", [False, True])
def test_no_rank_receives_all_the_partials(comm, keepdims):
    a = dg.from_local(comm, np.zeros((1, 1 << 18), "f4"))  # NumPy's memory can be traced.
    a.sum(0, keepdims=keepdims)
    tracemalloc.start()
    a.sum(0, keepdims=keepdims)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # A block of partials to send, one to receive, one to combine them in, and at most one of results.
    assert peak < 4.1 * a.local.nbytes


@pytest.mark.mpi
def test_empty_axes(comm):
    a = dg.zeros(comm, (0, 3), "f4")
    for name, value in {"sum": 0, "prod": 1, "norm": 0, "mean": np.nan, "std": np.nan, "all": True}.items():
        np.testing.assert_array_equal(whole(getattr(a, name)(0)), [value] * 3)
    assert a.max(1).shape == (0,)
    with pytest.raises(ValueError, match="argmin: an empty axis has no minimum"):
        a.argmin(0)


@pytest.mark.mpi
def test_a_graph_replays_them(comm):
    x = np.arange(54, dtype="f4").reshape(9, 6) % 5
    a, means, place = dg.zeros(comm, x.shape, "f4", halo=1), dg.zeros(comm, 6, "f4"), comm.zeros((), "i8")
    graph = dg.Graph(comm)
    graph.add(dg.mean, a, 0, out=means)
    graph.add(means.argmax, out=place)
    for values in (x, -x):
        a.local = comm.asarray(values[a.slices])
        graph.launch()
        assert_identical(whole(means), values.mean(0))
        assert int(place) == values.mean(0).argmax()


@pytest.mark.mpi
def test_mistakes_are_raised_on_every_rank_and_change_nothing(comm):
    a, last = scattered(comm, np.ones((6, 4), "f4")), comm.rank == comm.size - 1
    out = scattered(comm, np.full(4, 5, "f4"))
    a.sum((0,))
    for axis, error, message in [
        (2, np.exceptions.AxisError, "axis 2 is out of range for an array of 2 dimensions"),
        ((0, -2), ValueError, "names an axis twice"),
        ((0.0,), TypeError, "axis must be an integer"),
        ([0], TypeError, "a tuple of integers"),
        (False, TypeError, "a tuple of integers"),
    ]:
        with pytest.raises(error, match=message):
            a.sum(axis, out=out)
    for call, error, message in [
        (lambda: a.sum(1, out=out), ValueError, r"out has shape \(4,\), and the result has \(6,\)"),
        (lambda: a.argmax(0, out=out), TypeError, "out has dtype float32"),
        (lambda: a.sum(0, out=out.local), TypeError, "out must be a DistArray"),
        (lambda: a.sum(out=out), TypeError, "out must be a plain array"),
        (lambda: dg.sum(comm.ones((6, 4), "f4"), 0, out=out), TypeError, "the input is not"),
        (lambda: a.var(0, ddof="1", out=out), TypeError, "ddof must be a number"),
        (lambda: a.sum(0, keepdims="no", out=out), TypeError, "keepdims must be True or False"),
    ]:
        with pytest.raises(error, match=message):
            call()
    if comm.size > 1:
        with pytest.raises(dg.MismatchError, match="disagree on axis"):
            a.sum(int(last))
        with pytest.raises(dg.MismatchError, match="axis 2 is out of range"):
            a.sum(2 * last, out=out)
    assert whole(out).tolist() == [5] * 4 and whole(a.sum(0)).tolist() == [6] * 4


@pytest.mark.mpi
def test_numpys_signatures(comm):
    x = np.arange(24, dtype="f4").reshape(6, 4) % 7
    a = scattered(comm, x)
    for function, arguments, keywords in [
        (np.sum, (0, None, None, True), {"where": True}),
        (np.var, (1, None, None, 1), {}),
        (np.var, (), {"correction": 1}),
        (np.argmax, (1,), {"keepdims": True}),
        (np.linalg.norm, (2, 0), {}),
    ]:
        got = function(a, *arguments, **keywords)
        np.testing.assert_allclose(whole(got), function(x, *arguments, **keywords), 1e-6, strict=True)
    assert float(np.vdot(a, a)) == np.vdot(x, x)
    for function, name, value in [
        (np.mean, "dtype", "f8"),
        (np.amax, "initial", 0),
        (np.all, "where", x > 0),
        (np.std, "mean", 1),
        (np.linalg.norm, "ord", 2),
    ]:
        with pytest.raises(dg.Error, match=f"{name}=.* is not supported"):
            function(a, **{name: value} if comm.rank == 0 else {})

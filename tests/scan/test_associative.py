"""`associative_scan` and `segments=`, against plain loops."""

import collections
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distgpu as dg
from tests.scan import loops
from tests.scan.splits import spread

Map = collections.namedtuple("Map", "factor term mark")
IDENTITY = (1, 0, 0)


def compose(left, right):
    """Maps of integers that wrap, and the last mark that is not 0. Neither commutes."""
    return left[0] * right[0], left[1] * right[0] + right[1], left[2] * (right[2] == 0) + right[2]


def add(left, right):
    return left + right


@pytest.mark.mpi
@given(shape=st.sampled_from(loops.SHAPES), data=st.data(), reverse=st.booleans(), inclusive=st.booleans())
def test_tuples_agree_with_a_loop_on_any_split(comm, shape, data, reverse, inclusive):
    rng, axis = np.random.default_rng(0), data.draw(st.sampled_from([None, *range(len(shape))]))
    marks = rng.integers(-99, 99, shape, "i1") * (rng.random(shape) < 0.05)
    arrays = rng.integers(0, 99, shape, "u8") | 1, rng.integers(0, 99, shape, "u8"), marks
    flags = {"identity": IDENTITY, "reverse": reverse, "inclusive": inclusive}
    ids = loops.draw_ids(data, shape, axis) if inclusive and data.draw(st.booleans()) else None
    with np.errstate(over="ignore"):
        want = loops.scan(compose, arrays, axis, segments=ids, **flags)
    a = loops.split(comm, data, arrays[0])
    split = Map(a, *(loops.split(comm, data, x, a) for x in arrays[1:]))
    got = dg.associative_scan(
        compose, split, axis, segments=ids if ids is None else comm.asarray(ids), **flags
    )
    assert type(got) is Map
    for one, expected in zip(got, want, strict=True):
        np.testing.assert_array_equal(one.gather(root=None), expected, strict=True)


@pytest.mark.mpi
@given(shape=st.sampled_from(loops.SHAPES), data=st.data(), reverse=st.booleans(), inclusive=st.booleans())
def test_segmented_sums_agree_with_a_loop_and_keep_their_bits(comm, shape, data, reverse, inclusive):
    axis, x = (
        data.draw(st.sampled_from([None, *range(len(shape))])),
        np.random.default_rng(0).random(shape, "f4"),
    )
    ids, flags = loops.draw_ids(data, shape, axis), {"reverse": reverse, "inclusive": inclusive}
    plain = dg.to_numpy(dg.cumsum(comm.asarray(x), axis, segments=comm.asarray(ids), **flags))
    (want,) = loops.scan(lambda p, q: (p[0] + q[0],), [x.astype("f8")], axis, (0,), segments=ids, **flags)
    np.testing.assert_allclose(plain, want, rtol=1e-6)
    a = loops.split(comm, data, x)
    got = dg.cumsum(a, axis, segments=loops.beside(comm, data, ids, a), reproducible=True, **flags)
    assert got.gather(root=None).tobytes() == plain.tobytes()


@pytest.mark.mpi
def test_a_segment_spans_ranks_and_keeps_its_nan_to_itself(comm):
    a = spread(comm, [[np.nan, 1], [], [2], [4, 8], [16]], "f4")
    ids = spread(comm, [[7, 0], [], [0], [0, 7], [7]], "i8")
    np.testing.assert_array_equal(dg.cumsum(a, segments=ids).gather(root=None), [np.nan, 1, 3, 7, 8, 24])


@pytest.mark.mpi
def test_a_users_sum_has_the_bits_of_cumsum_in_graphs_and_views(comm):
    x = np.random.default_rng(0).normal(size=(5001, 2)).astype("f4")
    a, graph = dg.distribute(comm, x, root=None), dg.Graph(comm)
    graph.add(dg.associative_scan, add, a, 0, identity=0, out=a, reproducible=True)
    graph.launch()
    assert a.gather(root=None).tobytes() == (want := dg.cumsum(x, 0)).tobytes()
    backwards = a[::-1]
    assert dg.associative_scan(add, backwards, 0, identity=0, out=backwards, reproducible=True) is backwards
    assert a.gather(root=None).tobytes() == dg.cumsum(want, 0, reverse=True).tobytes()


@pytest.mark.once
def test_branches_and_named_tuples_of_mixed_dtypes():
    def best(left, right):
        if right.factor.imag > left.factor.imag:
            return right
        return left

    a = Map(np.array([1j, 2j, 5 + 2j, 1j], "c8"), np.arange(4, dtype="f2"), np.array([1, 0, 1, 1], bool))
    for got, x in zip(dg.associative_scan(best, a, identity=(0, -1, False)), a, strict=True):
        np.testing.assert_array_equal(got, x[[0, 1, 1, 1]], strict=True)


@pytest.mark.once
def test_a_constant_that_changes_is_followed():
    def combine(left, right):
        return left + right if adding else left - right

    for adding, want in ((True, [1, 3]), (False, [-1, 1])):  # noqa: B007
        assert dg.associative_scan(combine, np.array([1, 2], "f4"), identity=0).tolist() == want


@pytest.mark.parametrize("axis", [0, 1, 2, None])
def test_a_broadcast_array_is_scanned_as_it_lies(axis):
    for shape in [(3, 1, 1), (1, 5, 1), (20,), (3, 1, 20)]:
        x = np.broadcast_to(np.arange(np.prod(shape)).reshape(shape) + 1, (3, 5, 20))
        np.testing.assert_array_equal(dg.cumsum(x, axis), np.cumsum(x, axis))


@pytest.mark.once
def test_debugging_warns_of_broken_laws(monkeypatch):
    monkeypatch.setenv("DISTGPU_DEBUG", "1")
    x = np.random.default_rng(0).normal(size=(2, 100)).astype("f4")
    with pytest.warns(UserWarning) as caught:
        dg.associative_scan(lambda left, right: left - right, x, 1, identity=0)
    assert ["not associative" in str(one.message) for one in caught] == [True, False]
    assert "identity is wrong" in str(caught[1].message)
    with warnings.catch_warnings(action="error"):
        dg.associative_scan(add, x, 1, identity=0)


@pytest.mark.mpi
def test_mistakes_are_raised_on_every_rank(comm):
    a, last = dg.ones(comm, (6, 4), "i4"), comm.rank == comm.size - 1
    pair = {"combine": lambda p, q: (p[0] + q[0], p[1] + q[1]), "a": (a, a), "identity": (0, 0)}
    mistakes = [
        (
            {"combine": (lambda p, q: p / q) if last else add},
            TypeError,
            "is float64, and its operands have int32",
        ),
        ({"combine": lambda p, q: (p, q)}, TypeError, "returns a tuple of 2, and must return one number"),
        ({**pair, "combine": lambda p, q: p[:1]}, TypeError, "must return a tuple of 2"),
        ({"combine": lambda p: p}, dg.CompileError, "too many positional arguments"),
        ({"combine": np.add}, TypeError, "written in Python"),
        ({"identity": -np.inf if last else 0}, ValueError, "-inf is no value of int32"),
        ({**pair, "identity": 0}, TypeError, "identity must be one too"),
        ({**pair, "a": (a, dg.ones(comm, (6, 5), "i4"))}, ValueError, r"a\[1\] has shape \(6, 5\)"),
        ({**pair, "out": (a, a)}, ValueError, "share memory"),
        ({"combine": lambda p, q: q, "a": (a,) * 25, "identity": (0,) * 25}, ValueError, "limit is 96"),
        ({"segments": comm.ones(4 if last else 6, "i4")}, ValueError, r"segments has shape \(4,\)"),
        ({"segments": comm.ones(6, "f4")}, TypeError, "integers or bools"),
    ]
    if comm.size > 1:
        across = dg.ones(comm, (6, 4), "i4", grid=(1, comm.size))
        mistakes.append(({**pair, "a": (a, across)}, ValueError, r"a\[1\] is cut into"))
        mistakes.append(({"segments": across}, ValueError, "segments is cut into"))
        mistakes.append(({"identity": int(last)}, dg.MismatchError, "disagree on identity"))
    for arguments, error, words in mistakes:
        with pytest.raises(error, match=words):
            dg.associative_scan(**{"combine": add, "a": a, "axis": 0, "identity": 0, **arguments})
    assert (a.gather(root=None) == 1).all()

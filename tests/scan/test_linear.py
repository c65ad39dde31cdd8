"""`linear_scan`, against plain loops and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distgpu as dg
from distgpu.scan import recurrence
from tests.scan import loops
from tests.scan.oracle import BFLOAT16
from tests.scan.splits import spread

INF, NAN = np.inf, np.nan


@pytest.mark.mpi
@given(shape=st.sampled_from(loops.SHAPES), data=st.data(), reverse=st.booleans(), delayed=st.booleans())
def test_any_split_and_broadcast_agrees_with_a_loop(comm, shape, data, reverse, delayed):
    rng, axis = np.random.default_rng(len(shape)), data.draw(st.integers(0, len(shape) - 1))

    def smaller(whole):
        kept = [data.draw(st.sampled_from([n, n, 1])) for n in whole]
        return kept[data.draw(st.sampled_from([0, 0, 1, 3])) :]

    dtype = "f8" if delayed else "f4"  # Other tests compile these two kernels anyway.
    a, b = rng.uniform(-1.1, 1.1, smaller(shape)).astype(dtype), rng.normal(size=shape).astype(dtype)
    a.flat[150::200] = 0
    initial = rng.normal(size=smaller(shape[:axis] + shape[axis + 1 :])).astype(dtype)
    flags = {"reverse": reverse, "delayed": delayed}
    plain = dg.to_numpy(recurrence(*map(comm.asarray, (a, b)), axis, initial=comm.asarray(initial), **flags))
    want = loops.recurrence(a, b, axis, initial, **flags)
    np.testing.assert_allclose(plain, want, rtol=1e-4, atol=1e-4)

    h, exact = loops.split(comm, data, b), data.draw(st.booleans())
    factors, start = (loops.beside(comm, data, x, h) for x in (a, initial))
    assert recurrence(factors, h, axis, initial=start, out=h, reproducible=exact, **flags) is h
    np.testing.assert_allclose(got := h.gather(root=None), want, rtol=1e-4, atol=1e-4)
    assert not exact or got.tobytes() == plain.tobytes()


@pytest.mark.parametrize(("a", "initial"), [(0.999, -2), (0.6 + 0.79j, 1 - 3j)])
def test_one_factor_is_a_filter(comm, need, a, initial):
    need("scipy")
    from scipy.signal import lfilter

    b = np.random.default_rng(0).normal(size=(3, 70_001)).astype("f4")
    a = np.complex64(a) if a.imag else np.float32(a)
    got = dg.to_numpy(dg.linear_scan(a.item(), comm.asarray(b), initial=initial))
    want, _ = lfilter([1], [1, -a.item()], b.astype("f8"), zi=np.full((3, 1), a.item() * initial))
    assert got.dtype == a.dtype
    np.testing.assert_allclose(got, want, atol=2e-3)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([1, 2, 0, 2], [INF, 1, 3, 1], [INF, INF, 3, 7]),
        ([1, NAN, 0, 2, 2], [1, 1, 3, 1, 1], [1, NAN, 3, 7, 15]),
        ([1, 1, INF, 0, 1], [1, NAN, 1, 5, 1], [1, NAN, NAN, 5, 6]),
        ([NAN, 1], [1, 1], [NAN, NAN]),
        ([2.0**100] * 16 + [2], [0] * 15 + [1, 1], [0] * 15 + [1, 3]),
        ([1, 1, 2.0**100, 2.0**100], [0, 2.0**-120, 0, 0], [0, 2.0**-120, 2.0**-20, 2.0**80]),
        ([1, 1, 2.0**-100, 2.0**-100], [0, 2.0**120, 0, 0], [0, 2.0**120, 2.0**20, 2.0**-80]),
        (
            [1] * 32 + [2.0**-7] * 32 + [2.0**7] * 32,
            [2.0**120] + [0] * 95,
            2.0 ** np.r_[[120] * 32, 113:-105:-7, -97:121:7],
        ),
    ],
)
def test_zeros_restart_and_products_may_leave_the_range(comm, a, b, expected):
    factors, terms = (spread(comm, np.array_split(np.array(x), 3), "f4") for x in (a, b))
    np.testing.assert_array_equal(dg.linear_scan(factors, terms).gather(root=None), expected)
    finite = np.isfinite(expected)
    got = dg.linear_scan(comm.asarray(np.array(a, "c8")), comm.asarray(np.array(b, "f4")))
    np.testing.assert_array_equal(dg.to_numpy(got)[finite], np.array(expected)[finite])


def test_16_bit_floats_carry_float32():
    h = dg.linear_scan(0.999, np.ones(10_000, BFLOAT16))
    assert h.dtype == BFLOAT16
    np.testing.assert_allclose(h.astype("f8"), (1 - 0.999 ** np.arange(1, 10_001)) / 0.001, rtol=2**-7.9)


@pytest.mark.once
def test_b_may_be_the_smaller_and_the_result_may_overlap_a():
    x = np.asfortranarray(np.random.default_rng(0).random((9, 40), "f4"))
    want = loops.recurrence(x[0], x, 0)
    np.testing.assert_allclose(dg.linear_scan(x, 1, 1), loops.recurrence(x, 1, 1), rtol=1e-5)
    np.testing.assert_allclose(dg.linear_scan(x[0], x, 0, out=x), want, rtol=1e-5)


@pytest.mark.mpi
def test_a_graph_reads_the_factor_and_the_state_in_each_run(comm):
    b, h = dg.ones(comm, (7, 2), "f4"), dg.zeros(comm, (7, 2), "f4")
    initial, graph = comm.zeros(2, "f4"), dg.Graph(comm)
    factor = graph.parameter("f8")
    graph.add(dg.linear_scan, factor, b, 0, initial=initial, out=h)
    for a in (2.0, -1.0):
        initial[...] = a
        factor.set(a)
        graph.launch()
        np.testing.assert_array_equal(h.gather(root=None), loops.recurrence(a, np.ones((7, 2)), 0, a))
    outside = dg.linear_scan(factor, b, 0, initial=factor)
    np.testing.assert_array_equal(outside.gather(root=None), h.gather(root=None))


@pytest.mark.mpi(min_size=2)
def test_a_graphs_ranks_must_have_the_same_numbers(comm):
    b, graph = dg.ones(comm, 7, "f4"), dg.Graph(comm)
    graph.add(dg.linear_scan, comm.rank, b, initial=1, out=b)
    with pytest.raises(dg.MismatchError, match=r"a=1\.0"):
        graph.build()


@pytest.mark.mpi
def test_mistakes_are_raised_on_every_rank(comm):
    b, last = dg.ones(comm, (6, 4), "f4"), comm.rank == comm.size - 1
    mistakes = [
        (
            {"a": comm.ones(5 if last else 4, "f4")},
            ValueError,
            r"a has shape \(5,\), which does not broadcast",
        ),
        ({"initial": comm.ones(4 if last else 6, "f4")}, ValueError, r"initial has shape \(4,\)"),
        ({"initial": b}, ValueError, r"without its axis has \(6,\)"),
        ({"axis": None}, ValueError, "one axis"),
        ({"a": 1j, "out": b}, TypeError, "the result has complex64"),
        ({"b": 1}, TypeError, "both numbers"),
    ]
    if comm.size > 1:
        mistakes.append(
            ({"a": dg.ones(comm, (6, 4), "f4", grid=(1, comm.size))}, ValueError, "a is cut into")
        )
        mistakes.append(({"initial": int(last)}, dg.MismatchError, "disagree on initial"))
        mistakes.append(({"a": 0.5 + last, "out": b}, dg.MismatchError, "disagree on a: 0.5 on rank"))
    for arguments, error, words in mistakes:
        with pytest.raises(error, match=words):
            dg.linear_scan(**{"a": 0.5, "b": b, **arguments})
    assert (b.gather(root=None) == 1).all()

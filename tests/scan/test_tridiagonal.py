"""Tridiagonal solves, against LAPACK's banded solver and, for periodic lines, its dense one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import distgpu as dg
from tests.scan.splits import layouts

SHAPES = [(1,), (2,), (3,), (300,), (2, 1, 3), (37, 21), (6, 5, 7), (5, 0)]
FORMS = ["full", "line", "number"]


def along(x, shape, axis):
    """With the lines along the last axis."""
    if np.ndim(x) == len(shape):
        return np.moveaxis(np.broadcast_to(x, shape), axis, -1)
    return np.broadcast_to(x, np.moveaxis(np.empty(shape), axis, -1).shape)


def solved(system, axis, periodic=False):
    shape = system[3].shape
    wide = np.result_type(*system, "f8")
    lower, diagonal, upper, rhs = (along(x, shape, axis).astype(wide) for x in system)
    for line in np.ndindex(rhs.shape[:-1] if rhs.size else 0):
        a, b, c = lower[line], diagonal[line], upper[line]
        if periodic:
            matrix = np.diag(b) + np.roll(np.diag(a), -1, 1) + np.roll(np.diag(c), 1, 1)
            rhs[line] = np.linalg.solve(matrix, rhs[line])
        else:
            rhs[line] = scipy.linalg.solve_banded((1, 1), [np.roll(c, 1), b, np.roll(a, -1)], rhs[line])
    return np.moveaxis(rhs, -1, axis)


def dominant(shape, axis, dtype="f8", forms=("full",) * 3, seed=0):
    """Barely so, which lets an unknown feel the far ones."""
    rng = np.random.default_rng(seed)

    def draw(form, middle):
        size = {"full": shape, "line": shape[axis], "number": ()}[form]
        values = middle + rng.uniform(-0.02, 0.02, size)
        if np.dtype(dtype).kind == "c":
            values = values * np.exp(1j * rng.uniform(-0.5, 0.5, size))
        return values.item() if form == "number" else values.astype(dtype)

    return [*map(draw, forms, (-0.9, 2.1, -1.1)), (50 * draw("full", 0) * draw("full", 1)).astype(dtype)]


def on_device(comm, system):
    return [comm.asarray(x.copy()) if np.ndim(x) else x for x in system]


def distributed(comm, system, **layout):
    *coefficients, rhs = system
    whole = dg.distribute(comm, rhs, root=None, **layout)
    return [
        *(
            dg.distribute(comm, x, root=None, like=whole) if np.shape(x) == rhs.shape else x
            for x in coefficients
        ),
        whole,
    ]


def check(got, system, axis, periodic=False):
    want = solved(system, axis, periodic)
    tolerance = 300 * np.finfo(got.dtype).eps * np.abs(want).max(initial=0)
    assert got.dtype == np.result_type(*system)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, equal_nan=False)


@pytest.mark.mpi
@given(shape=st.sampled_from(SHAPES), data=st.data(), periodic=st.booleans(), in_place=st.booleans())
def test_any_split_agrees_with_lapack(comm, shape, data, periodic, in_place):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    forms = data.draw(st.sampled_from([["full"] * 3, ["line", "number", "line"], ["number", "full", "line"]]))
    system = dominant(shape, axis, forms=forms)
    arrays = distributed(comm, system, **data.draw(layouts(shape, comm.size)))
    arrays = [comm.asarray(x) if isinstance(x, np.ndarray) else x for x in arrays]
    x = dg.solve_tridiagonal(*arrays, axis, periodic=periodic, out=arrays[3] if in_place else None)
    check(x.gather(root=None), system, axis, periodic)
    assert (x is arrays[3]) == in_place and (x.cuts, x.halo) == (arrays[3].cuts, arrays[3].halo)
    for array, before in list(zip(arrays, system, strict=True))[: 4 - in_place]:
        if isinstance(array, dg.DistArray):
            np.testing.assert_array_equal(array.gather(root=None), before)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("dtype", "form"), [("f8", "full"), ("f8", "line"), ("c8", "full")])
def test_plain_arrays_agree_with_lapack(comm, dtype, form, periodic):
    for shape, axis in [((3, 1), 1), ((3, 2), 1), ((2, 130), -1), ((70, 20), 0)]:
        system = dominant(shape, axis, dtype, [form] * 3)
        x = dg.solve_tridiagonal(*on_device(comm, system), axis, periodic=periodic)
        check(dg.to_numpy(x), system, axis, periodic)


@pytest.mark.once
def test_the_hosts_workspace_leaves_room_on_a_threads_stack():
    """Under `ulimit -s unlimited` it has 2 MiB, and complex128 takes twice as much as this."""
    system = dominant((2, 130), 1, "c8")
    usual = threading.stack_size(1 << 20)
    try:
        with ThreadPoolExecutor(1) as pool:
            check(pool.submit(dg.solve_tridiagonal, *system).result(), system, 1)
    finally:
        threading.stack_size(usual)


def test_a_long_line_spans_many_tiles(comm):
    system = dominant((100_003,), 0)
    check(dg.to_numpy(dg.solve_tridiagonal(*on_device(comm, system))), system, 0)


def test_views_and_an_out_that_is_a_coefficient(comm):
    system = dominant((9, 20), 0)
    arrays = on_device(comm, system)
    arrays[3] = comm.asarray(system[3].T.copy()).T
    assert dg.solve_tridiagonal(*arrays, 0, out=arrays[1]) is arrays[1]
    check(dg.to_numpy(arrays[1]), system, 0)


@pytest.mark.parametrize("form", ["full", "line"])
@pytest.mark.parametrize("unused", [np.nan, np.inf, 1e308])
def test_the_corners_count_only_if_periodic(comm, form, unused):
    for length in (1, 16, 21):
        system = dominant((3, length), 1, forms=[form] * 3)
        want = solved(system, 1)
        system[0][..., 0] = system[2][..., -1] = unused
        np.testing.assert_allclose(dg.to_numpy(dg.solve_tridiagonal(*on_device(comm, system))), want, 1e-10)


def test_a_positive_definite_system_need_not_be_dominant_or_well_scaled(comm):
    rng = np.random.default_rng(1)
    pivots, factors = rng.uniform(1, 2, 200), rng.uniform(-0.9, 0.9, 200)
    beside = np.append((pivots * factors)[:-1], 0)
    system = [np.roll(beside, 1), pivots + np.roll(beside * factors, 1), beside, rng.normal(size=200)]
    assert (system[1] < abs(system[0]) + abs(system[2])).any()
    scale = 10 ** rng.uniform(-50, 50, 200)
    scaled = [
        x * scale * y for x, y in zip(system, (np.roll(scale, 1), scale, np.roll(scale, -1), 1), strict=True)
    ]
    x = dg.solve_tridiagonal(*on_device(comm, scaled))
    np.testing.assert_allclose(dg.to_numpy(x) * scale, solved(system, 0), rtol=1e-10)


@pytest.mark.mpi
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("split", [0, 1])
def test_a_zero_pivot_spoils_its_line_and_is_raised_later_on_every_rank(comm, split, periodic):
    lower, diagonal, upper, _ = system = dominant((7, 23), 1)
    want = solved(system, 1, periodic)
    diagonal[0, 0] = 0
    diagonal[1, 13] = 1e-13
    # The Laplacian is singular with insulated or periodic ends, and rounding hides that.
    lower[2], diagonal[2], upper[2] = -0.1, 0.2, -0.1
    diagonal[2, [0, -1]] = 0.2 if periodic else 0.1
    # A singular block, which zeros cut off from the rest of its line.
    lower[3, 9:12], diagonal[3, 9:11], upper[3, 8:11] = (0, 1, 0), 1, (0, 1, 0)
    upper[4, 20] = np.nan
    want[:5] = np.nan
    arrays = distributed(comm, system, grid=(1, comm.size) if split else (comm.size, 1))
    x = dg.solve_tridiagonal(*arrays, periodic=periodic)
    with pytest.raises(dg.Error, match="solve_tridiagonal met a zero pivot"):
        comm.synchronize()
    np.testing.assert_allclose(x.gather(root=None), want, rtol=1e-10)


@pytest.mark.mpi
@pytest.mark.parametrize("periodic", [False, True])
def test_singular_shared_coefficients_are_raised_by_gather(comm, periodic):
    x = dg.solve_tridiagonal(-1, 2 * periodic, -1, dg.ones(comm, (9, 3)), 0, periodic=periodic)
    with pytest.raises(ValueError, match="zero pivot"):
        x.gather()
    assert np.isnan(x.gather(root=None)).all()


def test_a_regular_ring_that_would_lose_its_digits_is_refused(comm):
    """Without its corners it is nearly singular."""
    x = dg.solve_tridiagonal(1, 2 * np.cos(np.pi / 5) + 1e-6, 1, comm.ones(4, "f8"), periodic=True)
    with pytest.raises(ValueError, match="zero pivot"):
        comm.synchronize()
    assert np.isnan(dg.to_numpy(x)).all()


def test_to_numpy_raises_a_zero_pivot_once(comm):
    x = dg.solve_tridiagonal(1, 1, 1, comm.ones(2, "f8"))
    with pytest.raises(ValueError, match="zero pivot"):
        dg.to_numpy(x)
    assert np.isnan(dg.to_numpy(x)).all()


@pytest.mark.mpi
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("form", ["full", "number"])
def test_a_nan_on_the_right_spoils_its_line_and_is_no_error(comm, form, periodic):
    system = dominant((11, 3), 0, forms=[form] * 3)
    want = solved(system, 0, periodic)
    system[3][7, 1] = want[:, 1] = np.nan
    x = dg.solve_tridiagonal(*distributed(comm, system), 0, periodic=periodic)
    np.testing.assert_allclose(x.gather(root=None), want, rtol=1e-10)


@pytest.mark.mpi
def test_a_graph_replays_it_with_a_changing_coefficient(comm):
    want = dominant((12, 5), 0)[3]
    u = dg.distribute(comm, want, root=None)
    with dg.Graph(comm) as graph:
        diagonal = graph.parameter("float64", 3, increment=1)
        graph.add(dg.solve_tridiagonal, -1, diagonal, upper := np.array(9.0), u, 0, periodic=True, out=u)
        upper[...] = -0.5
        graph.launch(times=3)
    for value in (3, 4, 5):
        want = solved([-1, value, -0.5, want], 0, periodic=True)
    np.testing.assert_allclose(u.gather(root=None), want, rtol=1e-10)


@pytest.mark.mpi
def test_mistakes_are_raised_on_every_rank(comm):
    rhs, last = dg.ones(comm, (6, 4)), comm.rank == comm.size - 1
    good = {"lower": -1, "diagonal": 4, "upper": -1, "rhs": rhs, "out": rhs}
    mistakes = [
        ({"axis": 2}, ValueError, "axis 2 is out of range"),
        ({"axis": None}, TypeError, "axis"),
        ({"lower": comm.ones(3 if last else 4)}, ValueError, r"lower has shape \(3,\).*lower\[0\]"),
        ({"upper": dg.ones(comm, (6, 5))}, ValueError, r"upper has shape \(6, 5\)"),
        ({"diagonal": "4" if last else comm.ones(4)}, TypeError, "str"),
        ({"diagonal": np.str_("4")}, TypeError, "dtype must be"),
        ({"diagonal": 10**400 if last else comm.ones(4)}, TypeError, "Python objects"),
        ({"diagonal": 4j}, TypeError, "out has dtype float64"),
        ({"out": rhs.local}, TypeError, "out must be a DistArray"),
    ]
    if comm.size > 1:
        mistakes += [
            ({"diagonal": dg.ones(comm, (6, 4), grid=(1, comm.size))}, ValueError, "diagonal is cut into"),
            ({"upper": -1 - last}, dg.MismatchError, "disagree on upper: -1.0 on rank"),
            ({"lower": comm.ones(4) if last else -1}, dg.MismatchError, "disagree on lower"),
            ({"periodic": last}, dg.MismatchError, "disagree on periodic"),
        ]
    for change, error, words in mistakes:
        with pytest.raises(error, match=words):
            dg.solve_tridiagonal(**good | change)
    assert (rhs.gather(root=None) == 1).all()

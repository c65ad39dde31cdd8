"""Views, selections and assignment, and the other operations on views."""

import copy
import operator

import numpy as np
import pytest

import distgpu as dg
from distgpu.plan import Debug
from tests.array.expressions import same, silent
from tests.array.samples import assert_identical, values

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error::UserWarning")]

X = np.arange(42.0).reshape(7, 6)
DOUBLE = dg.Kernel("const double[:,:] u, double[:,:] v", "v(i, j) = 2 * u(i, j);")


@pytest.fixture
def u(comm):
    return dg.distribute(comm, X, grid="auto", halo=1, periodic=True)


def test_a_slice_is_a_view_with_cuts_of_its_own(comm, u):
    x = X.copy()
    with silent(comm):
        part = u[1:-1, ::2][1:, ...]
    assert (part.shape, part.grid, part.halo) == ((4, 3), u.grid, ((0, 0), (0, 0)))
    assert u[:, 1:].periodic == (True, False)
    part.local[...] = x[2:-1, ::2] = -1
    same(u, x)
    u += 1
    same(part, x[2:-1, ::2] + 1)


def test_overlapping_assignments_read_the_old_cells(comm):
    a, x = dg.arange(comm, 3000, "f8"), np.arange(3000.0)
    for array in (a, x):
        array[1:] = array[:-1]
        array[:-2] += array[2:]
        array[::2] = array[:1500].copy() if array is x else array[:1500]
        array[::-1] = array
        array -= array[5:6]
    same(a, x)


def test_real_and_imag_are_views(comm):
    x = X + 2j * X
    a = dg.distribute(comm, x, halo=1)
    for array in (a, x):
        array.real = 1
        array.imag[1:] += array.real[:-1]
        array[2].imag = 5
    assert_identical(a.gather(None), x)
    same(a.imag, x.imag)


def test_a_write_to_a_copy_that_numpy_would_make_a_view_reaches_the_array(u):
    x, found = X.copy(), []
    for array in (u, x):
        array[0, :] *= -1
        array[3, 4] += 1
        array[0][1] = 2
        array[:, 1][2:4] += 3
        array[::-1][1][::-2] = [7, 8, 9]
        array[None][0, 6] = 4
        row = array[2]
        array[2, 0] = 99
        row[1] = -5
        row *= 2
        row[row > 100] = 0
        np.negative(row, out=row)
        found.append(row)
    same(u, x)
    same(*found)


def test_other_writes_to_such_a_copy_raise(comm, u):
    plane = u[::-1]
    for write in (
        lambda: setattr(plane, "local", 1),
        lambda: setattr(plane, "padded", 1),
        lambda: DOUBLE(plane.local.shape, plane, plane),
        lambda: operator.iadd(u.imag, 1),
        *[lambda: plane.local.__setitem__(..., 1)] * (comm.backend in ("host", "sycl")),
    ):
        with pytest.raises(ValueError, match=r"read-only|writable"):
            write()
    for own in (plane.copy(), copy.copy(plane)):
        own.local = own[0] = 1
    same(u, X)


def test_selections_are_copies(u):
    taken = [u[0], u[::-1], u[[0, 1]], u[u >= 0]]
    u[...] = -1
    for found, expected in zip(taken, [X[0], X[::-1], X[:2], X.ravel()], strict=True):
        same(found, expected)


def test_a_mask_keeps_the_global_order_and_spreads_the_work(comm):
    x = np.arange(40.0).reshape(1, 2, 20)
    a = dg.distribute(comm, x, grid=(1, 1, comm.size))
    assert max(a[a >= 0].cuts[0]) == -(-40 // comm.size)
    for array in (a, x):
        array[array > 15] *= -1
        array[array < -30] = np.arange(9)
    same(a, x)


def test_filling_by_a_mask_leaves_the_other_cells_exact(comm):
    a = dg.distribute(comm, np.array([2**62 + 1, 0]))
    a[a == 0] = comm.asarray(2.5)
    same(a, np.array([2**62 + 1, 2]))


def test_index_arrays_follow_numpys_rules(comm):
    x = np.arange(60.0).reshape(3, 4, 5)
    a, rows = dg.distribute(comm, x, grid="auto"), np.array([2, 0, 2])
    for key in [
        (rows, slice(None), 1),
        (slice(None), rows, ..., rows),
        (None, 0, rows),
        ([],),
        (x[..., 0] > 9,),
    ]:
        same(a[key], x[key])
    a[dg.distribute(comm, rows), 1] = x[rows, 1] = np.arange(15).reshape(3, 5)
    same(a, x)


@pytest.mark.parametrize("dtype", ["bfloat16", "c16", [("n", "i2"), ("x", "f4")]], ids=str)
def test_cells_of_any_dtype_are_copied_and_assigned(comm, dtype):
    if comm.backend in ("cuda", "hip") and isinstance(dtype, list):
        dtype = "u1"
    x = values(np.random.default_rng(0), (5, 3), dtype)
    a = dg.distribute(comm, x, halo=1)
    for array in (a, x):
        array[1:] = array[:-1].copy()
        array[0] = array[4, 2]
    assert_identical(a[::-1].gather(None), x[::-1])


def test_other_operations_take_views(comm, u, shared_path):
    x = X.copy()
    for key in [np.s_[1:, ::2], np.s_[1:, 1::2], np.s_[1:, :3]]:
        part, twin = u[key], x[key]
        assert float(dg.sum(part)) == twin.sum()
        same(dg.cumsum(part, 0), twin.cumsum(0))
        same(part.redistribute(grid=(1, comm.size)), twin)
        part.save(shared_path / "part.npy")
        assert_identical(np.load(shared_path / "part.npy"), twin)
        comm.barrier()
        dg.cumsum(part, 0, out=part)
        DOUBLE(part.local.shape, part, part)
        twin[...] = 2 * twin.cumsum(0)
        same(u, x)


def test_a_graph_takes_views(comm, u):
    part, x = u[::2, 1:], X.copy()
    with dg.Graph(comm) as graph:
        graph.add(DOUBLE, part.local.shape, part, part)
        graph.launch(2)
    x[::2, 1:] *= 4
    same(u, x)


@pytest.mark.once
def test_a_write_to_a_view_of_a_tensor_counts_in_its_version(comm, need):
    block = need("torch").from_dlpack(comm.ones((4, 4)))
    part, versions = dg.from_local(comm, block)[:, ::2], [block._version]
    with dg.Graph(comm) as graph:
        graph.add(DOUBLE, (4, 2), part, part)
        for write in (lambda: DOUBLE((4, 2), part, part), graph.launch, lambda: np.rint(part, out=part)):
            write()
            versions.append(block._version)
    assert block.tolist() == [[4, 1, 4, 1]] * 4
    assert versions == sorted(set(versions))


def test_gather_takes_a_step(u):
    assert_identical(u.gather(None, step=2), X[::2, ::2])
    assert_identical(u.gather(None, step=(3, 1)), X[::3])
    with pytest.raises(ValueError, match="step must be at least 1"):
        u.gather(step=0)


def test_padded_and_halo_refuse_a_view_that_is_not_contiguous(comm):
    a = dg.zeros(comm, (2 * comm.size + 1, 4))
    assert a[1:].padded.shape == a[1:].local.shape
    plan = dg.Halo(a[:, :2].copy())
    for refused in (lambda: a[:, ::2].padded, lambda: dg.Halo(a[:, 1:]), lambda: plan.exchange(a[:, :2])):
        with pytest.raises(ValueError, match="not contiguous"):
            refused()


def test_debug_mode_sees_arithmetic_outdate_the_ghost_cells(comm, monkeypatch):
    monkeypatch.setattr(Debug, "on", True)
    a = dg.zeros(comm, 2 * comm.size, halo=1, periodic=True)
    plan = dg.Halo(a)
    for write in (
        lambda: operator.iadd(a, 1),
        lambda: np.add(a[::2], 1, out=a[::2]),
        lambda: a.__setitem__(slice(None, None, -1), 2),
        lambda: a.__setitem__(a > 0, np.ones(a.size)),
        lambda: a.__setitem__(np.arange(a.size), 1),
    ):
        plan.exchange()
        assert not a._ghosts.stale and not a.copy()._ghosts.stale and (a + 1)._ghosts.stale
        write()
        assert a._ghosts.stale and a.copy()._ghosts.stale


def test_a_bad_key_or_value_raises_on_every_rank_and_changes_nothing(comm, u):
    far = dg.distribute(comm, np.array([0, 0, 0, 7]))
    for key, kind, words in [
        ((7, 0), IndexError, "index 7 is out of range for axis 0, whose length is 7"),
        ((0, 0, 0), IndexError, "3 indices for 2 axes"),
        ((..., ...), IndexError, "at most one"),
        ((None,) * 100, IndexError, "at most 64"),
        (1.0, IndexError, "not a float"),
        (True, IndexError, "not a bool"),
        ("x", IndexError, "not a str"),
        (u, IndexError, "not an array of float64"),
        (slice(None, None, 0), ValueError, "step cannot be zero"),
        (slice(0.5), TypeError, "integers"),
        ([0, -8], IndexError, "index -8"),
        (far, IndexError, "index 7"),
        (([0, 1], [0, 1, 2]), IndexError, "do not broadcast"),
        (X[1:] > 0, IndexError, r"shape \(6, 6\).*\.local"),
        ([0, 9 if comm.rank == 0 else 1], IndexError, "index 9"),
    ]:
        for use in (u.__getitem__, lambda key: u.__setitem__(key, 1)):
            with pytest.raises(kind, match=words) as caught:
                use(key)
            assert isinstance(caught.value, dg.Error)
    for key, wrong in [
        (0, X),
        (u > 3, [1, 2]),
        (u > 3, X),
        ([0, 1], u),
        (0, None),
        (..., 1j),
        ((0, 0), X[0]),
    ]:
        with pytest.raises(dg.Error, match=r"broadcast|one axis|NoneType|complex"):
            u[key] = wrong
    same(u, X)
    if comm.size > 1:
        for key in [(comm.rank, 0), [comm.rank]]:
            with pytest.raises(dg.MismatchError, match="ranks disagree"):
                u[key]

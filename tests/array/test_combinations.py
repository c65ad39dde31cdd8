"""Selections, results and tensors, given to the calls that did not make them."""

import operator
from collections.abc import Iterable, Reversible

import numpy as np
import pytest

import distgpu as dg
from tests.array.expressions import same

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error::UserWarning")]

X = np.arange(42.0).reshape(7, 6)


@pytest.fixture
def u(comm):
    return dg.distribute(comm, X, grid="auto", halo=1)


def test_a_reduction_or_a_scan_writes_through_a_selection(comm, u):
    x, rows = X.copy(), []
    for array in (u, x):
        row = array[2]
        assert np.sum(array, 0, out=row) is row
        np.sum(array[1:], 1, out=array[:0:-1, 4])
        array[2, 0] = -1
        np.cumsum(row, out=row)
        rows.append(row)
    same(u, x)
    same(*rows)
    with dg.Graph(comm) as graph, pytest.raises(ValueError, match=r"out is a copy.*u\[0:1\]"):
        graph.add(dg.sum, u, 0, out=u[0])


def test_two_results_may_interleave(u):
    np.divmod(u[:, :3], 4, out=(u[:, ::2], u[:, 1::2]))
    same(u, np.stack(divmod(X[:, :3], 4), -1).reshape(X.shape))


def test_any_sees_either_part_of_a_complex_number(comm):
    a = dg.distribute(comm, np.array([-0j, 1e-300j, -2, complex(0, np.nan)]))
    assert [bool(a[at : at + 1].any()) for at in range(4)] == [False, True, True, True]


def test_a_load_writes_through_a_selection(comm, u, shared_path):
    x = X.copy()
    u[0].save(path := shared_path / "row.npy")
    row = u[3, ::-1]
    assert dg.load(comm, path, out=row) is row
    x[3, ::-1] = X[0]
    same(row, X[0])
    with pytest.raises(ValueError, match="out has the shape"):
        dg.load(comm, path, out=u[:, 0])
    same(u, x)


def test_a_value_that_is_wrong_on_one_rank_fails_a_collective_write_on_all(comm):
    u, columns = dg.distribute(comm, X), dg.distribute(comm, X, grid=(1, comm.size))
    last = comm.rank == comm.size - 1
    for key, values in [
        (np.s_[::-1], X[:2] if last else X[:1]),
        (np.s_[::-1, 9 * last], 1),
        ([0], None if last else 1),
        (u >= 0, np.ones(2 if last else 1)),
    ]:
        with pytest.raises(dg.Error, match=r"cannot broadcast|index 9|NoneType|on shape of the values"):
            u[key] = values
    same(u, X)
    u[u > 40] = [0]
    assert u[6, 5] == 0
    try:
        np.negative(columns, out=u, where=X[:2] > 0 if last else X >= 0)
    except ValueError as error:
        assert last and "cannot broadcast" in str(error)
    else:
        assert not last
        np.testing.assert_array_equal(dg.to_numpy(u.local), -X[u.slices])


def test_the_ranks_compare_the_keys_of_a_reversed_selection(comm, u):
    if comm.size == 1:
        pytest.skip("it takes two ranks to disagree")
    with pytest.raises(dg.MismatchError, match=r"disagree on.* key"):
        u[::-1, comm.rank % 2]


def test_astype_does_not_cut_text_to_no_length(u):
    with pytest.raises(TypeError, match="needs a length"):
        u.astype(str)


def test_a_block_that_is_read_only_on_one_rank_fails_a_collective_write_on_all(comm):
    block = np.zeros(2)
    block.flags.writeable = comm.rank > 0
    a = dg.from_local(comm, block)
    ones = dg.from_local(comm, np.ones(0 if comm.rank else a.size))
    for key, values in [([1], 1), (np.s_[::-1], 1), (a == 0, ones), (..., ones)]:
        with pytest.raises(ValueError, match="read-only"):
            a[key] = values
    with pytest.raises(ValueError, match="read-only"):
        a += ones
    assert not block.any()


def test_index_arrays_spread_a_result_whose_first_axis_is_short(comm):
    a, x = dg.arange(comm, 60, "f8"), np.arange(60.0)
    indices = np.random.default_rng(0).integers(0, 9, (2, 60))
    assert a[indices].local.size == 120 // comm.size
    a[indices] = x[indices] = np.arange(120.0).reshape(2, 60)
    same(a, x)


def test_an_array_is_no_sequence_and_is_found_among_any_arrays(u):
    assert not isinstance(u, Iterable | Reversible)
    for use in (list, reversed, lambda a: 1 in a):
        with pytest.raises(TypeError, match=r"not (iterable|reversible)"):
            use(u)
    for other in (np.ma.zeros(6), np.array([None])):
        with pytest.warns(UserWarning, match=r"dg\.all"):
            assert u != other
    assert np.common_type(u) is np.float64


@pytest.mark.once
def test_a_known_call_still_watches_its_tensors(comm, need, shared_path):
    block = need("torch").ones(4)
    a, b = dg.from_local(comm, block), dg.from_local(comm, block.clone())
    calls = (lambda: a + b, lambda: np.rint(b, out=a), lambda: operator.iadd(b, a))
    for call in calls:
        call()
    block.share_memory_().fill_(3)
    same(a + b, np.full(a.shape, 5, "f4"))
    b.save(path := shared_path / "b.npy")
    version = block._version
    dg.load(comm, path, out=a)
    assert block._version > version and block.tolist() == [2] * 4
    block.requires_grad_()
    for call in calls:
        with pytest.raises(ValueError, match="requires gradients"):
            call()

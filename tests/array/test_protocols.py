"""Python's own protocols on arrays, results and errors: truth, comparison, copying and pickling."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import distgpu as dg

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error::UserWarning")]


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def test_truth_and_equality_keep_their_answers_and_warn(comm):
    a, b = dg.zeros(comm, 4), dg.zeros(comm, 4)
    for ask, answer in [
        (lambda: a, True),
        (lambda: a == b, False),
        (lambda: a != b, True),
        (lambda: a == a, True),
        (lambda: a == 0, False),
        (lambda: b in [a, b], True),
    ]:
        with pytest.warns(UserWarning, match=r"dg\.all"):
            assert bool(ask()) is answer
    assert {a: 1, b: 2}[b] == 2 and a in [None, "text", a] and a != "text"


def test_equality_compares_cells_and_other_comparisons_have_no_truth(comm):
    a, b = dg.arange(comm, 4, "f8"), dg.ones(comm, 4)
    assert (a == b).gather(None).tolist() == [False, True, False, False]
    assert (np.ones(4) != a).gather(None).tolist() == [True, False, True, True]
    with pytest.warns(UserWarning, match=r"dg\.all"):
        assert np.float64(1) not in [a] and a not in [np.float64(1)]
    for result in (a < b, a >= 1, 1 > a, np.equal(a, b)):  # noqa: SIM300
        with pytest.raises(ValueError, match=r"dg\.all"):
            bool(result)


def test_equality_that_would_need_messages_has_only_its_truth(comm):
    a = dg.zeros(comm, 4)
    others = [dg.zeros(comm, 5), dg.zeros(comm, 1), np.zeros(3), np.zeros((2, 4))]
    others += [dg.zeros(comm, 4, cuts=[0] * (comm.size - 1) + [4])] * (comm.size > 1)
    for b in others:
        with pytest.warns(UserWarning, match=r"dg\.all"):
            assert a != b and a not in [dg.zeros(comm, 7)]
        for use in (dg.all, np.asarray, a.__getitem__, a.__mul__, lambda x: ~x, lambda x: x.local):
            with pytest.raises(dg.Error, match=r"np\.equal"):
                use(a == b)
    assert np.equal(a, others[-1] if comm.size > 1 else others[1]).gather(None).all()


@pytest.mark.parametrize("cells", [[], [0, 0], [0, np.nan, 0], [-0.5, 1e-300, 256]], ids=str)
def test_any_and_all_are_numpys(comm, cells):
    x = np.array(cells, float)
    for a in (comm.asarray(x), dg.distribute(comm, x, halo=1)):
        assert (bool(dg.any(a)), bool(dg.all(a))) == (x.any(), x.all())
    assert not {"any", "all"} & set(dg.__all__)


def test_a_result_is_a_number_on_every_backend(comm):
    total = dg.sum(dg.distribute(comm, np.ones(4, "float32")))
    assert total == 4 and total != 5 and 3 < total <= 4 and np.float32(5) > total and not total > total
    assert [float(x) for x in (total + 1, 2 / total, -total, total**2, total * total, np.sqrt(total))] == [
        5,
        0.5,
        -4,
        16,
        16,
        2,
    ]
    assert (total / 3).dtype == np.float32 and math.isfinite(total) and min(total, 7) == 4
    alias = total
    total *= 2
    assert total is alias and dg.to_numpy(alias) == 8


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, pickled])
def test_a_copy_of_a_device_array_has_its_own_cells(comm, twin):
    x = comm.asarray(np.arange(6.0).reshape(2, 3))
    y = twin(x[:, ::2])
    x[...] = 0
    assert type(y) is type(x) and dg.to_numpy(y).tolist() == [[0, 2], [3, 5]]


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_distarray_has_its_own_cells_and_the_same_communicator(comm, twin):
    x = np.arange(6.0).reshape(3, 2)
    a = dg.distribute(comm, x, halo=1, periodic=True)
    dg.Halo(a).exchange()
    before, b = dg.to_numpy(a.padded).copy(), twin(a)
    a.padded[...] = -1
    assert_array_equal(dg.to_numpy(b.padded), before)
    b.local[...] = 2
    assert b.comm is comm and twin(comm) is comm and dg.vdot(a, b) == -12


def test_what_holds_a_communicator_says_why_it_cannot_be_pickled(comm):
    a = dg.zeros(comm, 4, halo=1)
    request = comm.ibarrier()
    request.wait()
    plans = [dg.Halo(a), dg.IndexHalo(comm, 1, [0]), dg.Graph(comm), request]
    for holder, way in [*((x, pickled) for x in (comm, a, *plans)), *((x, copy.deepcopy) for x in plans)]:
        with pytest.raises(TypeError, match="cannot be") as caught:
            way(holder)
        assert isinstance(caught.value, dg.Error)


MISTAKES = {
    "a file": lambda comm: dg.load(comm, "/absent/a.npy"),
    "one rank's": lambda comm: comm.allreduce(None if comm.rank == 0 else 1.0),
    "an axis": lambda comm: dg.cumsum(np.ones(2), axis=3),
    "memory": lambda comm: comm.zeros(2**60),
    "a field": lambda comm: dg.Gaussians(comm, *(comm.ones((1, n), "float32") for n in (3, 3, 4, 1)))[
        "absent"
    ],
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, pickled])
def test_an_error_keeps_its_classes_words_and_notes(comm, mistake, twin):
    with pytest.raises(dg.Error) as caught:
        mistake(comm)
    caught.value.add_note("while testing")
    error = twin(caught.value)
    assert (type(error), str(error), error.__notes__) == (caught.type, str(caught.value), ["while testing"])

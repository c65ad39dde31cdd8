"""A view of some fields of a structured array has the others in its gaps, and no call may touch those."""

import numpy as np
import pytest

import distgpu as dg

pytestmark = pytest.mark.mpi

ROW = np.dtype([("x", "f8"), ("mass", "i2"), ("v", "f4", (2,)), ("tail", "u1")])


def copied(comm, source, target):
    graph = dg.Graph(comm)
    graph.copy(target, source)
    graph.launch()


def exchanged(comm, source, target):
    target[1:-1] = source[1:-1]
    dg.Halo(dg.from_padded(comm, target, grid=comm.size, halo=1, periodic=True)).exchange()


CALLS = {
    "bcast": lambda comm, x, out: comm.bcast(x, out=out),
    "ibcast": lambda comm, x, out: comm.ibcast(x, out=out).wait(),
    "allgather": lambda comm, x, out: comm.allgather(x[: 4 * (comm.rank == 0)], out=out),
    "sendrecv": lambda comm, x, out: comm.sendrecv(
        x, (comm.rank + 1) % comm.size, out, (comm.rank - 1) % comm.size
    ),
    "fetch": lambda comm, x, out: dg.IndexHalo(comm, 4, [3, 2, 1, 0]).fetch(x, out=out),
    "copy": copied,
    "halo": exchanged,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_only_the_views_own_fields_are_written(comm, call):
    source, rows = np.ones(4, ROW), np.zeros(4, ROW)
    for _ in range(2):
        rows[:] = (0, 5, 0, 7)
        call(comm, source[["x", "v"]], rows[["x", "v"]])
        assert rows.tobytes() == np.array([(1, 5, 1, 7)] * 4, ROW).tobytes()


def test_relocation_refuses_such_a_view(comm):
    fields = [np.ones(shape, "float32") for shape in ((4, 3), (4, 3), (4, 4), 4)]
    with pytest.raises(dg.Error, match="only some of its array's fields"):
        dg.Gaussians(comm, *fields, tag=np.ones(4, ROW)[["x"]]).relocate(step=0)

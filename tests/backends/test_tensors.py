"""torch moves a tensor's storage in place, and counts the writes to it."""

import numpy as np
import pytest

import distgpu as dg
from tests.kernel.programs import AXPY

pytestmark = pytest.mark.mpi


@pytest.fixture
def ones(comm, need):
    torch = need("torch")
    return lambda *shape: torch.ones(shape, device="cuda" if comm.backend in ("cuda", "hip") else "cpu")


def swap_storage(tensor):
    storage = tensor.untyped_storage()
    nbytes, decoy = storage.nbytes(), tensor.clone()
    storage.resize_(2 * nbytes)
    return decoy


MOVES = {
    "data": lambda t: setattr(t, "data", t.clone()),
    "set_": lambda t: t.set_(t.clone()),
    "storage": swap_storage,
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_distarray_and_its_halo_follow_the_tensor(comm, ones, move):
    t = ones(6)
    a = dg.from_padded(comm, t, grid=comm.size, halo=1, periodic=True)
    halo = dg.Halo(a)
    halo.exchange()
    move(t)
    t[1:-1] = 2
    halo.start()
    move(t)
    halo.wait()
    AXPY(4, 1.0, a, a)
    assert t.tolist() == [2, 4, 4, 4, 4, 2] and a.local.tolist() == [4] * 4
    assert dg.sum(a) == 16 * comm.size == dg.cumsum(a).gather(root=None)[-1]


def test_a_block_that_changed_its_shape_is_an_error_on_every_rank(comm, ones):
    t = ones(4)
    a = dg.from_local(comm, t)
    if comm.rank == 0:
        t.resize_(1000)
    for call in (dg.sum, dg.cumsum, dg.zeros_like, dg.DistArray.gather, dg.DistArray.redistribute, dg.Halo):
        with pytest.raises(dg.Error, match="changed in place"):
            call(a)


def test_a_tensor_whose_storage_was_freed_is_refused(comm, ones):
    t = ones(8)
    comm.allreduce(t[2:])
    late = t[2:]
    t.untyped_storage().resize_(0)
    with pytest.raises(dg.Error, match="storage has been cut"):
        comm.allreduce(late)


@pytest.mark.parametrize("built", [False, True])
def test_a_graph_refuses_a_tensor_that_has_moved(comm, ones, built):
    x, y = ones(4), ones(4)
    graph = dg.Graph(comm)
    graph.add(AXPY, 4, 1.0, x, y)
    graph.launch(int(built)) if built else None
    swap_storage(x)
    with pytest.raises(dg.Error, match="make a new graph"):
        graph.launch()
    with pytest.raises(dg.Error, match="conjugated"):
        dg.Graph(comm).add(dg.sum, (x * 1j).conj(), out=(x * 1j)[0])


def halo_of(comm, x):
    return dg.Halo(dg.from_padded(comm, x, grid=comm.size, halo=1, periodic=True))


def launched(comm, function, *arguments, **keywords):
    graph = dg.Graph(comm)
    graph.add(function, *arguments, **keywords)
    graph.build()
    return graph.launch


def scene_of(comm, x, y):
    logits = y.clone()
    logits[0] = -20
    return dg.Gaussians(comm, x.new_ones(4, 3), x.new_ones(4, 3), x.new_ones(4, 4), logits, extra=x)


WRITES = {
    "kernel": lambda comm, x, y: lambda: AXPY(4, 1.0, y, x),
    "scan": lambda comm, x, y: lambda: dg.cumsum(y, out=x),
    "split scan": lambda comm, x, y: lambda: dg.cumsum(dg.from_local(comm, y), out=dg.from_local(comm, x)),
    "sum": lambda comm, x, y: lambda: dg.sum(y, out=x[0]),
    "allreduce": lambda comm, x, y: lambda: comm.allreduce(y, out=x),
    "ibcast": lambda comm, x, y: lambda: comm.ibcast(y, out=x).wait(),
    "sendrecv": lambda comm, x, y: lambda: comm.sendrecv(y, comm.rank, x, comm.rank),
    "exchange": lambda comm, x, y: halo_of(comm, x).exchange,
    "accumulate": lambda comm, x, y: halo_of(comm, x).accumulate,
    "fetch": lambda comm, x, y: lambda: dg.IndexHalo(comm, 4, np.arange(4)).fetch(y, out=x),
    "add rows": lambda comm, x, y: lambda: dg.IndexHalo(comm, 4, np.arange(4)).accumulate(y, x),
    "relocate": lambda comm, x, y: lambda: scene_of(comm, x, y).relocate(step=0),
    "graph of a kernel": lambda comm, x, y: launched(comm, AXPY, 4, 1.0, y, x),
    "graph of a collective": lambda comm, x, y: launched(comm, comm.allreduce, y, out=x),
}


@pytest.mark.parametrize("prepare", WRITES.values(), ids=WRITES)
def test_autograd_sees_every_write_and_no_read(comm, ones, prepare):
    w, x, y = ones(4).requires_grad_(), ones(4), ones(4)
    before = (w * x).sum()
    write = prepare(comm, x, y)
    before.backward()
    for _ in range(2):  # A repeated call may take a shorter way.
        written, read = (w * x).sum(), (w * y).sum()
        write()
        read.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            written.backward()


def test_tensors_of_inference_mode_can_be_written(comm, ones, need):
    with need("torch").inference_mode():
        x = ones(2)
    assert comm.allreduce(x, out=x).tolist() == [comm.size] * 2

"""Limits and caches that only a long job meets."""

import gc
import weakref

import numpy as np
import pytest

import distgpu as dg
from distgpu.comm import _peers
from distgpu.comm.control import _progress

pytestmark = pytest.mark.mpi


def test_a_tag_is_not_given_again_while_any_rank_uses_it(comm, monkeypatch):
    monkeypatch.setattr(_peers, "_TAGS", range(2, 10))
    with comm.split(0) as world:
        u = dg.zeros(world, world.size, halo=1, periodic=True)
        kept, graph = dg.Halo(u), dg.Graph(world)
        with dg.IndexHalo(world, 1, [(world.rank + 1) % world.size]) as rows:
            graph.add(rows.fetch, world.ones(1), out=world.ones(1))
        taken = {2, 3, 4} | ({5} if world.size > 1 else set())
        if world.rank:  # Rank 0 alone still has them.
            del kept, graph
            gc.collect()
        for _ in range(9):
            with dg.Halo(u) as halo:
                assert taken.isdisjoint(halo._steps.tags)
        with pytest.raises(dg.Error, match="tags are in use"):
            [dg.Halo(u) for _ in range(3)]


@pytest.mark.parametrize("route", ["auto", "staged"])
@pytest.mark.parametrize("columns", [2, 4])
def test_an_index_halo_refuses_a_message_of_another_size(comm, monkeypatch, route, columns):
    monkeypatch.setenv("DISTGPU_ROUTE", route)
    with dg.init() as world:
        halo = dg.IndexHalo(world, 1, [0])
        usual, other = world.ones((1, 3)), world.ones((1, columns))
        for _ in range(2):
            halo.fetch(usual), halo.fetch(other)
        if world.rank:
            with pytest.raises(dg.MismatchError, match="24 bytes were due from rank 0"):
                halo.fetch(usual)
        else:
            halo.fetch(other)
        assert dg.to_numpy(halo.fetch(usual)).tolist() == [[1, 1, 1]]


def test_pending_messages_cost_time_in_proportion(comm, monkeypatch):
    steps, step = [], _progress.Request._step
    monkeypatch.setattr(_progress.Request, "_step", lambda self: steps.append(1) or step(self))
    count, rows = 400, np.zeros((400, 1))
    requests = [comm.irecv(row, comm.rank, tag=number) for number, row in enumerate(rows)]
    for number in range(count):
        comm.send(np.full(1, number, float), comm.rank, tag=number)
    dg.wait_all(requests)
    assert rows.ravel().tolist() == list(range(count)) and len(steps) < 20 * count


def test_a_finished_request_holds_no_input(comm):
    x = np.ones(1 << 17)
    request, alive = comm.isend(x, comm.rank), weakref.ref(x)
    comm.recv(np.empty_like(x), comm.rank)
    request.wait()
    del x
    assert alive() is None


@pytest.mark.parametrize("closed", [False, True])
def test_the_mpi_communicator_of_a_split_lasts_as_long_as_it_is_used(comm, closed):
    half = comm.split(comm.rank % 2)
    mpi, size = half.mpi, half.size
    half = half.close() if closed else None
    gc.collect()
    for _ in range(5):
        comm.split(0).barrier()
    twin = mpi.Dup()
    assert mpi.allreduce(1) == size
    mpi.Free()
    del mpi
    comm.split(0).close()
    assert twin.allreduce(1) == size
    twin.Free()


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("reduce", {"root": 0}, {"root": 0.0}),
        ("allreduce", {"reproducible": True}, {"reproducible": 1.0}),
        ("allgather", {"counts": [1]}, {"counts": [1.0]}),
        ("alltoall", {"counts": (1,)}, {"counts": (1.0,)}),
        ("reduce_scatter", {"counts": [1]}, {"counts": np.ones(1)}),
    ],
)
def test_an_earlier_call_does_not_excuse_a_bad_argument(comm, name, good, bad):
    def call(options):
        x = comm.ones(1 if name == "allgather" else comm.size)
        if (counts := options.get("counts")) is not None:
            options = {
                "counts": np.tile(counts, comm.size) if hasattr(counts, "shape") else counts * comm.size
            }
        return getattr(comm, name)(x, **options)

    call(good), call(good)
    with pytest.raises(TypeError):
        call(bad)

"""Small Python objects between ranks, for set-up and for error reports. They are pickled."""

from __future__ import annotations

import pickle
from array import array
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from distgpu.comm._mpi import MPI
from distgpu.comm.control._progress import beside_progress, completed
from distgpu.plan import Task

if TYPE_CHECKING:
    from distgpu.comm._communicator import Communicator

T = TypeVar("T")

_MOST_PADDED = 4096
"""Pickles up to this size travel as equal blocks, in O(log P) rounds. Loading one ignores what follows it."""


def allgathering_integer(mpi: MPI.Intracomm, value: int) -> Task[tuple[int, ...]]:
    values = array("q", bytes(8 * mpi.size))
    yield from completed(mpi.Iallgather(array("q", (value,)), values))
    return tuple(values)


def allgathering(mpi: MPI.Intracomm, value: T) -> Task[list[T]]:
    mine = pickle.dumps(value)
    sizes = yield from allgathering_integer(mpi, len(mine))
    # Not Iallgatherv: mpi4py frees its counts while MPI may still read them.
    if (longest := max(sizes)) <= _MOST_PADDED:
        sizes, joined = (longest,) * mpi.size, bytearray(longest * mpi.size)
        request = mpi.Iallgather([mine.ljust(longest), MPI.BYTE], [joined, MPI.BYTE])
    else:
        joined = bytearray(sum(sizes))
        to_all = [mine, [len(mine)] * mpi.size, [0] * mpi.size, MPI.BYTE]
        request = mpi.Ialltoallv(to_all, [joined, list(sizes), MPI.BYTE])
    yield from completed(request)
    return [pickle.loads(joined[start:stop]) for start, stop in pairwise(accumulate(sizes, initial=0))]


def broadcasting(mpi: MPI.Intracomm, value: Any, root: int) -> Task[Any]:
    data = bytearray(pickle.dumps(value) if mpi.rank == root else b"")
    size = array("q", (len(data),))
    yield from completed(mpi.Ibcast(size, root))
    data = data or bytearray(size[0])
    yield from completed(mpi.Ibcast([data, MPI.BYTE], root))
    return pickle.loads(data)


def allgather_objects(comm: Communicator, value: T) -> list[T]:
    """Every rank's value. Collective, and unchecked: call it right after an agreement."""
    peers = comm._peers
    peers.enter()
    return peers.finish(allgathering(peers.control, value), "allgather")


def gather_objects(comm: Communicator, value: T) -> list[T]:
    """Every rank's value on rank 0, and none elsewhere. Call it as `allgather_objects`."""
    peers, values = comm._peers, list[T]()
    peers.enter()
    beside_progress(lambda: values.extend(peers.control.gather(value) or ()))
    return values


def alltoall_integers(comm: Communicator, values: list[int]) -> list[int]:
    """The value that each rank has for this one. Collective, and unchecked: call it right after an agreement.

    MPI's blocking call does this in O(log P) rounds, where `Communicator.alltoall` would send P messages.
    """
    peers, received = comm._peers, array("q", values)
    peers.enter()
    beside_progress(lambda: peers.control.Alltoall(array("q", values), received))
    return received.tolist()


def broadcast_object(comm: Communicator, value: Any, root: int = 0) -> Any:
    """The root's value. Collective, and unchecked: call it right after an agreement."""
    peers = comm._peers
    peers.enter()
    return peers.finish(broadcasting(peers.control, value, root), "bcast")

"""Collectives on float32, beside mpi4py on the same memory and beside staging by hand.

A size is that of the whole array: for the calls that cut or join, each rank has its share of it.
All sides write into an existing result, and the peers first wait for the stream, as they must.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from distgpu.backends import view
from distgpu.cli._bench._timing import Call, Row, measure
from distgpu.cli._output import in_bytes
from distgpu.comm import MOVING, REDUCING, Communicator, device_of, peers_of

NAMES = (*REDUCING, *MOVING)
_SIZES = (8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20, 1 << 30)
_HOST_LARGEST, _QUICK_LARGEST = 128 << 20, 1 << 10


class Case:
    """The arrays of one collective at one size, and the ways to make the call."""

    def __init__(self, comm: Communicator, name: str, nbytes: int) -> None:
        self.comm, self.name = comm, name
        share = max(nbytes // 4 // comm.size, 1)
        elementwise = name in ("allreduce", "reduce", "scan", "exscan", "bcast")
        whole = nbytes // 4 if elementwise else share * comm.size
        self.x = comm.ones(share if name in ("gather", "allgather") else whole, "float32")
        self.out = comm.zeros(share if name in ("scatter", "reduce_scatter") else whole, "float32")
        self.options: dict[str, Any] = {"out": self.x if name == "bcast" else self.out}
        if not elementwise:
            self.options["counts"] = (share,) * comm.size
        if name == "alltoall":
            self.options["recv_counts"] = self.options["counts"]
        root = comm.rank == 0
        self.reads = root or name not in ("bcast", "scatter")
        self.writes = not root if name == "bcast" else root or name not in ("reduce", "gather")

    def ours(self) -> Call:
        call, x, options = getattr(self.comm, self.name), self.x, self.options
        return lambda: call(x, **options)

    def _mpi4py(self, x: Any, out: Any) -> Call:
        method = "Reduce_scatter_block" if self.name == "reduce_scatter" else self.name.capitalize()
        call = getattr(self.comm.mpi, method)
        return (lambda: call(x if self.reads else out)) if self.name == "bcast" else lambda: call(x, out)

    def direct(self) -> Call:
        wait = device_of(self.comm).stream().synchronize
        call = self._mpi4py(*map(_for_mpi4py, (self.x, self.out)))
        return call if device_of(self.comm).is_host else lambda: (wait(), call())

    def by_hand(self) -> Call:
        stream, x, out = device_of(self.comm).stream(), view(self.x), view(self.out)
        host_x, host_out = (view(np.ones(side.shape, side.dtype)) for side in (x, out))
        call = self._mpi4py(host_x.owner, host_out.owner)

        def staged() -> None:
            if self.reads:
                stream.copy(host_x.address, x.address, x.nbytes)
            stream.synchronize()
            call()
            if self.writes:
                stream.copy(out.address, host_out.address, out.nbytes)

        return staged


def _for_mpi4py(array: Any) -> Any:
    """mpi4py takes NumPy's and CuPy's arrays as they are, and no USM array."""
    if not hasattr(array, "__sycl_usm_array_interface__"):
        return array
    return [MPI.buffer.fromaddress(view(array).address, array.nbytes), MPI.FLOAT]


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    device = device_of(comm)
    largest = _QUICK_LARGEST if quick else _HOST_LARGEST if device.host_readable else _SIZES[-1]
    ways = {"mpi4py": Case.direct} if peers_of(comm).routes.awareness(device).aware else {}
    if not device.is_host:
        ways["staged by hand"] = Case.by_hand
    repeats = 3 if quick else None
    for name in NAMES:
        peers: dict[str, float] = {}
        for nbytes in (size for size in _SIZES if size <= largest):
            case = Case(comm, name, nbytes)
            # At the largest size a run takes seconds, so only the peer that led at the size before is timed.
            timed = [min(peers, key=peers.__getitem__)] if peers and nbytes == _SIZES[-1] else ways
            peers = {peer: measure(comm, ways[peer](case), repeats=repeats) for peer in timed}
            seconds = measure(comm, case.ours(), repeats=repeats)
            yield Row(f"{name} {in_bytes(nbytes)}", seconds, peers, {"route": comm.route(name, case.x)})

"""One operation on device memory, by MPI's own call or by ours, checked against NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import distgpu
from distgpu.backends import view
from distgpu.comm import MPI, Communicator, device_of

Rows = np.ndarray[Any, Any]

OPERATIONS: dict[str, Callable[[Rows, int], Rows]] = {
    "sendrecv": lambda x, rank: x[rank - 1],
    "allreduce": lambda x, rank: x.sum(0),
    "reduce": lambda x, rank: x.sum(0),
    "reduce_scatter": lambda x, rank: np.split(x.sum(0), len(x))[rank],
    "scan": lambda x, rank: x[: rank + 1].sum(0),
    "exscan": lambda x, rank: x[:rank].sum(0),
    "bcast": lambda x, rank: x[0],
    "gather": lambda x, rank: x.ravel(),
    "allgather": lambda x, rank: x.ravel(),
    "scatter": lambda x, rank: np.split(x[0], len(x))[rank],
    "alltoall": lambda x, rank: np.split(x, len(x), axis=1)[rank].ravel(),
}
"""A rank's result, from all ranks' inputs."""

_SHARES = (2, 1 << 19)
"""Elements for each peer. Libraries take other paths for small and large messages, and so do our routes."""


def probe(comm: Communicator, caller: str, call: str) -> str:
    """The outcome, unless the call crashes. `caller` is "mpi" or "distgpu"; `call` may be an i-form."""
    name, outcome = call.removeprefix("i"), "ok"
    for share in _SHARES:
        inputs = (np.arange(share * comm.size) % 251 + np.arange(comm.size)[:, None]).astype("float32")
        expected = OPERATIONS[name](inputs, comm.rank)
        x, out = comm.asarray(inputs[comm.rank]), comm.zeros(expected.shape, "float32")
        result = (_by_mpi if caller == "mpi" else _by_distgpu)(comm, call, x, out)
        has_result = comm.rank == 0 if name in ("reduce", "gather") else name != "exscan" or comm.rank > 0
        wrong = has_result and not np.array_equal(distgpu.to_numpy(result), expected)
        if comm.mpi.allreduce(int(wrong)):
            outcome = "wrong values"
    return outcome


def _neighbours(comm: Communicator) -> tuple[int, int]:
    return (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size


def _by_distgpu(comm: Communicator, call: str, x: Any, out: Any) -> Any:
    if call.endswith("sendrecv"):
        after, before = _neighbours(comm)
        answer = getattr(comm, call)(x, after, out, before)
    else:
        answer = getattr(comm, call)(x, out=out)
    return answer.wait() if call.startswith("i") else answer


def pointer(array: Any) -> Any:
    return [MPI.buffer.fromaddress(view(array).address, array.nbytes), MPI.FLOAT]


def _by_mpi(comm: Communicator, call: str, x: Any, out: Any) -> Any:
    device_of(comm).stream().synchronize()
    source, target, (after, before) = pointer(x), pointer(out), _neighbours(comm)
    if call == "sendrecv":
        comm.mpi.Sendrecv(source, after, 0, target, before)
    elif call == "isendrecv":
        MPI.Request.Waitall([comm.mpi.Irecv(target, before), comm.mpi.Isend(source, after)])
    else:
        method = getattr(comm.mpi, call.capitalize() + ("_block" if call.endswith("reduce_scatter") else ""))
        request = method(source) if call.endswith("bcast") else method(source, target)
        if request is not None:
            request.Wait()
    return x if call.endswith("bcast") else out

"""Small calls beside the rawest way to do the same work. They show what Python and the checks cost.

A figure is the time of one call in a batch that ends with a wait for the device. The two sides' batches take
turns. On a GPU, a case "and wait" is a single call on the idle device.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

import distgpu as dg
from distgpu.cli._bench._kernels import axpy
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure_in_turns, optional
from distgpu.comm import device_of, peers_of

Case = tuple[str, Call, str, Call]

_BATCH, _TURNS = 300, 15
_EXTENTS, _SHAPES = 70, 300

AXPY = dg.Kernel("float a, const float* x, float* y", "y[i] += a * x[i];", name="axpy")
_RAW_AXPY = """extern "C" __global__ void axpy(int n, float a, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"""


def _kernels(comm: dg.Communicator) -> Iterator[Case]:
    x, y = comm.ones(8, "float32"), comm.zeros(8, "float32")
    if cupy := cupy_of(comm):
        raw, n, a = cupy.RawKernel(_RAW_AXPY, "axpy"), np.int32(8), np.float32(2)
        yield "Kernel", lambda: AXPY(8, 2.0, x, y), "CuPy", lambda: raw((1,), (256,), (n, a, x, y))
    elif device_of(comm).is_host:
        yield "Kernel", lambda: AXPY(8, 2.0, x, y), "NumPy", lambda: np.add(y, 2.0 * x, out=y)
    yield "jit", lambda: axpy(8, 2.0, x, y), "in C", lambda: AXPY(8, 2.0, x, y)
    u, v = comm.ones(_EXTENTS, "float32"), comm.zeros(_EXTENTS, "float32")
    many, one = itertools.cycle(range(1, _EXTENTS + 1)), itertools.repeat(_EXTENTS // 2)
    yield (
        f"Kernel, {_EXTENTS} extents in turn",
        lambda: AXPY(next(many), 2.0, u, v),
        "always the same",
        lambda: AXPY(next(one), 2.0, u, v),
    )


def _reductions(comm: dg.Communicator, torch: Any) -> Iterator[Case]:
    small, long = comm.ones(1024, "float32"), comm.ones(1 << 22, "float32")
    if cupy_of(comm) and torch and torch.cuda.is_available():
        few, many = torch.from_dlpack(small), torch.from_dlpack(long)
        yield "sum of 1024", lambda: dg.sum(small), "torch", lambda: torch.sum(few)
        yield "cumsum of 2^22", lambda: dg.cumsum(long), "torch", lambda: torch.cumsum(many, 0)
    elif device_of(comm).is_host:
        yield "sum of 1024", lambda: dg.sum(small), "NumPy", lambda: np.sum(small)
        yield "cumsum of 1024", lambda: dg.cumsum(small), "NumPy", lambda: np.cumsum(small)


def _operators(comm: dg.Communicator) -> Iterator[Case]:
    if (xp := comm.xp) is None:
        return
    u, v = dg.ones(comm, (8, 8), "float32"), dg.ones(comm, (8, 8), "float32")
    x, y = xp.asarray(u.local), xp.asarray(v.local)
    yield "u + v", lambda: u + v, "on .local", lambda: x + y
    yield "u * 2.0", lambda: u * 2.0, "on .local", lambda: x * 2.0
    yield "u += v", lambda: u.__iadd__(v), "on .local", lambda: x.__iadd__(y)


def _communication(comm: dg.Communicator, torch: Any) -> Iterator[Case]:
    device, mpi = device_of(comm), comm.mpi
    x, y = comm.ones(1), comm.zeros(1)
    by_cupy = cupy_of(comm) and peers_of(comm).routes.awareness(device).aware
    raw_x, raw_y = (x, y) if by_cupy else (np.ones(1), np.zeros(1))

    yield "allreduce", lambda: comm.allreduce(x, out=y), "mpi4py", lambda: mpi.Allreduce(raw_x, raw_y)
    if torch and device.is_host:
        u, v = torch.from_numpy(x), torch.from_numpy(y)
        yield "allreduce of torch's", lambda: comm.allreduce(u, out=v), "mpi4py", lambda: mpi.Allreduce(x, y)
    yield (
        "iallreduce",
        lambda: comm.iallreduce(x, out=y).wait(),
        "mpi4py",
        lambda: mpi.Allreduce(raw_x, raw_y),
    )
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    yield (
        "sendrecv",
        lambda: comm.sendrecv(x, after, y, before),
        "mpi4py",
        lambda: mpi.Sendrecv(raw_x, after, 0, raw_y, before, 0),
    )
    arrays = [comm.ones(length, "float32") for length in range(1, _SHAPES + 1)]
    many, one = itertools.cycle(arrays), itertools.repeat(arrays[_SHAPES // 2])
    yield (
        f"allreduce, {_SHAPES} shapes in turn",
        lambda: comm.allreduce(next(many)),
        "always the same",
        lambda: comm.allreduce(next(one)),
    )


def _row(comm: dg.Communicator, case: str, ours: Call, name: str, peer: Call, length: int, turns: int) -> Row:
    seconds, theirs = measure_in_turns(comm, [ours, peer], length, turns)
    return Row(case, seconds, {name: theirs}, {"µs": seconds * 1e6, "times the peer's": seconds / theirs})


def run(comm: dg.Communicator, quick: bool) -> Iterator[Row]:
    length, turns, torch = *((2, 1) if quick else (_BATCH, _TURNS)), None if quick else optional("torch")
    local = itertools.chain(_kernels(comm), _reductions(comm, torch), _operators(comm))
    for case, ours, name, peer in local if comm.size == 1 else _communication(comm, torch):
        yield _row(comm, case, ours, name, peer, length, turns)
        if comm.size == 1 and not device_of(comm).is_host:
            yield _row(comm, f"{case}, and wait", ours, name, peer, 1, turns * 10)

"""Large loops on one rank, written with `jit`, over arrays with one layer of ghost cells.

*In C* is the same `Kernel` with a C body. *By hand* is the fastest of 16 shapes of a CUDA loop with constant
strides. Numba gets the same Python function, with as many threads on the host. The copy there is NumPy's,
on one thread. A figure is the time of one call out of 5 that are queued. The calls of a row take turns,
since the speed of a shared machine drifts.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import distgpu as dg
from distgpu.backends import view
from distgpu.cli._bench import _stencils
from distgpu.cli._bench._stencils import STENCILS, Stencil
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure, measure_in_turns, optional
from distgpu.comm import device_of

_QUEUED, _TURNS = 5, 7
_TYPES = {"float32": "float", "float64": "double"}


@dg.jit
def axpy(i: int, a: float, x: Any, y: Any) -> None:
    y[i] += a * x[i]


def _row(comm: dg.Communicator, case: str, ours: Call, peers: dict[str, Call]) -> Row:
    own, *theirs = measure_in_turns(comm, [ours, *peers.values()], _QUEUED, _TURNS)
    return Row(case, own, dict(zip(peers, theirs, strict=True)))


def _stencil_rows(
    comm: dg.Communicator, stencil: Stencil, side: int, dtype: str, quick: bool
) -> Iterator[Row]:
    shape, device, cupy = (side,) * stencil.axes, device_of(comm), cupy_of(comm)
    u, v = (dg.zeros(comm, shape, dtype, halo=1) for _ in range(2))
    u.padded = 1
    c, kind, kernel = np.dtype(dtype).type(0.1), _TYPES[dtype], dg.jit(stencil.python)
    addresses = view(v.padded).address, view(u.padded).address
    peers: dict[str, Call] = {
        "copy": lambda: device.stream().copy(*addresses, u.size * u.dtype.itemsize),
        "in C": functools.partial(stencil.in_c(kind), shape, u, v, c),
    }
    if cupy and not quick:
        shapes = _stencils.by_hand(cupy, stencil, kind, u.padded, v.padded, c)
        peers["by hand"] = min(shapes, key=lambda call: measure(comm, call, repeats=5))
        with contextlib.suppress(Exception):  # It may be missing, or too old for this NumPy.
            (theirs := _stencils.by_numba_cuda(optional("numba.cuda"), stencil, u.padded, v.padded, c))()
            peers["Numba"] = theirs
    elif device.is_host and not quick and (numba := optional("numba")):
        numba.set_num_threads(min(device.units, numba.config.NUMBA_NUM_THREADS))
        peers["Numba"] = _stencils.by_numba(numba, stencil, u.padded, v.padded, c)
    size, alone = f"{side}^{stencil.axes} {dtype}", functools.partial(kernel, shape, u, v, c)
    yield _row(comm, f"{stencil.name}, {size}", alone, peers)
    if stencil is STENCILS[0]:
        for op in ("max", "sum"):
            fused = functools.partial(dg.reduce, kernel, shape, u, v, c, op=op)
            yield _row(comm, f"{stencil.name} and their {op}, {size}", fused, {"the loop alone": alone})
        if xp := comm.xp:
            plain = functools.partial(xp.sum, comm.ones(shape, dtype))
            yield _row(comm, f"dg.sum, {size}", functools.partial(dg.sum, u), {"library, no ghosts": plain})


def _axpy_row(comm: dg.Communicator, length: int, torch: Any) -> Row:
    x, y, peers = comm.ones(length, "float32"), comm.zeros(length, "float32"), dict[str, Call]()
    if torch and (device_of(comm).is_host or (cupy_of(comm) and torch.cuda.is_available())):
        torch.set_num_threads(device_of(comm).units if device_of(comm).is_host else 1)
        peers["torch"] = functools.partial(torch.from_dlpack(y).add_, torch.from_dlpack(x), alpha=2.0)
    return _row(comm, f"axpy, {length:,} float32", functools.partial(axpy, length, 2.0, x, y), peers)


def run(comm: dg.Communicator, quick: bool) -> Iterator[Row]:
    if comm.size > 1:
        return
    sides = {3: 8, 2: 16} if quick else {3: 512, 2: 8192} if cupy_of(comm) else {3: 384, 2: 8192}
    for stencil in STENCILS[:1] if quick else STENCILS:
        for dtype in list(_TYPES)[: 1 if quick else None]:
            yield from _stencil_rows(comm, stencil, sides[stencil.axes], dtype, quick)
    yield _axpy_row(comm, sides[3] ** 3, None if quick else optional("torch"))

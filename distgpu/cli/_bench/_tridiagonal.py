"""Tridiagonal solves along each axis of a cube, beside cuSPARSE's batched solvers on a GPU, and LAPACK's
`gtsv` on the host.

Each line has coefficients of its own. The extra columns are for periodic lines, and for coefficients that are
numbers. A peer's time includes the transposes that it needs, but not restoring the inputs that it overwrites.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import distgpu as dg
from distgpu._errors import warn
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure, optional
from distgpu.comm import Communicator, device_of

_THOMAS = 0
"""The algorithm of gtsvInterleavedBatch that does not pivot, and its fastest."""

_MIDDLES = (-1, 4, -1, 0)
"""Of lower, diagonal, upper and rhs."""


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    side = 16 if quick else 512 if cupy_of(comm) else 256
    for dtype in ["float32"] if quick else ["float32", "float64"]:
        system = [
            dg.random.uniform(comm, (side,) * 3, seed=seed, dtype=dtype) + (middle - 0.5)
            for seed, middle in enumerate(_MIDDLES)
        ]
        for axis in [0] if quick else range(3):
            yield _row(comm, f"{dtype}, {side}^3, axis {axis}", system, axis)


def _row(comm: Communicator, case: str, system: Sequence[Any], axis: int) -> Row:
    out = dg.empty_like(system[3])
    solve = functools.partial(dg.solve_tridiagonal, axis=axis, out=out)
    extra = {
        "periodic, ms": 1e3 * measure(comm, lambda: solve(*system, periodic=True)),
        "numbers, ms": 1e3 * measure(comm, lambda: solve(-1.0, 4.0, -1.0, system[3])),
    }
    seconds = measure(comm, lambda: solve(*system))
    peers = _peers(comm, [x.local for x in system], axis, out.local) if comm.size == 1 else {}
    return Row(case, seconds, peers, extra)


def _peers(comm: Communicator, system: Sequence[Any], axis: int, ours: Any) -> dict[str, float]:
    xp, cupy, lapack = comm.xp, cupy_of(comm), optional("scipy.linalg.lapack")
    on_nvidia = cupy and not cupy.cuda.runtime.is_hip
    sparse = optional("cupy_backends.cuda.libs.cusparse") if on_nvidia else None
    if sparse:
        # On the middle axis, each of the two solvers needs transposes.
        ways = [(at, functools.partial(_cusparse, cupy, sparse, at)) for at in (0, 2) if axis in (1, at)]
    elif lapack and device_of(comm).is_host:
        ways = [(2, functools.partial(_lapack, lapack))]
    else:
        return {}
    assert xp is not None
    copies = [x.copy() for x in system]

    def restore() -> None:
        for copy, x in zip(copies, system, strict=True):
            copy[...] = x
        xp.moveaxis(copies[0], axis, 0)[0] = xp.moveaxis(copies[2], axis, 0)[-1] = 0

    def timed(at: int, make: Any) -> float:
        views = [xp.moveaxis(x, axis, at) for x in copies]
        dense = [xp.ascontiguousarray(x) for x in views]
        solve = make(dense)

        def with_transposes() -> None:
            for target, source in zip(dense, views, strict=True):
                target[...] = source
            solve()
            views[3][...] = dense[3]

        seconds = measure(comm, solve if at == axis else with_transposes, before=restore)
        if not (difference := float(abs(copies[3] - ours).max())) < 1e-5:
            warn(f"solve_tridiagonal and its peer differ by {difference:g} along axis {axis}")
        return seconds

    return {"cuSPARSE" if sparse else "LAPACK": min(timed(*way) for way in ways)}


def _cusparse(cupy: Any, sparse: Any, axis: int, system: Sequence[Any]) -> Call:
    rhs = system[3]
    length, letter = rhs.shape[axis], "s" if rhs.dtype == "float32" else "d"
    arguments = [length, *(x.data.ptr for x in system), rhs.size // length]
    name = letter + ("gtsv2StridedBatch" if axis else "gtsvInterleavedBatch")
    arguments = [*arguments, length] if axis else [_THOMAS, *arguments]
    handle = cupy.cuda.device.get_cusparse_handle()
    room = cupy.empty(getattr(sparse, f"{name}_bufferSizeExt")(handle, *arguments) + 1, "uint8")
    return lambda: getattr(sparse, name)(handle, *arguments, room.data.ptr)


def _lapack(lapack: Any, system: Sequence[Any]) -> Call:
    """All the lines as one long system, which zeros at their ends keep apart."""
    lower, diagonal, upper, rhs = (x.reshape(-1) for x in system)
    gtsv = lapack.get_lapack_funcs("gtsv", [rhs])
    return lambda: gtsv(lower[1:], diagonal, upper[:-1], rhs, True, True, True, True)

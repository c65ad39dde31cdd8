"""3-D FFTs of a cube whose first axis is split, by a plan and into an existing `out=`.

On a GPU the peers take the whole cube on one rank: a bare cuFFT plan, which leaves an inverse unscaled and
may overwrite its input, and `cupy.fft`, which does what we do. On the host the peers are mpi4py-fft with
FFTW, and the same algorithm by hand in SciPy and mpi4py. On several ranks the extra figures are the
transforms before and after the move, each timed alone.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import distgpu as dg
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure_in_turns, optional
from distgpu.comm import device_of


def _by_hand(comm: dg.Communicator, fft: Any, a: dg.DistArray, s: dg.DistArray) -> list[Call]:
    (rows, n, _), real, size = a.local.shape, a.dtype.kind == "f", comm.size

    def swapped(blocks: Any) -> Any:
        if size == 1:
            return blocks
        comm.mpi.Alltoall(blocks := np.ascontiguousarray(blocks), received := np.empty_like(blocks))
        return received

    def forward() -> Any:
        planes = (fft.rfft2 if real else fft.fft2)(a.local).reshape(rows, size, rows, -1)
        return fft.fft(swapped(planes.swapaxes(0, 1)).reshape(n, rows, -1), axis=0, overwrite_x=True)

    def backward() -> Any:
        blocks = swapped(fft.ifft(s.local, axis=0).reshape(size, rows, rows, -1))
        planes = blocks.swapaxes(0, 1).reshape(rows, n, -1)
        return (fft.irfft2 if real else fft.ifft2)(planes, (n, n), overwrite_x=True)

    return [forward, backward]


def _mpi4py_fft(comm: dg.Communicator, module: Any, a: dg.DistArray) -> list[Call]:
    """In its own arrays, which saves it two copies. It scales the forward transform, and we the inverse."""
    plan = module.PFFT(comm.mpi, a.shape, dtype=a.dtype, grid=(-1,), collapse=True)
    plan.forward.input_array[...] = plan.backward.input_array[...] = 0
    return [
        functools.partial(plan.forward, normalize=False),
        functools.partial(plan.backward, normalize=True),
    ]


def _cufft(comm: dg.Communicator, cupy: Any, a: dg.DistArray, s: dg.DistArray) -> list[Call]:
    if comm.rank:
        return [lambda: None] * 2
    from cupy.cuda import cufft

    x, y = cupy.zeros(a.shape, a.dtype), cupy.zeros(s.shape, s.dtype)
    kinds = {"F": ("C2C", "C2C"), "f": ("R2C", "C2R"), "D": ("Z2Z", "Z2Z"), "d": ("D2Z", "Z2D")}[a.dtype.char]
    there, back = (
        cufft.PlanNd(a.shape, None, 1, 1, None, 1, 1, getattr(cufft, f"CUFFT_{kind}"), 1, "C", -1, None)
        for kind in kinds
    )
    x[...] = a.local[:1]
    return [lambda: there.fft(x, y, cufft.CUFFT_FORWARD), lambda: back.fft(y, x, cufft.CUFFT_INVERSE)]


def _cupy_fft(comm: dg.Communicator, cupy: Any, a: dg.DistArray, s: dg.DistArray) -> list[Call]:
    if comm.rank:
        return [lambda: None] * 2
    x, y, fft = cupy.ones(a.shape, a.dtype), cupy.ones(s.shape, s.dtype), cupy.fft
    there, back = (fft.rfftn, fft.irfftn) if a.dtype.kind == "f" else (fft.fftn, fft.ifftn)
    return [lambda: there(x), lambda: back(y, a.shape, (0, 1, 2))]


def _peers(comm: dg.Communicator, a: dg.DistArray, s: dg.DistArray) -> dict[str, list[Call]]:
    if cupy := cupy_of(comm):
        return {"cuFFT on one rank": _cufft(comm, cupy, a, s), "cupy.fft": _cupy_fft(comm, cupy, a, s)}
    peers = {}
    if device_of(comm).is_host and len({*a.cuts[0]}) == 1:
        peers["SciPy and mpi4py"] = _by_hand(comm, optional("scipy.fft"), a, s)
    if device_of(comm).is_host and len(a) >= comm.size and (module := optional("mpi4py_fft")):
        peers["mpi4py-fft"] = _mpi4py_fft(comm, module, a)
    return peers


def _phases(a: dg.DistArray, s: dg.DistArray) -> dict[str, Call]:
    planes, lines = dg.fft.Plan(a, axes=(1, 2)), dg.fft.Plan(s, axes=0)
    return {
        "planes_ms": functools.partial(planes.forward, a, planes.forward(a)),
        "lines_ms": functools.partial(lines.forward, s, lines.forward(s)),
    }


def run(comm: dg.Communicator, quick: bool) -> Iterator[Row]:
    if device_of(comm).is_host and not optional("scipy.fft"):
        return
    on_gpu = bool(cupy_of(comm))
    large, small = (512, 128) if on_gpu else (192, 64)
    cases = [(large, "complex64"), (large, "float32"), (large // 2, "complex128"), (small, "float64")]
    for side, dtype in [(12, "float32")] if quick else cases:
        a = dg.random.uniform(comm, (side,) * 3, seed=1, dtype="float32").astype(dtype)
        plan = dg.fft.Plan(a)
        s = plan.forward(a)
        peers, phases = _peers(comm, a, s), _phases(a, s) if comm.size > 1 else {}
        ours = functools.partial(plan.forward, a, s), functools.partial(plan.backward, s, a)
        for at, name in enumerate(("forward", "backward")):
            calls: dict[str, Call] = {
                "": ours[at],
                **{peer: both[at] for peer, both in peers.items()},
                **({} if at else phases),
            }
            times = measure_in_turns(comm, list(calls.values()), 4 if on_gpu else 1, 1 if quick else 5)
            seconds = dict(zip(calls, times, strict=True))
            extra = {phase: round(1e3 * seconds.pop(phase), 3) for phase in phases if phase in seconds}
            yield Row(f"{name}, {side}^3 {dtype}", seconds.pop(""), seconds, extra)

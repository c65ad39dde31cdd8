"""Reductions of a cube along each axis, beside torch on a GPU and NumPy on the host.

The copy moves the cube once, so it reads and writes twice the bytes that a reduction reads. Every call writes
into an existing `out=`. Several ranks split the first axis, and their peers reduce only their own block. A
figure is the time of one call out of 5 that are queued.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import distgpu as dg
from distgpu.backends import view
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure_each, optional
from distgpu.comm import device_of

_QUEUED = 5
_AXES = (0, 1, 2, (0, 2))
_CASES = (
    ("sum", "float32", 0, False),
    ("sum", "float64", 0, False),
    ("sum", "float32", 1, False),
    ("sum", "float32", 0, True),
    ("var", "float32", 0, False),
    ("argmax", "float32", 0, False),
)
"""The function, the dtype, the width of the ghost cells, and `reproducible`."""


def _peers(comm: dg.Communicator, name: str, block: Any, axis: Any) -> dict[str, Call]:
    if device_of(comm).is_host:
        label, theirs = "NumPy", functools.partial(getattr(np, name), block, axis)
    elif cupy_of(comm) and (torch := optional("torch")) and torch.cuda.is_available():
        label, theirs = "torch", functools.partial(getattr(torch, name), torch.from_dlpack(block), axis)
    else:
        return {}
    return {label: functools.partial(theirs, out=theirs())}


def run(comm: dg.Communicator, quick: bool) -> Iterator[Row]:
    side, stream = 16 if quick else 512 if cupy_of(comm) else 256, device_of(comm).stream()
    each = functools.partial(measure_each, comm, count=_QUEUED)
    for name, dtype, halo, reproducible in _CASES[:1] if quick else _CASES:
        a = dg.random.uniform(comm, (side,) * 3, seed=1, dtype=dtype, halo=halo)
        source, target = view(a.padded), view(dg.empty_like(a).padded)
        copy = each(functools.partial(stream.copy, target.address, source.address, source.nbytes))
        for axis in _AXES[:3] if name == "argmax" else _AXES:
            ours = functools.partial(getattr(dg, name), a, axis, reproducible=reproducible)
            peers = {label: each(call) for label, call in _peers(comm, name, a.local, axis).items()}
            case = (
                f"{name}, {side}^3 {dtype}, axis {axis}{', ghosts' * halo}{', reproducible' * reproducible}"
            )
            yield Row(case, each(functools.partial(ours, out=ours())), {"copy": copy, **peers})

"""Random arrays, beside CuPy's on a GPU and NumPy's on the host. Each call makes a new array.

Of CuPy's two interfaces the functions are timed, which use cuRAND and are the faster. On several ranks each
rank's peer draws as many numbers as its block has, from a stream of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import distgpu as dg
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure
from distgpu.comm import Communicator, device_of

_NUMPYS_NAMES = {"uniform": "random", "normal": "standard_normal"}


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    cupy = cupy_of(comm)
    bits = 12 if quick else 27 if cupy else 24
    peers = {"CuPy": cupy.random} if cupy else {}
    if device_of(comm).is_host:
        peers["NumPy"] = np.random.default_rng(comm.rank)

    def row(case: str, ours: Call, name: str, *arguments: Any, **keywords: Any) -> Row:
        theirs = {
            peer: measure(comm, functools.partial(getattr(source, name), *arguments, **keywords))
            for peer, source in peers.items()
        }
        return Row(case, measure(comm, ours), theirs)

    side = 1 << bits // 3
    shapes = {f"2^{bits}": (1 << bits, 0), f"{side}^3 with ghost cells": ((side,) * 3, 1), "1024": (1024, 0)}
    for name in ["normal"] if quick else _NUMPYS_NAMES:
        for dtype in ("float32", "float64"):
            for case, (shape, halo) in shapes.items():
                ours = functools.partial(
                    getattr(dg.random, name), comm, shape, seed=1, dtype=dtype, halo=halo
                )
                yield row(
                    f"{name}, {dtype}, {case}", ours, _NUMPYS_NAMES[name], ours().local.shape, dtype=dtype
                )

    weights = dg.random.uniform(comm, 1 << bits - 3, seed=1)
    size, ours = weights.local.size, functools.partial(dg.random.choice, weights, weights.size, seed=1)
    chances = weights.local / weights.local.sum() if peers else None
    yield row(f"choice, 2^{bits - 3} of as many", ours, "choice", size, size, p=chances)

"""Neighbour lists and ghost particles in 3-D, beside SciPy's `cKDTree` on one core of the host.

Sizes are for each rank. The peer builds its tree and calls `query_pairs`, which gives each pair once and in
no order. It is timed up to 2^17 points. The extra figures are the phases of `neighbours`, in ms.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import distgpu as dg
from distgpu._errors import Error
from distgpu.array import least_surface
from distgpu.backends import ordered, view
from distgpu.cli._bench._timing import Call, Row, measure, optional
from distgpu.comm import Communicator, device_of
from distgpu.plan import fixed
from distgpu.rows import CellList


def _lists(comm: Communicator, case: str, points: Any, cutoff: float) -> Row:
    x, peers = comm.asarray(points), {}
    starts, others = dg.neighbours(x, cutoff)
    pairs, rows, table = len(others), view(x), fixed(view(starts))
    del others
    if len(points) <= 1 << 17 and (spatial := optional("scipy.spatial")):
        found: list[int] = []

        def peer() -> None:
            found.append(2 * len(spatial.cKDTree(points).query_pairs(cutoff, output_type="ndarray")))

        peers["cKDTree"] = measure(comm, peer, repeats=1)
        if not comm.allreduce(found[0] == pairs, op="and"):
            raise Error("neighbours and cKDTree disagree")
    with ordered(rows) as stream:
        cells = CellList(stream, [rows], cutoff)
        phases: dict[str, Call] = {
            "sort": functools.partial(CellList, stream, [rows], cutoff),
            "count": functools.partial(cells.count, table),
            "list": functools.partial(cells.lists, table, pairs),
        }
        extra = {name: round(1e3 * measure(comm, phase, repeats=3), 3) for name, phase in phases.items()}
    seconds = measure(comm, functools.partial(dg.neighbours, x, cutoff))
    return Row(f"neighbours, {case}", seconds, peers, {"pairs a row": round(pairs / len(points), 1), **extra})


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    rng = np.random.default_rng(comm.rank)
    on_gpu = device_of(comm).backend in ("cuda", "hip")
    sizes = [9] if quick else [16, 21] if on_gpu else [16]
    grid = least_surface((comm.size,) * 3, comm.size)
    for bits in sizes:
        count = 1 << bits
        side = round(math.cbrt(count / 0.8))
        liquid = (rng.random((count, 3)) * (side - 0.01)).astype("float32")
        strays = liquid.copy()
        strays[::10] *= 1e30
        clusters = rng.normal(0, 2, (count, 3)) + rng.uniform(0, 1e6, (count >> 9, 3)).repeat(512, axis=0)
        yield _lists(comm, f"2^{bits} in a liquid", liquid, 2.5)
        yield _lists(comm, f"2^{bits} in a gas", liquid, 0.7)
        yield _lists(comm, f"2^{bits}, a tenth far away", strays, 1.5)
        yield _lists(comm, f"2^{bits - 1} in clusters", rng.permutation(clusters[: count // 2]), 3.5)

        box = dg.empty(comm, [side * n for n in grid], "int8", grid=grid, periodic=True)
        x = comm.asarray(liquid + np.array(box.offset, "float32"))
        with dg.ParticleHalo(box, x, 2.5) as near:
            calls: dict[str, Call] = {
                "ParticleHalo": functools.partial(dg.ParticleHalo, box, x, 2.5),
                "refresh": functools.partial(near.refresh, x),
                "accumulate": functools.partial(near.accumulate, near.positions, comm.zeros(x.shape, "f4")),
            }
            for name, call in calls.items():
                yield Row(
                    f"{name}, 2^{bits} in a liquid", measure(comm, call), {}, {"ghosts": len(near.positions)}
                )

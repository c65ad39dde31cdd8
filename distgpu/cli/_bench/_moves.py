"""Redistributing a 3-D float32 array, of 1 GiB on a GPU, beside a plain copy of it.

In the copy, each rank copies its own block. A figure is the time of one call out of 5 that are queued.
The exchange and the local copies are also timed apart. Packing counts as a local copy, except on the shared
route, where it is part of the exchange.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import distgpu as dg
from distgpu.array import move_steps
from distgpu.cli._bench._timing import Row, cupy_of, measure, measure_each
from distgpu.comm import device_of, peers_of
from distgpu.plan import HostStep, Plan, fixed

_QUEUED = 5


def _phases(a: dg.DistArray, b: dg.DistArray) -> dict[str, Any]:
    comm, device = a.comm, device_of(a.comm)
    source, target = ((fixed(x._buffer), x._buffer.strides) for x in (a, b))
    steps = move_steps(link := peers_of(comm).link(device), source, a._layout, target, b._layout)
    figures: dict[str, Any] = {"route": link.transport.route}
    for name, meets in (("exchange", True), ("local copies", False)):
        plan = Plan(device, [], [x for x in steps if (x.communicates or isinstance(x, HostStep)) == meets])
        seconds = measure_each(comm, functools.partial(plan.run, device.stream()), _QUEUED)
        figures[f"{name}, ms"] = round(1e3 * seconds, 3)
    return figures


def _row(case: str, a: dg.DistArray, b: dg.DistArray) -> Row:
    comm, move = a.comm, functools.partial(dg.Redistribution(a, b), a, b)
    source, target = a._padded_buffer, dg.empty_like(a)._padded_buffer
    copy = functools.partial(device_of(comm).stream().copy, target.address, source.address, a._buffer.nbytes)
    ours, theirs = (measure_each(comm, call, _QUEUED) for call in (move, copy))
    extra = {
        "copies": round(ours / theirs, 2),
        "copies, one call alone": round(measure(comm, move) / measure(comm, copy), 2),
    }
    return Row(case, ours, {"copy": theirs}, extra | _phases(a, b))


def run(comm: dg.Communicator, quick: bool) -> Iterator[Row]:
    shape = (16, 16, 16) if quick else (512, 512, 1024) if cupy_of(comm) else (256, 256, 256)
    size = comm.size
    across = max(n for n in range(1, size + 1) if size % n == 0 and n * n <= size)
    cases = {
        "slabs to slabs along axis 1": ((size, 1, 1), (1, size, 1), 0),
        "slabs to slabs along axis 2": ((size, 1, 1), (1, 1, size), 0),
        "slabs to pencils": ((size, 1, 1), (1, size // across, across), 0),
        "pencils to pencils": ((across, size // across, 1), (across, 1, size // across), 0),
        "slabs with ghosts to slabs along axis 1": ((size, 1, 1), (1, size, 1), 1),
    }
    for name, (old, new, halo) in list(cases.items())[: 1 if quick else None]:
        a, b = (
            dg.ones(comm, shape, "float32", grid=old, halo=halo),
            dg.empty(comm, shape, "float32", grid=new),
        )
        yield _row(f"{name}, {'x'.join(map(str, shape))}", a, b)

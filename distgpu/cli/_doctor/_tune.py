"""Measuring each collective's routes, and saving where the fastest one changes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from distgpu._errors import Error
from distgpu.comm import Communicator, _nccl, _site
from distgpu.comm._objects import allgather_objects, broadcast_object
from distgpu.comm._routes import MOVING, REDUCING

# No rank knows the size of an alltoall before it chooses the route.
_TUNABLE = tuple(name for name in (*REDUCING, *MOVING) if name != "alltoall")
_SMALLEST, _GROWTH, _LARGE = 256, 4, 1 << 20
_MARGIN = 1.1
"""A route takes over where it is this much faster at two sizes in a row, so that noise changes nothing."""

Seconds = Mapping[int, Mapping[str, float]]
"""For each size in ascending order, the time of each route."""


def crossovers(seconds: Seconds) -> list[tuple[int, str]]:
    """The sizes from which each route is taken. A change lies midway between two measured sizes."""
    steps: list[tuple[int, str]] = []
    sizes = list(seconds)
    for at, nbytes in enumerate(sizes):
        best = min(seconds[nbytes], key=seconds[nbytes].__getitem__)
        ahead = [seconds[size] for size in sizes[at : at + 2]]
        if not steps:
            steps.append((0, best))
        elif all(times[best] * _MARGIN < times[steps[-1][1]] for times in ahead):
            steps.append((math.isqrt(sizes[at - 1] * nbytes), best))
    return steps


def _measure(
    comm: Communicator, name: str, routes: Sequence[str], largest: int, smallest: int = _SMALLEST
) -> Seconds:
    # These start MPI as they are imported.
    from distgpu.cli._bench._collectives import Case
    from distgpu.cli._bench._timing import measure

    seconds: dict[int, dict[str, float]] = {}
    nbytes, setting = smallest, comm._peers.routes.forced
    try:
        while nbytes <= max(largest, _SMALLEST):
            call, times = Case(comm, name, nbytes).ours(), seconds.setdefault(nbytes, {})
            for route in routes:
                comm._peers.routes.forced = route
                comm._plans.clear()
                times[route] = measure(comm, call, repeats=21 if nbytes < _LARGE else 5)
            nbytes *= _GROWTH
    finally:
        comm._peers.routes.forced = setting
        comm._plans.clear()
    return seconds


def _nccl_is_faster(comm: Communicator, largest: int) -> bool | None:
    """At the largest allreduce, where a slow network shows. None if the question does not arise here."""
    peers = comm._peers
    if peers.no_nccl == _nccl.ACROSS_NODES:
        peers.no_nccl = _nccl.connect(peers, comm._device)
    if not peers.nccl or sum(allgather_objects(comm, comm.local_rank == 0)) == 1:
        return None
    rival = "composed" if peers.routes.awareness(comm._device).aware else "staged"
    size = max(largest, _SMALLEST)
    times = _measure(comm, "allreduce", ["nccl", rival], size, smallest=size)[size]
    return broadcast_object(comm, times["nccl"] < times[rival])  # type: ignore[no-any-return]


def tune(comm: Communicator, names: Sequence[str], unsafe: Sequence[str], largest: int) -> dict[str, Any]:
    """Tune the collectives among `names`. MPI's own call is not tried for the `unsafe`. Collective."""
    device, known = comm._device, comm._peers.routes
    names = [name for name in _TUNABLE if name in names]
    if comm.size == 1:
        return {"skipped": "one rank sends nothing"}
    nccl = _nccl_is_faster(comm, largest)
    if not known.awareness(device).aware:
        names = []
        if nccl is None:
            return {"skipped": "this MPI leaves only the staged route"}
    if not names and nccl is None:
        return {"skipped": "these operations have one route for all sizes"}
    seconds = {}
    for name in names:
        barred = {"direct": name in unsafe, "staged": device.is_host}
        seconds[name] = _measure(
            comm, name, [route for route in _site.ROUTES if not barred.get(route)], largest
        )
    found = {name: crossovers(times) for name, times in seconds.items()}
    result: dict[str, Any] = {
        "site": _site.site_name(device, known.shared),
        "crossovers": found,
        "seconds": seconds,
        "nccl_across_nodes": nccl,
    }
    if comm.rank == 0:
        try:
            trusted = known.nccl_across_nodes if nccl is None else nccl
            result["file"] = str(_site.save(result["site"], known.tuned.get(device, {}) | found, trusted))
        except Error as error:
            result["error"] = str(error)
    return broadcast_object(comm, result)  # type: ignore[no-any-return]

"""Timing a call on all ranks, and the rows that suites report."""

from __future__ import annotations

import importlib
import statistics
import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from mpi4py import MPI

from distgpu.comm import Communicator, device_of

Call = Callable[[], object]

_BUDGET = 0.08
"""Seconds of timed runs for one figure, if the least number of runs takes no longer."""

_LEAST_RUNS, _MOST_RUNS = 3, 200

_SLOW = 0.25
"""A call that takes longer is timed once: the noise is far below the figure."""


@dataclass
class Row:
    """One case: our seconds, those of each peer in the same run, and any other figures."""

    case: str
    seconds: float
    peers: dict[str, float]
    extra: dict[str, Any] = field(default_factory=dict)


def optional(name: str) -> ModuleType | None:
    """A peer's module, if it is installed and loads."""
    try:
        return importlib.import_module(name)
    except Exception:
        return None


def cupy_of(comm: Communicator) -> Any:
    """CuPy, if the communicator's arrays are its own, or else None. The peers on a GPU all take those."""
    return comm.xp if device_of(comm).library.name == "cupy" else None


def measure(
    comm: Communicator,
    call: Callable[[], object],
    *,
    before: Callable[[], object] | None = None,
    repeats: int | None = None,
) -> float:
    """The median seconds of `call` on the slowest rank, after a warm-up. `before` is not timed. Collective.

    Each run starts with an idle device and a barrier, and ends when the current stream is done.
    """
    finish = device_of(comm).stream().synchronize

    def once() -> float:
        if before is not None:
            before()
        finish()
        comm.mpi.Barrier()
        began = time.perf_counter()
        call()
        finish()
        return time.perf_counter() - began

    once()
    if repeats is None:
        slowest = comm.mpi.allreduce(once(), MPI.MAX)
        if slowest > _SLOW:
            return float(slowest)
        repeats = min(max(int(_BUDGET / slowest), _LEAST_RUNS), _MOST_RUNS)
    runs = comm.mpi.allgather([once() for _ in range(repeats)])
    return float(statistics.median(map(max, zip(*runs, strict=True))))


def measure_each(comm: Communicator, call: Call, count: int, repeats: int | None = None) -> float:
    """The seconds of one call out of `count` that are queued before the wait for the device."""

    def calls() -> None:
        for _ in range(count):
            call()

    return measure(comm, calls, repeats=repeats) / count


def measure_in_turns(comm: Communicator, calls: Sequence[Call], count: int, turns: int) -> list[float]:
    """`measure_each` of several calls. They take turns, since the speed of a shared machine drifts."""
    times = [[measure_each(comm, call, count, repeats=1) for call in calls] for _ in range(turns)]
    return list(map(statistics.median, zip(*times, strict=True)))


def peak_bytes(call: Call) -> int:
    """The most that Python and NumPy hold at once during the call, its result included."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

"""256 levels for 16-bit values, fitted to their histogram, which no split over the ranks can change."""

from __future__ import annotations

import heapq
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import as_array, full, to_numpy
from distgpu.comm import Communicator, collectively, device_of
from distgpu.kernel import Kernel

_LEVELS, _BINS, _ROUNDS = 256, 1 << 16, 8

HISTOGRAM = Kernel(
    "const int16_t* values, int64_t* counts",
    "atomic_add(&counts[values[i] + 32768], (int64_t)1);",
    name="codebook_histogram",
)


class Codebook(NamedTuple):
    levels: NDArray[np.float64]
    """Ascending. If the values need fewer, the last is repeated."""

    nearest: NDArray[np.uint8]
    """By value, so the negative ones are at its end."""


def fit_codebook(comm: Communicator, values: NDArray[np.int16]) -> Codebook:
    """For the values of all ranks together. Collective."""
    with collectively(comm, "save"):
        device = device_of(comm)
        counts = full(device, _BINS, 0, np.int64)
        HISTOGRAM(values.size, as_array(device, values), counts)
        counts = to_numpy(counts)
    counts = comm.allreduce(counts)
    used = np.flatnonzero(counts)
    levels = _levels(used - _BINS // 2, counts[used]) if len(used) else np.zeros(1)
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, np.arange(_BINS).astype(np.int16))
    return Codebook(np.pad(levels, (0, _LEVELS - len(levels)), mode="edge"), nearest.astype(np.uint8))


def _levels(values: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.float64]:
    """Halve the worst run of values until there are enough, and then even them out by Lloyd's method."""
    moments = np.pad(np.cumsum([counts, counts * values, counts * values**2], axis=1), ((0, 0), (1, 0)))

    def run(start: int, stop: int) -> tuple[float, int, int, int]:
        count, total, squares = (moments[:, stop] - moments[:, start]).tolist()
        # By the squared error alone, rare values would be served badly, and the images be larger.
        badness = (count * squares - total * total) / count**2 * math.sqrt(count)
        return -badness, start, stop, int(np.searchsorted(values, total // count, side="right"))

    runs = [run(0, len(values))]
    while len(runs) < min(_LEVELS, len(values)):
        _, start, stop, middle = heapq.heappop(runs)
        heapq.heappush(runs, run(start, middle))
        heapq.heappush(runs, run(middle, stop))
    cuts = np.array([start for _, start, _, _ in runs])
    for _ in range(_ROUNDS):
        count, total, _ = np.diff(moments[:, np.unique([0, *cuts, len(values)])], axis=1)
        levels: NDArray[np.float64] = total / count
        cuts = np.searchsorted(values, (levels[1:] + levels[:-1]) / 2, side="right")
    return levels

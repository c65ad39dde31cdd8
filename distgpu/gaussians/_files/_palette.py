"""A palette for the rows of all ranks, by weighted k-means on two levels. See palette.h.

A sample of the rows gives up to 256 groups. Each group then grows entries of its own, and a row is compared
only with those of its nearest group, or in the last rounds of its nearest few. On both levels, each round
moves the entries to their rows' mean, and splits the worst in two.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import as_array, full, to_numpy
from distgpu.comm import Communicator, collectively, device_of
from distgpu.kernel import Kernel

VALUE_LIMIT = 4095

# With these, the error of 2^28 rows fits into 63 bits.
_NAME_BITS, _ERROR_SHIFT = 28, 7
_ENTRIES_A_GROUP, _SAMPLE_A_GROUP, _PROBES = 256, 256, 3
# However the rows are spread, no group has more entries than this.
_GROUP_LIMIT = 2048
_ROUND_LIMIT, _IDLE_ROUNDS, _LAST_ROUNDS = 32, 2, 3
# What a launch does for each row.
_NEAREST, _NEXT, _TALLY = range(3)


def padded_width(width: int) -> int:
    """Whole vector registers are faster than a remainder."""
    return -(-width // 16) * 16


@functools.cache
def round_kernel(width: int) -> Kernel:
    return Kernel(
        "const int16_t* rows, const int16_t* weights, int64_t first, const int32_t* order,"
        "const int32_t* groups, int32_t probes, const int16_t* entries, const int32_t* starts, int32_t job,"
        "int32_t* labels, int64_t* sums, int64_t* farthest",
        f"""
        const int64_t at = order[i];
        const int16_t* row = rows + at * DG_WIDTH;
        const int32_t former = job == {_NEXT} ? labels[at] : -1;
        const int64_t label = dg_palette_nearest(row, entries, starts, groups + i * probes, probes, former);
        labels[at] = (int32_t)label;
        if (job == {_TALLY})
            dg_palette_tally(row, weights[at], first + at, entries + label * DG_WIDTH,
                             sums + label * (DG_WIDTH + 2), farthest + label);
        """,
        preamble='#include "gaussians/_files/palette.h"',
        defines={"DG_WIDTH": width, "DG_NAME_BITS": _NAME_BITS, "DG_ERROR_SHIFT": _ERROR_SHIFT},
        name="palette_round",
    )


def fit_palette(
    comm: Communicator, rows: NDArray[np.int16], weights: NDArray[np.int16], first: int, total: int, size: int
) -> tuple[NDArray[np.int16], NDArray[np.int32]]:
    """At most `size` entries in the order of their first use, and the labels of this rank's rows. Collective.

    `rows` are those from `first` on of `total`, which is 1 to 2^28. They have a `padded_width`, and at most
    45 values that are not 0. Weights are 1 to 1024, and `size` is 1 to 65,536.
    """
    groups = -(-size // _ENTRIES_A_GROUP)
    with collectively(comm, "save"):
        clusters = _Clusters(comm, rows, weights, first, groups)
        # This multiplier spreads the sample evenly from row 0 on, in step with no period of the rows.
        spread = np.arange(first, first + len(rows), dtype=np.uint32) * np.uint32(0x9E3779B1)
        clusters.choose(np.flatnonzero(spread < _SAMPLE_A_GROUP * groups / total * 2**32))
    centres, together = clusters.grow(np.zeros((1, rows.shape[1]), np.int16), groups)
    with collectively(comm, "save"):
        clusters.choose(np.arange(len(rows)))
        near = np.empty((len(rows), min(_PROBES, len(centres))), np.uint16)
        for probe in range(near.shape[1]):
            clusters.label(centres, together, _NEXT if probe else _NEAREST)
            near[:, probe] = to_numpy(clusters.labels)
        order = np.argsort(near[:, 0], kind="stable")
        clusters.choose(order, near[order, :1])
    entries, homes = clusters.grow(centres, size)
    with collectively(comm, "save"):
        clusters.choose(order, near[order])
    for _ in range(_LAST_ROUNDS):
        entries = clusters.step(entries, homes).means
    with collectively(comm, "save"):
        labels, first_use = to_numpy(clusters.labels), np.full(len(entries), total)
        np.minimum.at(first_use, labels, np.arange(first, first + len(rows)))
    first_use = comm.allreduce(first_use, op="min")
    with collectively(comm, "save"):
        order = np.argsort(first_use, kind="stable")
        used = order[: np.count_nonzero(first_use < total)]
        return entries[used], np.argsort(order).astype(np.int32)[labels]


class _Tally(NamedTuple):
    """For each entry, of the rows that chose it."""

    used: NDArray[np.bool_]
    means: NDArray[np.int16]
    errors: NDArray[np.int64]
    farthest: NDArray[np.int64]


class _Clusters:
    """This rank's rows, on the device. Every rank has all entries, sorted by their groups, or `homes`."""

    def __init__(
        self, comm: Communicator, rows: NDArray[Any], weights: NDArray[Any], first: int, groups: int
    ) -> None:
        self._comm, self._device, self._rows, self._first = comm, device_of(comm), rows, first
        self._weighted = as_array(self._device, rows), as_array(self._device, weights), first
        self._groups = np.arange(groups + 1)
        self.labels = full(self._device, len(rows), 0, np.int32)

    def choose(self, order: NDArray[Any], groups: NDArray[Any] | None = None) -> None:
        """The rows that take part from now on, and the groups that each searches: by default the first.

        Rows that follow each other with the same group find its entries in the cache.
        """
        groups = np.zeros((len(order), 1)) if groups is None else groups
        lists = (as_array(self._device, np.ascontiguousarray(x, np.int32)) for x in (order, groups))
        self._count, self._chosen = len(order), (*lists, groups.shape[1])

    def label(self, entries: NDArray[Any], homes: NDArray[Any], job: int) -> list[Any]:
        """Returns this rank's part of each entry's `sums` and `farthest`, on the device."""
        device, (count, width) = self._device, entries.shape
        starts = np.searchsorted(homes, self._groups).astype(np.int32)
        tallies = [full(device, shape, 0, np.int64) for shape in ((count, width + 2), count)]
        tables = as_array(device, entries), as_array(device, starts)
        round_kernel(width)(self._count, *self._weighted, *self._chosen, *tables, job, self.labels, *tallies)
        return tallies

    def step(self, entries: NDArray[Any], homes: NDArray[Any]) -> _Tally:
        """One round of Lloyd's method. Collective."""
        comm = self._comm
        with collectively(comm, "save"):
            sums, farthest = map(to_numpy, self.label(entries, homes, _TALLY))
        sums, farthest = comm.allreduce(sums), comm.allreduce(farthest, op="max")
        with collectively(comm, "save"):
            weights = np.maximum(sums[:, -2:-1], 1)
            means = ((sums[:, :-2] + weights // 2) // weights).astype(np.int16)
            moved = np.square(means - entries, dtype=np.int32).sum(axis=1, dtype=np.int64)
            errors = sums[:, -1] - (weights[:, 0] * (moved / (1 << _ERROR_SHIFT))).astype(np.int64)
            return _Tally(sums[:, -2] > 0, means, errors, farthest & (1 << _NAME_BITS) - 1)

    def grow(self, entries: NDArray[Any], size: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Up to `size` entries and their homes, from one entry for each group. Collective."""
        comm, homes, idle = self._comm, np.arange(len(entries)), 0
        for _ in range(_ROUND_LIMIT):
            used, means, errors, farthest = self.step(entries, homes)
            outliers = comm.allreduce(self._own(farthest).view(np.uint32), op="max").view(np.int16)
            with collectively(comm, "save"):
                homes, means, steps = homes[used], means[used], (outliers - means)[used]
                worst = _worst(homes, errors[used], steps.any(axis=1), size)
                entries, homes = _split(means, homes, worst, steps[worst])
            # Refilling the few entries that each round empties is not worth more rounds.
            idle = idle + 1 if len(worst) <= len(means) // 256 else 0
            if idle == _IDLE_ROUNDS:
                break
        return entries, homes

    def _own(self, names: NDArray[Any]) -> NDArray[Any]:
        """These rows, with zeros for those of other ranks."""
        places, found = names - self._first, np.zeros((len(names), self._rows.shape[1]), np.int16)
        here = (places >= 0) & (places < len(self._rows))
        found[here] = self._rows[places[here]]
        return found


def _worst(homes: NDArray[Any], errors: NDArray[Any], mixed: NDArray[Any], size: int) -> NDArray[Any]:
    """The entries to split. Taking only half of them sends the new ones where the error is."""
    roomy = np.bincount(homes)[homes] <= _GROUP_LIMIT // 2
    able = np.flatnonzero(mixed & roomy)
    return able[np.argsort(-errors[able], kind="stable")[: min(size - len(homes), len(homes) // 2 + 1)]]


def _split(
    entries: NDArray[Any], homes: NDArray[Any], worst: NDArray[Any], steps: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each of the worst becomes two, a little way apart on the line to its farthest row."""
    copies = np.ones(len(entries), np.int64)
    copies[worst] = 2
    entries, seconds = np.repeat(entries, copies, axis=0), np.cumsum(copies)[worst] - 1
    entries[seconds - 1] -= np.sign(steps) * (np.abs(steps) // 8)
    entries[seconds] += np.sign(steps) * ((np.abs(steps) + 7) // 8)
    return entries.clip(-VALUE_LIMIT, VALUE_LIMIT), np.repeat(homes, copies)

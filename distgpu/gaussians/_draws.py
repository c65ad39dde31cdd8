"""Making draws on the line of all ranks' weights, and finding each one's row on the rank where it falls.

The ranks' totals meet on the device, where the draws are then counted rank by rank. So one read of the device
tells the host the size of every message. See donors.h.
"""

from __future__ import annotations

import itertools
import operator
from typing import TYPE_CHECKING, NamedTuple

from distgpu.backends import Device
from distgpu.comm import Link, alltoall_integers, peers_of
from distgpu.gaussians._pass import STRIPES, Pass
from distgpu.gaussians._weights import Weights, summing
from distgpu.plan import Plan, argument
from distgpu.rows import INDEX

if TYPE_CHECKING:
    from distgpu.comm import Communicator

LAY_LINE = Pass(
    "lay_line",
    "const int64_t* totals, int64_t* line, int64_t* cursors",
    """
    int64_t end = 0;
    for (int64_t rank = 0; rank <= i; rank++) end += totals[3 * rank];
    line[i] = end;
    for (int32_t k = 0; k < DG_STRIPES; k++) cursors[i * DG_STRIPES + k] = 0;
    """,
)
_KEYS = "uint64_t seed, uint32_t step, int64_t first"
DEAL_DRAWS = Pass(
    "deal_draws",
    f"{_KEYS}, const uint32_t* words, const int64_t* line, int64_t rank, int64_t size, int64_t* cursors,"
    "int64_t* points, int64_t* rows",
    """
    const int64_t total = line[size - 1];
    uint32_t left = !total ? 0 : words ? dg_dead_rows(words + i * DG_TILE) : 1;
    for (int64_t row = words ? i * DG_TILE : i; left; row++, left >>= 1) {
        for (; !(left & 1); left >>= 1) row++;
        const int64_t point = dg_draw(seed, step, first + row, words != 0, total);
        const int64_t at = dg_deal(point, line, rank, size, cursors + i % DG_STRIPES, points != 0);
        if (points) points[at] = point;
        if (rows) rows[at] = row;
    }
    """,
)
FIND_DONORS = Pass(
    "find_donors",
    f"{_KEYS}, const int64_t* dead, int64_t total, const int64_t* points, int64_t start,"
    "const uint32_t* words, const int64_t* ends, int64_t tiles, int64_t* draws, int64_t* donors,"
    "int64_t* tickets",
    """
    const int64_t point =
        points ? points[i] - start : dg_draw(seed, step, first + (dead ? dead[i] : i), dead != 0, total);
    const int64_t row = dg_find_donor(point, words, ends, tiles);
    if (donors) {
        donors[i] = row;
        tickets[i] = atomic_add(draws + row, (int64_t)1);
    } else {
        atomic_add(draws + row, (int64_t)1);
    }
    """,
)


class Keys(NamedTuple):
    seed: int
    step: int
    first: int
    """The number of this rank's first draw; or with no count of draws, the global index of its first row."""


class Draws:
    """`count` draws of this rank, or with None one for each of its dead rows.

    Making it and `allocate` can fail, and an agreement must follow each. `tally` and `find` are collective.
    This rank's draws are listed by their ranks, from the next one round to its own. Those that fall here are
    listed from its own on.
    """

    def __init__(self, comm: Communicator, weights: Weights, keys: Keys, count: int | None) -> None:
        self._comm, self._weights, self._keys, self._count = comm, weights, keys, count
        self._device, self._stream = weights.scene.device, weights.stream
        if comm.size > 1:
            self._ledger = weights.scene.vector((4 + STRIPES) * comm.size, INDEX)
            self._link, self._gathering = _gathering(comm, self._device)
            self._bound = self._gathering.bind(weights.totals, self._ledger.address)
            self._line = self._ledger.address + 24 * comm.size
            self._cursors = self._line + 8 * comm.size
            self._summing = summing(self._device, STRIPES * comm.size)
            self._sum_bound = self._summing.bind(self._cursors)
            LAY_LINE.load(self._device)
            DEAL_DRAWS.load(self._device)
        FIND_DONORS.load(self._device)

    def _deal(self, points: int, rows: int) -> None:
        weights, comm = self._weights, self._comm
        count, words = (weights.tiles, weights.words) if self._count is None else (self._count, 0)
        line = self._line, comm.rank, comm.size
        DEAL_DRAWS(self._stream, count, *self._keys, words, *line, self._cursors, points, rows)

    def tally(self) -> None:
        """Learn the line's `length`, all ranks' `dead` rows, and the draws `sent` and `received`."""
        comm, stream, rank, size = self._comm, self._stream, self._comm.rank, self._comm.size
        if size == 1:
            self.length, self.dead, self.broken = self._weights.read(self._weights.totals, 3)
            self._start, self.sent = 0, [self.dead if self._count is None else self._count]
            self.received = self.sent
        else:
            self._gathering.execute(self._bound, stream)
            LAY_LINE(stream, size, self._ledger.address, self._line, self._cursors)
            self._deal(0, 0)
            self._summing.execute(self._sum_bound, stream)
            read = self._weights.read(self._ledger.address, self._ledger.size)
            lengths, dead, self.broken = read[: 3 * size : 3], read[1 : 3 * size : 3], read[3 * rank + 2]
            self.length, self.dead, self._start = sum(lengths), sum(dead), sum(lengths[:rank])
            ends = read[4 * size + STRIPES - 1 :: STRIPES]
            dealt = list(map(operator.sub, ends, [0, *ends]))
            self.sent = dealt[size - 1 - rank :] + dealt[: size - 1 - rank]
            self.received = alltoall_integers(comm, self.sent)
        self.own, self.arrivals = self.sent[rank], sum(self.received)
        self.leaving, self.coming = sum(self.sent) - self.own, self.arrivals - self.own

    def allocate(self) -> None:
        """For dead rows, `rows` has each draw's row. For each draw that falls here, `donors` has the donor's
        row, and after those its ticket: 0 to m - 1 among that row's m draws."""
        vector, listed = self._weights.scene.vector, self._count is None
        self.rows = vector((self.leaving + self.own) * listed, INDEX)
        self.donors = vector(2 * self.arrivals * listed, INDEX)
        if self._comm.size > 1:
            self._points = vector(self.leaving + self.arrivals, INDEX)

    def swap(self, out: int, into: int, width: int, back: bool = False) -> None:
        """Send `width` bytes for each draw to where it falls, or `back`. Other ranks' draws only."""
        rank, size = self._comm.rank, self._comm.size
        sides: list[list[tuple[int, int, int]]] = []
        for address, counts in zip(
            (out, into), (self.sent, self.received)[:: -1 if back else 1], strict=True
        ):
            sides.append([])
            for other in itertools.chain(range(rank + 1, size), range(rank)):
                if nbytes := counts[other] * width:
                    sides[-1].append((other, address, nbytes))
                    address += nbytes
        self._link.swap(self._stream, *sides)

    def find(self) -> None:
        """Count each row's draws into the weights' `draws`, and fill the lists."""
        weights, listed, rows, arrived = self._weights, self._count is None, 0, 0
        if listed and self.rows.size:
            rows = self.rows.address
        if self._comm.size > 1:
            if self.leaving + self.own:
                self._deal(self._points.address, rows)
            arrived = self._points.address + 8 * self.leaving
            self.swap(self._points.address, arrived + 8 * self.own, 8)
        elif rows:
            weights.list_rows(self.rows, broken=False)
        line = self._start, weights.words, weights.ends, weights.tiles
        lists = (self.donors.address, self.donors.address + 8 * self.arrivals) if listed else (0, 0)
        keys = *self._keys, rows, self.length
        FIND_DONORS(self._stream, self.arrivals, *keys, arrived, *line, weights.draws, *lists)


def _gathering(comm: Communicator, device: Device) -> tuple[Link, Plan]:
    peers = peers_of(comm)
    if (found := peers.plans.get(key := (Draws, device))) is None:
        link, own, joined = peers.link(device), argument(3, INDEX), argument(3 * comm.size, INDEX)
        found = peers.plans[key] = link, Plan(device, [own, joined], link.allgather(own, joined))
    return found

"""Drawing donors by opacity from all ranks' rows: what relocation and growth share. See donors.h."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from distgpu.backends import Buffer, Device
from distgpu.comm import collectively_if_checked, peers_of
from distgpu.gaussians._pass import TILE, Pass
from distgpu.gaussians._scene import MAIN, Scene
from distgpu.plan import Plan, Region, argument, fixed
from distgpu.rows import INDEX, Deliveries, Rows, group_by_interval, running_sum

if TYPE_CHECKING:
    from distgpu.comm import Communicator

WEIGH = Pass(
    "weigh",
    "const float* means, const float* log_scales, const float* quats, const float* logits, float min_opacity,"
    "uint32_t* words, int64_t* draws",
    "words[i] = dg_weigh(means + 3 * i, log_scales + 3 * i, quats + 4 * i, logits[i], min_opacity);"
    "draws[i] = 0;",
)
SUM_TILES = Pass(
    "sum_tiles",
    "uint32_t* words, int64_t count, int64_t* sums, int64_t tiles",
    "for (int64_t row = count; row < (i + 1) * DG_TILE; row++) words[row] = 0;"
    "dg_sum_tile(words + i * DG_TILE, sums + i, tiles);",
)
TOTALS = Pass(
    "totals",
    "const int64_t* ends, int64_t tiles, int64_t* totals",
    "totals[i] = ends[(i + 1) * tiles - 1] - (i ? ends[i * tiles - 1] : 0);",
)
LIST_ROWS = Pass(
    "list_rows",
    "const uint32_t* words, const int64_t* ends, int64_t tiles, int64_t* dead, int64_t* broken",
    "dg_list_tile(i, words, DG_DEAD, ends + tiles, dead);"
    "if (broken) dg_list_tile(i, words, DG_BROKEN, ends + 2 * tiles, broken);",
)
_KEYS = "uint64_t seed, uint32_t step, int64_t first, const int64_t* dead, int64_t total"
DRAW = Pass("draw", f"{_KEYS}, int64_t* points", "points[i] = dg_draw(i, seed, step, first, dead, total);")
FIND_DONORS = Pass(
    "find_donors",
    f"{_KEYS}, const int64_t* points, int64_t start, const uint32_t* words, const int64_t* ends,"
    "int64_t tiles, int64_t* draws, int64_t* donors, int64_t* tickets",
    """
    const int64_t point = points ? points[i] - start : dg_draw(i, seed, step, first, dead, total);
    const int64_t row = dg_find_donor(point, words, ends, tiles);
    if (donors) {
        donors[i] = row;
        tickets[i] = atomic_add(draws + row, (int64_t)1);
    } else {
        atomic_add(draws + row, (int64_t)1);
    }
    """,
)


@functools.lru_cache(maxsize=16)
def summing(device: Device, count: int) -> Plan:
    """The running sum, in place, of the int64 at an address."""
    values = argument(count, INDEX)
    return Plan(device, [values], running_sum(device, values))


class Drawn(NamedTuple):
    """The draws that fell on this rank, which came along `routes` and left their own ranks in `order`."""

    routes: Deliveries
    order: Region | None
    donors: Buffer
    """If asked for, each draw's row; and after those its ticket: 0 to m - 1 among the row's m draws."""


class Weights:
    """This rank's rows laid along a line, each as long as its weight. Making it waits for the device.

    `length`, `dead` and `broken` are this rank's totals. `draws` is the address of each row's count of
    draws. Work goes on `stream`, which is current until `stack` closes.
    """

    def __init__(self, stack: ExitStack, arrays: Mapping[str, Any], min_opacity: float) -> None:
        scene = self.scene = Scene({name: arrays[name] for name in MAIN})
        stream = self.stream = stack.enter_context(scene.ordered())
        count, tiles = scene.count, -(-scene.count // TILE)
        self._tiles = tiles
        # The words, the scan, the draws and the totals, each on a 64-byte line.
        parts = (tiles * TILE // 2, -(-3 * tiles // 8) * 8, count)
        self._memory = scene.vector(sum(parts) + 3, INDEX)
        offsets = itertools.accumulate(parts, initial=0)
        self._words, self._ends, self.draws, totals = [self._memory.address + 8 * at for at in offsets]
        found = np.zeros(3, INDEX)
        if count:
            WEIGH(stream, count, *scene.addresses(MAIN), min_opacity, self._words, self.draws)
            SUM_TILES(stream, tiles, self._words, count, self._ends, tiles)
            summing(scene.device, 3 * tiles).run(stream, self._ends)
            TOTALS(stream, 3, self._ends, tiles, totals)
        # The other fields are checked while the device is at work.
        if scene.include(arrays):
            stack.enter_context(scene.ordered())
        if count:
            stream.copy(found.ctypes.data, totals, found.nbytes)
            stream.synchronize()
        self.length, self.dead, self.broken = found.tolist()

    def join(self, comm: Communicator) -> tuple[list[int], int]:
        """Where each rank's part ends on the line of all ranks, and all their dead rows. Collective."""
        if comm.size == 1:
            return [self.length], self.dead
        lengths, dead = comm.allgather(np.array([[self.length, self.dead]], INDEX)).T.tolist()
        return list(itertools.accumulate(lengths)), sum(dead)

    def list_rows(self) -> tuple[Buffer, Buffer | None]:
        """The local indices of the dead rows, and of the broken ones among them if there are any."""
        device = self.scene.device
        dead, broken = device.empty((self.dead,), INDEX), None
        if self.broken:
            broken = device.empty((self.broken,), INDEX)
        if self.dead:
            lists = dead.address, 0 if broken is None else broken.address
            LIST_ROWS(self.stream, self._tiles, self._words, self._ends, self._tiles, *lists)
        return dead, broken

    def draw(
        self, comm: Communicator, name: str, ends: list[int], count: int, keys: tuple[int, ...], listed: bool
    ) -> Drawn:
        """Make this rank's `count` draws, and find each one's row on the rank where it falls. Collective.

        `keys` are the seed, step, `first` and `dead` of dg_draw.
        """
        device, stream, keys = self.scene.device, self.stream, (*keys, ends[-1])
        if comm.size == 1:
            routes, order, arrived = Deliveries(comm, [count]), None, 0
            donors = device.empty((2 * count * listed,), INDEX)
        else:
            with collectively_if_checked(comm, name):
                points = device.empty((count,), INDEX)
                DRAW(stream, count, *keys, points.address)
                order, sent = group_by_interval(stream, points, ends)
            routes = Deliveries(comm, sent)
            with collectively_if_checked(comm, name):
                donors, inbox = (device.empty((n * routes.arrivals,), INDEX) for n in (2 * listed, 1))
                steps = routes.there(
                    peers_of(comm).link(device),
                    [INDEX.itemsize],
                    Rows([fixed(inbox)]),
                    Rows([fixed(points)], order),
                )
                plan, arrived = Plan(device, [], steps), inbox.address
                bound = plan.bind()
                FIND_DONORS.load(device)
            plan.execute(bound, stream)
        line = (ends[comm.rank] - self.length, self._words, self._ends, self._tiles)
        lists = (donors.address, donors.address + 8 * routes.arrivals) if listed else (0, 0)
        FIND_DONORS(stream, routes.arrivals, *keys, arrived, *line, self.draws, *lists)
        return Drawn(routes, order, donors)

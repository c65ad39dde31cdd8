"""docs/scaling.md, from the counts of scripts/test-scale and the one-rank runs in docs/benchmarks/."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from distgpu.cli._bench._page import markdown_table
from distgpu.cli._bench._runs import read_runs, title
from distgpu.comm.collectives._groups import GROUP, group_sizes
from distgpu.comm.collectives._reduce import LONG_SLICE_BYTES, SCRATCH_BYTES
from distgpu.comm.collectives._rounds import Rounds

DOCS = Path(__file__).parent.parent / "docs"
GPUS = (8, 64, 512, 4096)
ROUND, MESSAGE, BANDWIDTH = 20e-6, 5e-6, 25e9
"""Assumed, not measured: seconds, seconds, and bytes a second."""

_DEAD, _DRAW_BYTES, _ROW_BYTES = 0.05, 8, 236
_HALO_SIDE = 256


class Model(NamedTuple):
    label: str
    counted: str
    """Its entry in the record, against which `traffic` is checked."""

    local: float
    traffic: Callable[[int], tuple[int, int, int]]
    """Collectives, exchanges and messages on P ranks."""

    nbytes: Callable[[int], float]
    counted_traffic: Callable[[int], tuple[int, int, int]] | None = None
    """Where the record's smaller array takes another way."""

    def seconds(self, ranks):
        collectives, exchanges, messages = self.traffic(ranks)
        rounds = collectives * depth(ranks) + exchanges
        return self.local + rounds * ROUND + messages * MESSAGE + self.nbytes(ranks) / BANDWIDTH


def depth(ranks):
    return math.ceil(math.log2(ranks))


def models(run, counts):
    def row(suite, pattern):
        """The largest case that matches, with the number in its name."""
        matches = ((re.fullmatch(pattern, row["case"]), row) for row in run["suites"][suite])
        return max(((int(match[1]), row) for match, row in matches if match), key=lambda pair: pair[0])

    def grouped(ranks):
        sizes = group_sizes(ranks)
        return 1, 2 * len(sizes), 2 * sum(size - 1 for size in sizes)

    def forwarded(ranks, nbytes):
        """Traffic and bytes."""
        if ranks <= GROUP or nbytes >= LONG_SLICE_BYTES * ranks:
            return (1, 2, 2 * (ranks - 1)), 2 * nbytes * (1 - 1 / ranks)
        pieces, sizes = math.ceil(nbytes * Rounds.COPIES / SCRATCH_BYTES), group_sizes(ranks)
        traffic = 1 + pieces, pieces * len(sizes), pieces * sum(size - 1 for size in sizes)
        return traffic, nbytes * sum(1 - 1 / size for size in (*sizes, ranks))

    bits, scan = row("scan", r"cumsum, 2\^(\d+)")
    millions, relocate = row("gaussians", r"relocate, (\d+)M rows")
    _, noise = row("gaussians", rf"noise, ({millions})M rows")
    _, halo = row("halo", rf"exchange, ({_HALO_SIDE})\^3 float32 a rank, 1 field")
    reading = scan["peers"]["copy"] / 2 / (4 << bits)  # Seconds a byte.
    dead, summed = round(millions * 1e6 * _DEAD), 128 << 20
    return [
        Model(
            f"`cumsum`, 2^{bits} float32",
            "cumsum",
            scan["seconds"] + reading * (4 << bits),
            lambda p: (1, depth(p), depth(p)),
            lambda p: 4 * depth(p),
        ),
        Model(
            f"`Halo.exchange`, {_HALO_SIDE}^3 float32",
            "Halo.exchange",
            halo["seconds"],
            lambda p: (0, 1, min(p - 1, 26)),
            lambda p: 4 * ((_HALO_SIDE + 2) ** 3 - _HALO_SIDE**3),
        ),
        Model(
            f"`add_noise`, {millions}M rows", "add_noise", noise["seconds"], lambda p: (1, 0, 0), lambda p: 16
        ),
        Model(
            f"`relocate`, {millions}M rows",
            "relocate",
            relocate["seconds"],
            lambda p: (counts["relocate"]["4"]["collectives"], 2, 2 * (p - 1)),
            lambda p: dead * (_DRAW_BYTES + _ROW_BYTES) * (1 - 1 / p) + 24 * p,
        ),
        Model(
            "`allreduce`, 128 MiB",
            "long allreduce",
            reading * summed,
            grouped,
            lambda p: 2 * summed * (1 - 1 / p),
        ),
        Model(
            "the same, reproducible",
            "long reproducible allreduce",
            reading * summed,
            lambda p: forwarded(p, summed)[0],
            lambda p: forwarded(p, summed)[1],
            lambda p: forwarded(p, 1 << 20)[0],
        ),
    ]


def _check(model, counts):
    """A formula has the counted rounds, and no fewer messages: a small test misses some peers."""
    for ranks in (4, 8, 16, 32):
        collectives, exchanges, messages = (model.counted_traffic or model.traffic)(ranks)
        counted = counts[model.counted][str(ranks)]
        if (collectives, exchanges) != (counted["collectives"], counted["exchanges"]) or messages < counted[
            "messages"
        ]:
            raise ValueError(
                f"the model of {model.counted} does not fit its counts on {ranks} ranks: {counted}"
            )


def page():
    counts = json.loads((DOCS / "scaling.json").read_text())["operations"]
    runs = read_runs(sorted(DOCS.glob("benchmarks/*.json")))
    run = next(
        run for run in runs if run["ranks"] == 1 and {"scan", "gaussians", "halo"} <= set(run["suites"])
    )
    modelled = models(run, counts)
    for model in modelled:
        _check(model, counts)
    times = [[m.label, *(f"{t * 1e3:.3g}" for t in (m.local, *map(m.seconds, GPUS)))] for m in modelled]
    sizes = ("2", "8", "32")
    traffic = [
        [name, *("{collectives} / {exchanges} / {messages} / {bytes:,}".format(**found[n]) for n in sizes)]
        for name, found in counts.items()
    ]
    return (Path(__file__).with_name("scaling.template").read_text()).format(
        run=title(run),
        round=f"{ROUND * 1e6:g}",
        message=f"{MESSAGE * 1e6:g}",
        bandwidth=f"{BANDWIDTH / 1e9:g}",
        model=markdown_table(["on each rank", "local work", *(f"P = {p:,}" for p in GPUS)], times),
        counts=markdown_table(["operation", *(f"P = {n}" for n in sizes)], traffic),
    )

"""What `distgpu relocate` tells: which rows went where, and how long it took."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.cli._output import Figures, Rendering, counted, table
from distgpu.comm import Communicator
from distgpu.gaussians import Losses

# Beyond this many ranks, a table of every pair is no longer readable.
_TABLE_RANKS = 8


def transfers(comm: Communicator, received: NDArray[np.int64]) -> list[dict[str, int]]:
    """On rank 0, how many rows went from each donors' rank to each other. Collective."""
    donors = np.flatnonzero(received)
    pairs = comm.gather(np.stack([donors, np.full_like(donors, comm.rank), received[donors]], axis=1))
    if pairs is None:
        return []
    return [{"from": source, "to": target, "rows": rows} for source, target, rows in sorted(pairs.tolist())]


def render(figures: Figures) -> Rendering:
    ranks, pairs, added = figures["ranks"], figures["transfers"], figures["added"]
    loaded = counted(figures["count"] - added, "Gaussian")
    yield f"{figures['input']}: {loaded} on {counted(ranks, 'rank')} ({figures['backend']})"
    moved = f"Moved {counted(figures['moved'], 'row')} in {counted(figures['steps'], 'step')}"
    if pairs and ranks > 1:
        crossed = sum(pair["rows"] for pair in pairs if pair["from"] != pair["to"])
        yield f"{moved}, {crossed:,} of them between ranks:\n"
        yield from _traffic_table(ranks, pairs)
        yield ""
    elif figures["steps"] and not pairs:
        yield f"{moved}: no opacity is at or below {figures['min_opacity']:g}."
    else:
        yield f"{moved}."
    if added:
        steps = counted(len(figures["added_per_step"]), "step")
        yield f"Grew by {counted(added, 'row')} in {steps}, to {figures['count']:,}."
    elif figures["grow_to"] is not None:
        yield f"Added no rows: the scene has at least {figures['grow_to']:,} already."
    yield "Time:    " + ", ".join(f"{name} {1e3 * s:,.1f} ms" for name, s in figures["seconds"].items())
    names = Losses(figures["omitted"], {}).omissions()
    omitted = f" (the format has no place for {names})" if names else ""
    yield f"Result:  {figures['output']}{omitted}"
    if figures["clamped"]:
        yield f"To fit the format, it {Losses([], figures['clamped'])}."
    if any(figures["origin"]):
        yield f"Origin:  {','.join(map(repr, figures['origin']))} (add it to the result's coordinates)"
    if figures["picture"]:
        yield f"Picture: {figures['picture']}"


def _traffic_table(ranks: int, pairs: list[dict[str, Any]]) -> Rendering:
    rows = Counter({(pair["from"], pair["to"]): pair["rows"] for pair in pairs})
    if ranks > _TABLE_RANKS:
        busiest = [(f"rank {a} to rank {b}", count) for (a, b), count in rows.most_common(_TABLE_RANKS)]
        yield table(["busiest pairs", "rows"], busiest)
    else:
        matrix = [(f"rank {a}", *(rows[a, b] for b in range(ranks))) for a in range(ranks)]
        yield table(["donors on", *(f"to rank {b}" for b in range(ranks))], matrix)

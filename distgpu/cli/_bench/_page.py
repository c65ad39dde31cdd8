"""The benchmarks page, in Markdown, from saved runs."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Collection, Iterable, Iterator, Sequence

from distgpu.cli._bench._runs import cells, title
from distgpu.cli._output import Figures

_HEAD = """\
# Benchmarks

This page is generated. To measure your own machine, and to make the page from such runs:

```sh
mpiexec -n 2 distgpu bench --json > docs/benchmarks/mine-2.json   # or name some suites
distgpu bench --page docs/benchmarks.md                           # plots need matplotlib
```

## Method

Times are in ms. Each peer ran in the same job, on the same data. In brackets is the peer's time divided by
ours, so above 1 distgpu is faster. A *copy* moves the same bytes, and is the floor for a kernel that memory
limits.

After a warm-up, each run starts with an idle device and a barrier, and ends when the device is done, so
Python's overhead is included, and the ranks' agreement check unless a table says DISTGPU_CHECK=0. A figure
is the median of the runs' slowest rank. Slow cases are timed once. Ranks that share one GPU take turns on it,
which adds about 0.25 ms to each exchange, unless a table says "side by side": then NVIDIA's Multi-Process
Service (MPS) runs their kernels at once, and they share the memory's bandwidth. Either way the figures show
overheads, and say nothing of how several GPUs scale. [Scaling](scaling.md) has a model of that.

## Hardware
"""

_OPEN_ROWS = 16
"""A longer table is folded away."""


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    texts = ([f"{cell:,}" if type(cell) is int else str(cell) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(text.replace('|', '&#124;') for text in line)} |" for line in texts)


def page(runs: Sequence[Figures], suites: Sequence[str], plotted: Collection[str]) -> str:
    hardware = markdown_table(["run", "settings", "libraries"], map(_hardware, runs))
    sections = (part for name in suites for part in _section(name, runs, name in plotted))
    return "\n\n".join([_HEAD.rstrip(), hardware, *sections]) + "\n"


def _hardware(run: Figures) -> list[str]:
    on_host = run["backend"] == "host"
    settings = [
        f"threads per rank: {run['threads']}"
        if on_host
        else f"MPI {'takes' if run['device_aware'] else 'does not take'} device memory"
    ]
    settings += [] if run["check"] else ["DISTGPU_CHECK=0"]
    return [title(run), ", ".join(settings), ", ".join(f"{k} {v}" for k, v in run["libraries"].items())]


def _section(name: str, runs: Sequence[Figures], plotted: bool) -> Iterator[str]:
    measured = [run for run in runs if run["suites"].get(name)]
    if measured:
        yield f"## {name}"
        yield inspect.getdoc(importlib.import_module(f"distgpu.cli._bench._{name}")) or ""
    if plotted:
        yield f"![Times of the {name} suite](plots/{name}.png)"
    for run in measured:
        headings, rows = cells("case", run["suites"][name])
        state = " open" if run is measured[0] and len(rows) <= _OPEN_ROWS else ""
        unchecked = "" if run["check"] else ", DISTGPU_CHECK=0"
        yield f"<details{state}><summary>{title(run)}{unchecked}</summary>"
        yield markdown_table(headings, rows)
        yield "</details>"

"""The doctor's report as text."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from distgpu.cli import _output
from distgpu.cli._output import Figures, Rendering, counted, in_bytes, table

_LEVELS = ("problem", "warning", "note")


def show(findings: Figures, as_json: bool) -> None:
    """Print in this process, which may have no communicator: that MPI does not start is a finding too."""
    first_rank: Any = SimpleNamespace(rank=0)
    _output.report(first_rank, findings, _render, as_json)


def _render(report: Figures) -> Rendering:
    job = report["job"]
    if "mpi" in job:
        yield f"MPI: {job['mpi']['library']}" + (f" ({job['mpi']['path']})" if job["mpi"]["path"] else "")
    if report["launcher"]:
        yield f"Launcher of the small jobs: {report['launcher']}"
    if "ranks" in job:
        yield f"Backend: {job['backend']}, with {'tuned' if job['tuned'] else 'the default'} routes"
        answer = "yes" if job["device_aware"] else "no"
        yield f"Arrays go straight to MPI: {answer} ({job['device_aware_reason']})"
        yield ""
        rows = [
            (r["rank"], r["host"], f"{r['device']}: {r['device_name']}", len(r["cores"]), r["threads"])
            for r in job["ranks"]
        ]
        yield table(["rank", "host", "device", "cores", "host threads"], rows)
    if operations := report["operations"]:
        yield ""
        names = [name for name in operations if f"i{name}" in operations]
        cells = [
            (
                name,
                *(
                    operations[call][caller][:24]
                    for caller in ("distgpu", "mpi")
                    for call in (name, f"i{name}")
                ),
            )
            for name in names
        ]
        yield table(["on device memory", "distgpu", "its i-form", "MPI's own", "its i-form"], cells)
    if found := (report["tuning"] or {}).get("crossovers"):
        yield ""
        routes = [
            (name, ", ".join(route + (f" from {in_bytes(start)}" if start else "") for start, route in steps))
            for name, steps in found.items()
        ]
        yield table(["tuned", "routes"], routes)
    if (faster := (report["tuning"] or {}).get("nccl_across_nodes")) is not None:
        yield f"Between nodes, {'NCCL' if faster else 'MPI'} is the faster, and will be used."
    yield ""
    findings = sorted(report["findings"], key=lambda finding: _LEVELS.index(finding["level"]))
    for finding in findings:
        yield f"{finding['level']}: {finding['text']}"
        if finding["cure"]:
            yield f"  -> {finding['cure']}"
    problems = sum(finding["level"] == "problem" for finding in findings)
    yield f"Found {counted(problems, 'problem')}." if problems else "Found no problem."

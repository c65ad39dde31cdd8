"""What a survey means for the user."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal

from distgpu.cli._output import counted, grouped
from distgpu.comm import name_ranks

Rank = dict[str, Any]
Level = Literal["problem", "warning", "note"]


@dataclass
class Finding:
    """A problem stops programs or spoils their results, a warning costs speed, and a note is for knowing."""

    level: Level
    text: str
    cure: str = ""


def separate_worlds(launcher: str, started: int, job: dict[str, Any], fitting: str | None = None) -> Finding:
    mpi = job["mpi"]
    library = mpi["library"] + (f" ({mpi['path']})" if mpi["path"] else "")
    return Finding(
        "problem",
        f"{launcher} started {started} processes, but they do not form one world: "
        f"it does not belong to {library}, which mpi4py loads",
        f"start jobs with {fitting or 'the mpiexec of that MPI'}, "
        "or set MPI4PY_LIBMPI to this launcher's libmpi",
    )


def of_tuning(tuning: dict[str, Any] | None) -> Finding:
    if tuning is None:
        return Finding("warning", "nothing was tuned", "mend what is listed above first")
    if "error" in tuning:
        return Finding("problem", f"tuning failed: {tuning['error']}")
    if "skipped" in tuning:
        return Finding("note", f"nothing was tuned: {tuning['skipped']}")
    return Finding("note", f"the crossovers for {tuning['site']} are saved in {tuning['file']}")


def _named(ranks: list[Rank]) -> str:
    return name_ranks(rank["rank"] for rank in ranks)


def of_survey(job: dict[str, Any], launched: bool) -> list[Finding]:
    """`launched` says that the user chose this job's layout, so that crowding is worth a warning."""
    if "ranks" not in job:
        return [Finding("problem", job["error"])] if "error" in job else []
    findings = [*_of_each_rank(job["ranks"]), *_of_crowding(job, "warning" if launched else "note")]
    findings += [Finding("warning", text) for text in job["warnings"]]
    if job["forced_route"]:
        findings.append(Finding("note", f"DISTGPU_ROUTE forces the {job['forced_route']} route"))
    crowded = len({rank["host"] for rank in job["ranks"]}) < len(job["ranks"])
    if crowded and not job["forced_route"] and (obstacle := job["optional_routes"].get("shared")):
        findings.append(Finding("note", f"the ranks of a node do not take the shared route: {obstacle}"))
    if not job["check"]:
        findings.append(Finding("note", "DISTGPU_CHECK=0: ranks that disagree may hang, and not raise"))
    return findings


def _of_each_rank(ranks: list[Rank]) -> Iterator[Finding]:
    kinds: list[tuple[str, Level, str, str]] = [
        ("kernel_error", "problem", "kernels do not run on {}: {}", ""),
        ("host_kernel_error", "warning", "kernels on host arrays do not run on {}: {}", ""),
        ("cache_error", "warning", "{} cannot write the kernel cache {}", "set DISTGPU_CACHE_DIR"),
    ]
    for key, level, text, cure in kinds:
        for error, group in grouped(ranks, itemgetter(key)).items():
            if error:
                yield Finding(level, text.format(_named(group), error), cure)
    for reason in dict.fromkeys(reason for rank in ranks for reason in rank["unused_gpus"]):
        yield Finding("warning", f"there is a GPU that distgpu cannot use: {reason}")


def _of_crowding(job: dict[str, Any], level: Level) -> Iterator[Finding]:
    """One finding of each kind stands for all nodes, which are usually alike."""
    nodes = grouped(job["ranks"], itemgetter("host"))
    devices = grouped(job["ranks"], itemgetter("host", "device_id"))
    sharing = next((group for group in devices.values() if len(group) > 1), None)
    if sharing and job["shared_device"]:
        first, how = sharing[0], "take turns" if job["take_turns"] else "run side by side"
        yield Finding(
            level,
            f"{_named(sharing)} share device {first['device']} ({first['device_name']}) on {first['host']}, "
            f"and {how} on it",
            f"start one rank for each device; rank {first['rank']} sees {first['visible_devices']}",
        )
    for host, ranks in nodes.items():
        cores = {core for rank in ranks for core in rank["cores"]}
        if len(cores) < len(ranks):
            text = f"{len(ranks)} ranks on {host} may use only {counted(len(cores), 'core')} between them"
            yield Finding(level, text, "start fewer ranks, or ask the scheduler for more cores")
            break

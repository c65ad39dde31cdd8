"""Finding a launcher that belongs to the MPI library which mpi4py loads."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from distgpu.cli._doctor._findings import Finding, Level, separate_worlds
from distgpu.cli._doctor._jobs import Jobs

_NAMES = ("mpiexec", "mpirun", "mpiexec.openmpi", "mpiexec.mpich")


def _candidates(chosen: str | None) -> Iterator[tuple[str, ...]]:
    """The user's choice, then what typing `mpiexec` would run, then any other."""
    if chosen:
        try:
            yield tuple(shlex.split(chosen))
        except ValueError:
            yield (chosen,)
    seen = {Path(shutil.which(chosen) or "").resolve()} if chosen else set()
    for name in _NAMES:
        for folders in (None, str(Path(sys.executable).parent)):
            if (found := shutil.which(name, path=folders)) and (real := Path(found).resolve()) not in seen:
                seen.add(real)
                yield (found,)


def find_launcher(
    args: argparse.Namespace, nested: bool
) -> tuple[Jobs | None, dict[str, Any], list[Finding]]:
    """The first launcher that makes one world of its ranks, that job's survey, and what is amiss."""
    chosen = args.launcher or os.environ.get("MPIEXEC")
    failures: list[tuple[Jobs, dict[str, Any], str]] = []
    for launcher in _candidates(chosen):
        jobs = Jobs(launcher, args.ranks, args.backend, args.timeout, nested)
        records, trouble = jobs.run("survey")
        job = records[0] if records else {}
        if job.get("world") == args.ranks:
            # What merely comes first on PATH may not be what the user starts jobs with.
            findings = [_failure(*first, jobs.name, bool(chosen)) for first in failures[:1]]
            return jobs, job, findings
        if job and "world" not in job:
            return None, job, []  # No launcher helps if MPI does not load.
        failures.append((jobs, job, trouble))
    alone = Jobs((), 1, args.backend, args.timeout, nested)
    records, trouble = alone.run("survey")
    job = (
        records[0] if records else {"error": f"a single process did not start MPI and its device: {trouble}"}
    )
    if failures:
        return None, job, [_failure(*failures[0], None, True)]
    cure = "load the site's MPI module, install distgpu's `mpich` extra, or pass --launcher"
    return None, job, [Finding("warning", "there is no mpiexec on PATH, so no job could be tried", cure)]


def _failure(jobs: Jobs, job: dict[str, Any], trouble: str, other: str | None, serious: bool) -> Finding:
    level: Level = "problem" if serious else "warning"
    if job:
        return replace(separate_worlds(jobs.name, jobs.ranks, job, other), level=level)
    cure = f"start jobs with {other}" if other else "name a launcher that works here with --launcher"
    return Finding(level, f"{jobs.name} did not run {jobs.ranks} ranks: {trouble or 'no output'}", cure)

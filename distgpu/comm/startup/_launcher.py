"""What the launcher's variables say of this process. They can be read before MPI starts."""

from __future__ import annotations

import os
import re

# Slurm's come last: under mpiexec in an allocation they describe the launcher's daemon, not the rank.
_LOCAL_RANK = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "FLUX_TASK_LOCAL_ID",
)
_LOCAL_SIZE = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
)
_WORLD_SIZE = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "PALS_NRANKS")


def _first(*names: str) -> tuple[str, int] | None:
    return next(
        ((name, int(os.environ[name])) for name in names if os.environ.get(name, "").isdecimal()), None
    )


def local_rank() -> int | None:
    """This process's number among the job's processes on its node."""
    # A batch script has SLURM_LOCALID too, but no step.
    found = _first(*_LOCAL_RANK, *(["SLURM_LOCALID"] if "SLURM_STEP_ID" in os.environ else []))
    return found[1] if found else None


def local_size() -> int:
    found = _first(*_LOCAL_SIZE)
    return max(found[1] if found else _slurm_local_size(), 1)


def _slurm_local_size() -> int:
    """Slurm lists the tasks of all nodes, such as "4(x2),3" for 4, 4 and 3."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    node = _first("SLURM_NODEID")
    return counts[node[1]] if node and node[1] < len(counts) else 1


def world_size() -> tuple[str, int] | None:
    """The variable that gives the number of processes started, and that number."""
    return _first(*_WORLD_SIZE, "SLURM_STEP_NUM_TASKS")

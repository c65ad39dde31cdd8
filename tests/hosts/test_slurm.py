"""Ranks and devices under Slurm's variables, as the manual of srun gives them. Slurm itself is not run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from distgpu.comm.startup import _launcher
from tests.conftest import ENVIRONMENT, ROOT

pytestmark = pytest.mark.once

STEP = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "11", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}


@pytest.mark.parametrize(
    ("variables", "local_rank", "local_size"),
    [
        (STEP | {"SLURM_NODEID": "1", "SLURM_LOCALID": "3"}, 3, 4),
        (STEP | {"SLURM_NODEID": "2", "SLURM_LOCALID": "0"}, 0, 3),
        (STEP | {"SLURM_NODEID": "3", "SLURM_LOCALID": "1"}, 1, 1),
        ({"SLURM_NODEID": "0", "SLURM_LOCALID": "0", "SLURM_TASKS_PER_NODE": "4"}, None, 1),
        (STEP | {"SLURM_LOCALID": "0", "MPI_LOCALRANKID": "5", "MPI_LOCALNRANKS": "8"}, 5, 8),
    ],
    ids=["srun", "last node", "node beyond the list", "batch script", "mpiexec in an allocation"],
)
def test_the_place_on_the_node_is_read(monkeypatch, variables, local_rank, local_size):
    monkeypatch.setattr(os, "environ", variables)
    assert (_launcher.local_rank(), _launcher.local_size()) == (local_rank, local_size)


# Leaves MPI what it needs to start, and gives distgpu only Slurm's word. The tasks are numbered backwards.
AS_SRUN = """
import os, runpy, sys
from distgpu.comm.startup import _launcher
os.environ.update(SLURM_STEP_ID="0", SLURM_LOCALID=str(2 - _launcher.local_rank()))
_launcher._LOCAL_RANK = ()
runpy.run_module("tests.hosts.binding")
"""


@pytest.mark.parametrize(("gpus", "devices"), [(4, [2, 1, 0]), (2, [0, 1, 0]), (1, [0, 0, 0])])
def test_each_task_binds_its_device_before_mpi_starts(mpiexec, gpus, devices):
    job = mpiexec(3, "-c", AS_SRUN, gpus)
    assert job.returncode == 0, job.stderr
    found = json.loads(job.stdout)
    assert found["device"] == found["bound before MPI"] == devices
    assert found["local_rank"] == [0, 1, 2] and found["shared"] == [gpus < 3] * 3


def test_srun_without_the_right_pmi_is_an_error(mpiexec):
    job = mpiexec(None, "-c", "import distgpu; distgpu.init()", env=STEP)
    assert job.returncode != 0 and "started 11 processes (SLURM_STEP_NUM_TASKS)" in job.stderr


def test_the_job_script_runs_with_a_stand_in_for_srun(tmp_path, mpiexec):
    assert mpiexec(None, ROOT / "examples/make_scene.py", tmp_path / "in.ply", 500).returncode == 0
    (tmp_path / "srun").write_text('#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\nexec "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    job = subprocess.run(
        ["bash", ROOT / "examples/slurm.sh", "in.ply", "out.ply"],
        env=ENVIRONMENT | {"PATH": path, "PYTHONPATH": str(ROOT), "SLURM_CPUS_PER_TASK": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=140,
    )
    assert job.returncode == 0, job.stderr
    assert (tmp_path / "out.ply").stat().st_size == (tmp_path / "in.ply").stat().st_size

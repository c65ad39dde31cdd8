"""A save that is cut short, on however few ranks, ends the job and leaves the old file alone."""

import errno
import os

import pytest

import distgpu as dg
from tests.cli.running import call
from tests.gaussians.ply_samples import ply_bytes, put, scene_columns

pytestmark = pytest.mark.once

SCENE = ply_bytes(scene_columns(40))


@pytest.fixture
def full_disk(comm, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if comm.rank == comm.size - 1:
        monkeypatch.setattr(os, "pwrite", refuse)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["in.ply", "out.compressed.ply", "out.splat"])
def test_a_full_disk_is_one_line(comm, capsys, shared_path, full_disk, name):
    scene = put(comm, shared_path / "in.ply", SCENE)
    status, out, err = call(comm, capsys, "relocate", scene, shared_path / name)
    assert (status, out, err.count("\n")) == (2, "", 1) and f"{name}: No space left" in err
    assert contents(shared_path) == {"in.ply": SCENE}


@pytest.mark.mpi
def test_a_full_disk_keeps_the_last_checkpoint(comm, shared_path, full_disk):
    path = put(comm, shared_path / "a", SCENE)
    with pytest.raises(OSError, match="No space left"):
        dg.Gaussians.load(comm, path).save_checkpoint(path)
    assert contents(shared_path) == {"a": SCENE}


def relocate_after(mpiexec, folder, fault):
    """Run the command on two ranks, with the code `fault` run first on rank 1."""
    (folder / "in.ply").write_bytes(SCENE)
    script = f"""
import os, signal, sys
import distgpu as dg
from distgpu.cli import _output, main
signal.signal(signal.SIGINT, signal.default_int_handler)
_output._PATIENCE = 1
if _output.launcher_rank() == 1:
    {fault}
sys.exit(main(["relocate", "in.ply", "in.ply", "--steps", "0", "--backend", "host"]))
"""
    job = mpiexec(2, "-c", script, cwd=folder, timeout=60)
    assert "Traceback" not in job.stderr and contents(folder) == {"in.ply": SCENE}
    return job


def test_ctrl_c_on_one_rank_ends_the_job(mpiexec, tmp_path):
    assert relocate_after(mpiexec, tmp_path, "os.fsync = lambda _: signal.raise_signal(2)").returncode != 0


def test_an_error_that_one_rank_alone_meets_ends_the_job(mpiexec, tmp_path):
    job = relocate_after(mpiexec, tmp_path, "dg.Gaussians._save = lambda g, *_, **__: g['absent']")
    assert job.returncode == 2 and "no field 'absent'" in job.stderr

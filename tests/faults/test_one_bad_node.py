"""One rank's node is full, has no compiler, or dies."""

import resource
import textwrap

import pytest

import distgpu as dg
from tests.faults.operations import OPERATIONS

pytestmark = pytest.mark.once

SAVES = [name for name in OPERATIONS if "save" in name]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.mpi
@pytest.mark.parametrize("name", SAVES)
def test_a_write_that_the_system_cuts_short_leaves_the_old_file(comm, shared_path, name):
    """A limit on the size of files acts as a quota does: part of a write succeeds, and the next one fails."""
    save = OPERATIONS[name](comm, shared_path)
    save()
    old, limits = contents(shared_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        if comm.rank == comm.size - 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(*old.values()) // 2, limits[1]))
        with pytest.raises(OSError, match=r"cannot write .*: File too large") as caught:
            save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert isinstance(caught.value, dg.Error)
    comm.barrier()
    assert contents(shared_path) == old


def test_a_rank_that_is_killed_during_a_save_leaves_the_old_file(mpiexec, tmp_path):
    (tmp_path / "a.npy").write_bytes(b"old")
    program = """
        import os, distgpu as dg
        comm = dg.init("host")
        if comm.rank == 1:
            os.fsync = lambda _: os.kill(os.getpid(), 9)
        dg.zeros(comm, 1000).save("a.npy")
    """
    assert mpiexec(2, "-c", textwrap.dedent(program), cwd=tmp_path, timeout=60).returncode != 0
    left = contents(tmp_path)
    assert left.pop("a.npy") == b"old"
    assert all(name.startswith(".a.npy.") and name.endswith(".tmp") for name in left)


def test_without_a_compiler_on_one_rank_each_operation_fails_on_all_or_on_none(mpiexec, tmp_path):
    program = """
        import os, pathlib, distgpu as dg
        from tests.faults.operations import OPERATIONS
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 1:
            os.environ["CC"] = "no-such-compiler"
        comm = dg.init("host", timeout=60)
        for name, prepare in OPERATIONS.items():
            failed = False
            try:
                prepare(comm, pathlib.Path())()
            except dg.CompileError as error:
                failed = "no-such-compiler" in str(error)
            assert comm.allreduce(int(failed)) in (0, 2), name
            if failed and comm.rank == 0:
                print(name)
    """
    job = mpiexec(2, "-c", textwrap.dedent(program), cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    failed = set(job.stdout.splitlines())
    assert {"cumsum", "Halo", "relocate"} <= failed and not {"allreduce", "alltoall", "load"} & failed

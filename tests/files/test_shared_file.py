"""A file written by all ranks appears whole, or the old one stays."""

import os
import resource
import signal
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import distgpu as dg
from distgpu.files._shared_file import check_writable, shared_file

pytestmark = pytest.mark.once


def on_root(comm, action):
    comm.mpi.barrier()
    if comm.rank == 0:
        action()
    comm.mpi.barrier()


def write_ranks(comm, path):
    with shared_file(comm, path, comm.size) as file:
        file.write(comm.rank, bytes([comm.rank]))


def contents(comm, folder):
    comm.mpi.barrier()
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def old(comm, shared_path):
    path = shared_path / "file"
    on_root(comm, lambda: path.write_bytes(b"the old contents"))
    return path


@pytest.mark.mpi
def test_uneven_and_empty_parts_join_up(comm, old):
    whole = np.arange(2 * sum(range(comm.size)), dtype="f8").reshape(-1, 2)
    start = sum(range(comm.rank))
    with shared_file(comm, old, whole.nbytes) as file:
        file.write(16 * start, np.asfortranarray(whole[start : start + comm.rank]))
        assert old.read_bytes() == b"the old contents"
    assert contents(comm, old.parent) == {"file": whole.tobytes()}


@pytest.mark.mpi
def test_a_failure_on_one_rank_is_raised_on_all_and_harms_nothing(comm, old):
    with pytest.raises(Exception, match="ran dry"), shared_file(comm, old, comm.size) as file:
        file.write(comm.rank, b"x")
        if comm.rank == comm.size - 1:
            raise RuntimeError("ran dry")
    assert contents(comm, old.parent) == {"file": b"the old contents"}


@pytest.mark.mpi
def test_running_out_of_space_harms_nothing(comm, old):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with (
        pytest.raises(OSError, match=r"cannot write .*file: File too large"),
        shared_file(comm, old, 2000) as file,
    ):
        if comm.rank == comm.size - 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            try:
                file.write(0, bytes(2000))
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(comm, old.parent) == {"file": b"the old contents"}


@pytest.mark.mpi
def test_a_link_is_followed_and_permissions_are_kept(comm, old):
    link = old.with_name("link")
    on_root(comm, lambda: (old.chmod(0o640), link.symlink_to(old.name)))
    write_ranks(comm, link)
    assert link.is_symlink()
    assert old.read_bytes() == bytes(range(comm.size))
    assert stat.S_IMODE(old.stat().st_mode) == 0o640


@pytest.mark.mpi
def test_a_new_file_is_like_any_other_and_may_have_a_long_name(comm, old):
    new = old.with_name("n" * 255)
    write_ranks(comm, new)
    assert new.stat().st_mode == old.stat().st_mode


@pytest.mark.mpi
@pytest.mark.parametrize("attempt", [check_writable, write_ranks])
def test_an_impossible_target_is_named(comm, old, attempt):
    folder = old.parent
    on_root(comm, lambda: os.mkfifo(folder / "pipe"))
    for path, kind, cause in [
        (folder, IsADirectoryError, "it is a directory"),
        (f"{folder}/new/", IsADirectoryError, "it is a directory"),
        (folder / "absent/file", FileNotFoundError, "absent does not exist"),
        (old / "file", NotADirectoryError, "Not a directory"),
        (folder / "pipe", OSError, "not a regular file"),
    ]:
        with pytest.raises(kind, match=f"cannot write {path}: .*{cause}") as caught:
            attempt(comm, path)
        assert isinstance(caught.value, dg.Error)
    assert sorted(os.listdir(folder)) == ["file", "pipe"]


@pytest.mark.mpi
def test_checking_changes_nothing(comm, old):
    check_writable(comm, old)
    check_writable(comm, old.with_name("new"))
    assert contents(comm, old.parent) == {"file": b"the old contents"}


@pytest.mark.mpi(min_size=2)
def test_ranks_must_name_the_same_file(comm, shared_path):
    with pytest.raises(dg.MismatchError, match="path"):
        write_ranks(comm, shared_path / str(comm.rank))


PROLOGUE = """
import os, signal, sys, time
import distgpu as dg
from distgpu.files._shared_file import shared_file
comm = dg.init("host")
"""


def run_in(folder, script):
    command = [sys.executable, "-c", PROLOGUE + script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_old_file_and_no_other(tmp_path, number):
    (tmp_path / "file").write_bytes(b"old")
    script = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
with shared_file(comm, "file", 3) as file:
    file.write(0, b"new")
    print(len(os.listdir()), flush=True)
    signal.raise_signal({number:d})
"""
    job = run_in(tmp_path, script)
    assert job.returncode != 0 and job.stdout == "2\n"
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_a_hangup_of_the_launcher_leaves_the_old_file_and_no_other(mpiexec, tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    script = f"""
def ancestors(process):
    while process != {os.getpid()}:
        yield process
        process = int(open(f"/proc/{{process}}/stat").read().rpartition(")")[2].split()[1])

with shared_file(comm, "file", 3) as file:
    # As inside a long write, which Python's handlers must wait for.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    comm.barrier()
    if comm.rank == 0:
        os.kill([*ancestors(os.getpid())][-1], signal.SIGHUP)
    time.sleep(20)
"""
    former = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, the launcher would ignore it.
    try:
        job = mpiexec(2, "-c", PROLOGUE + script, cwd=tmp_path)
    finally:
        signal.signal(signal.SIGHUP, former)
    assert job.returncode != 0 and "Traceback" not in job.stderr
    deadline = time.monotonic() + 10
    while len(os.listdir(tmp_path)) > 1 and time.monotonic() < deadline:
        time.sleep(0.02)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


@pytest.mark.mpi
def test_a_save_needs_no_process_of_its_own_and_leaves_none(comm, old, monkeypatch):
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = children.exists() and children.read_text()
    write_ranks(comm, old)
    assert before == (children.exists() and children.read_text())

    def refuse(*_, **__):
        raise BlockingIOError

    monkeypatch.setattr(subprocess, "Popen", refuse)
    write_ranks(comm, old.with_name("new"))
    assert contents(comm, old.parent) == dict.fromkeys(["file", "new"], bytes(range(comm.size)))


def test_a_protected_file_or_folder_is_refused():
    script = """
with shared_file(comm, "first", 0):
    pass
if os.getuid() == 0:  # Root may write anything, so become an ordinary user for a while.
    os.chmod(".", 0o777)
    os.setresuid(65534, 65534, 0)
for path in ("file", "closed/file"):
    try:
        with shared_file(comm, path, 0):
            pass
    except PermissionError as error:
        print(error)
os.setuid(os.getresuid()[2])
"""
    # Not tmp_path, whose parents only their owner may enter.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "file").touch(0o444)
        Path(folder, "closed").mkdir(0o555)
        assert run_in(folder, script).stdout.splitlines() == [
            "cannot write file: the file is read-only",
            "cannot write closed/file: Permission denied",
        ]

"""`distgpu warm` fills the kernel cache, so that a later job compiles nothing."""

import json

import pytest

from tests.cli.running import call, distgpu, figures


@pytest.mark.once
def test_a_later_job_finds_its_kernels(mpiexec, tmp_path):
    env = {"DISTGPU_CACHE_DIR": tmp_path}
    job = distgpu(mpiexec, None, "warm", "reductions", "--dtype", "int16", "--json", env=env)
    entries = set(tmp_path.iterdir())
    assert json.loads(job.stdout)["compiled"] == len(entries) > 0
    script = "import distgpu as dg; c = dg.init(); print(int(dg.sum(dg.from_local(c, c.ones(9, 'int16')))))"
    assert mpiexec(None, "-c", script, env=env).stdout == "9\n"
    assert set(tmp_path.iterdir()) == entries


@pytest.mark.mpi
def test_every_group_runs(comm, capsys):
    result = figures(comm, capsys, "warm")
    assert (result["backend"], len(result["groups"])) == (comm.backend, 7)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("arguments", "words"),
    [("sums", "no group 'sums'"), ("--dtype float33", "is not a dtype"), ("--dtype U3", "a kind of number")],
)
def test_mistakes(comm, capsys, arguments, words):
    status, _, error = call(comm, capsys, "warm", *arguments.split())
    assert status == 2 and words in error


@pytest.mark.mpi
def test_a_cache_that_cannot_be_written_is_an_error(comm, capsys, monkeypatch):
    monkeypatch.setenv("DISTGPU_CACHE_DIR", f"{__file__}/below")
    status, _, error = call(comm, capsys, "warm")
    assert status == 2 and "cannot write the kernel cache" in error

"""A user's mistake is one line on standard error and status 2, and harms no file."""

import argparse

import numpy as np
import pytest

from distgpu.cli._arguments import whole
from tests.cli.running import call, distgpu
from tests.gaussians.ply_samples import ply_bytes, put, scene_columns

pytestmark = pytest.mark.once

COLUMNS = scene_columns(20)
FILES = {
    "in.ply": ply_bytes(COLUMNS),
    "cloud.ply": ply_bytes({name: COLUMNS[name] for name in "xyz"}),
    "cut.ply": ply_bytes(COLUMNS)[:-9],
    "dead.ply": ply_bytes(COLUMNS | {"opacity": np.full(20, -9, "f4")}),
    "none.ply": ply_bytes(scene_columns(0)),
    "out.ply": b"an earlier result",
}
MISTAKES = {
    "relocate cloud.ply out.ply": "point cloud",
    "relocate cut.ply out.ply": "truncated",
    "relocate absent.ply out.ply": "cannot read absent.ply",
    "relocate dead.ply out.ply --picture a.png": "no Gaussian is alive",
    "relocate in.ply absent/out.ply": "does not exist",
    "relocate in.ply .": "is a directory",
    "relocate in.ply out.ksplat": "not .ksplat",
    "relocate in.ply out.ply --picture out.ply": "would overwrite the scene",
    "relocate in.ply out.ply --picture a.jpg": "should end in .png",
    "relocate in.ply out.ply --picture absent/a.png": "does not exist",
    "relocate in.ply out.ply --seed -1": "--seed: must be a whole number",
    "relocate in.ply out.ply --noise nan": "--noise: must be a number",
    "relocate in.ply out.ply --min-opacity 0,05": "use a point",
    "relocate in.ply out.ply --grow-to 1e15": "rows need",
    "relocate none.ply out.ply --grow-to 5": "no rows",
    "relocate in.ply out.ply --backend tpu": "must be one of",
    "relocate in.ply": "required: OUT",
    "reloacte": "invalid choice",
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.mpi
@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_is_named_once(comm, capsys, monkeypatch, shared_path, command):
    for name, content in FILES.items():
        put(comm, shared_path / name, content)
    monkeypatch.chdir(shared_path)
    status, out, err = call(comm, capsys, *command.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("distgpu: ") and MISTAKES[command] in err
    assert contents(shared_path) == FILES


def test_a_job_ends_with_that_line_and_status(mpiexec, tmp_path):
    (tmp_path / "cut.ply").write_bytes(FILES["cut.ply"])
    job = distgpu(mpiexec, 3, "relocate", tmp_path / "cut.ply", tmp_path / "out.ply")
    assert (job.returncode, job.stdout, job.stderr.count("distgpu: ")) == (2, "", 1)
    assert "Traceback" not in job.stderr and list(contents(tmp_path)) == ["cut.ply"]


def test_help_is_printed_once(mpiexec):
    job = distgpu(mpiexec, 2, "relocate", "--help")
    assert (job.returncode, job.stdout.count("usage:")) == (0, 1)


def test_counts_are_read_exactly_or_not_at_all():
    parse = whole(0, 2**64, "")
    texts = ["007", " 1_000 ", "1e6", "1.5M", "200k", "2.0", str(2**64 - 1)]
    assert list(map(parse, texts)) == [7, 1000, 10**6, 1_500_000, 200_000, 2, 2**64 - 1]
    for text in [
        "",
        "M",
        "1.5",
        "200.000",
        "200,000",
        "1 000",
        "nan",
        "inf",
        "1e999999999",
        "0x10",
        str(2**64),
    ]:
        with pytest.raises(argparse.ArgumentTypeError):
            parse(text)

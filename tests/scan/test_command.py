"""`distgpu scan`."""

import io
import os

import numpy as np
import pytest

from distgpu.cli import _scan
from tests.cli.running import call, figures

pytestmark = pytest.mark.mpi

COUNTS = np.random.default_rng(0).integers(-9, 9, (3, 50, 4))


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def put(comm, path, data):
    if comm.rank == 0:
        path.write_bytes(data)
    comm.barrier()
    return path


@pytest.mark.parametrize(
    ("x", "flags", "expected"),
    [
        (COUNTS, "", COUNTS.cumsum()),
        (COUNTS.reshape(50, 12), "", COUNTS.cumsum()),
        (np.asfortranarray(COUNTS).astype(">i8"), "--axis 1", COUNTS.cumsum(1)),
        (COUNTS, "--axis -2 --exclusive --reverse", COUNTS.sum(1, keepdims=True) - COUNTS.cumsum(1)),
        (COUNTS, "--axis 0 --op max", np.maximum.accumulate(COUNTS)),
        (COUNTS[0, :2, 0].astype("i1"), "--dtype float32", COUNTS[0, :2, 0].cumsum(dtype="f4")),
        (COUNTS[:, :0], "--axis 1", COUNTS[:, :0]),
    ],
)
def test_the_file_holds_the_scan(comm, capsys, monkeypatch, shared_path, x, flags, expected):
    monkeypatch.setattr(_scan, "_STEP_BYTES", 200)
    path = put(comm, shared_path / "a.npy", npy(x))
    told = figures(comm, capsys, "scan", path, path, *flags.split())
    np.testing.assert_array_equal(np.load(path), expected, strict=True)
    assert (told["shape"], told["dtype"], told["ranks"]) == ([*expected.shape], expected.dtype, comm.size)
    assert list(told["seconds"]) == ["load", "scan", "save"]


def test_a_long_run_tells_its_progress(comm, capsys, monkeypatch, shared_path):
    monkeypatch.setattr(_scan, "_STEP_BYTES", 80)
    monkeypatch.setattr(_scan, "_QUIET_SECONDS", 0)
    monkeypatch.chdir(shared_path)
    put(comm, shared_path / "a.npy", npy(np.arange(20 * comm.size)))
    status, out, err = call(comm, capsys, "scan", "a.npy", "b.npy", "--reverse")
    reading, writing = ([f"{doing}: {n}%" for n in (50, 100)] for doing in ("reading a.npy", "writing b.npy"))
    assert (status, err.splitlines()) == (0, [*reading, "scanning", *writing])
    assert out.startswith(f"Wrote b.npy: the reverse cumsum of a.npy, {20 * comm.size} int64.")


@pytest.mark.parametrize(
    ("data", "arguments", "words"),
    [
        (npy(COUNTS), "a.npy b.npy --axis 3", "axis 3 is out of range"),
        (npy(COUNTS), "a.npy b.npy --op mean", "invalid choice"),
        (npy(COUNTS), "a.npy b.npy --dtype decimal", "decimal"),
        (npy(COUNTS), "a.npy b.npy --op logaddexp --dtype int8", "float or complex"),
        (npy(COUNTS), "absent.npy b.npy", "cannot read absent.npy"),
        (npy(COUNTS), "a.npy absent/b.npy", "does not exist"),
        (npy(COUNTS)[:-1], "a.npy b.npy", "truncated"),
        (npy(np.array([{}, 1])), "a.npy b.npy", "objects"),
        (npy(np.array(["a"])), "a.npy b.npy", "<U1"),
        (npy(np.array(1.0)), "a.npy b.npy", "no axis"),
        (b"1, 2, 3", "a.npy b.npy", "not a .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_one_line_and_harms_no_file(
    comm, capsys, monkeypatch, shared_path, data, arguments, words
):
    monkeypatch.chdir(shared_path)
    put(comm, shared_path / "a.npy", data)
    put(comm, shared_path / "b.npy", b"earlier")
    status, out, err = call(comm, capsys, "scan", *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and words in err
    assert {path.name: path.read_bytes() for path in shared_path.iterdir()} == {
        "a.npy": data,
        "b.npy": b"earlier",
    }


def test_a_file_beyond_the_machines_memory_is_refused(comm, capsys, monkeypatch, shared_path):
    path = put(comm, shared_path / "a.npy", npy(COUNTS))
    sysconf = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: 0 if name == "SC_PHYS_PAGES" else sysconf(name))
    status, _, err = call(comm, capsys, "scan", path, path, "--backend", "host")
    assert status == 2 and "run on more machines" in err


@pytest.mark.once
def test_the_bench_suite_has_a_row_for_each_shape(comm, capsys):
    rows = figures(comm, capsys, "bench", "scan", "--quick")["suites"]["scan"]
    assert len({row["case"] for row in rows}) == len(rows) == (7 if comm.size == 1 else 2)
    assert all(min([row["seconds"], *row["peers"].values()]) > 0 for row in rows)

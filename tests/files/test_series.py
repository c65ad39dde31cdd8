"""`dg.Series`: its files and index, after restarts and failures."""

import os
from xml.etree import ElementTree

import numpy as np
import pytest

import distgpu as dg
from tests.files.array_files import contents, on_first, refused

pytestmark = [pytest.mark.mpi, pytest.mark.once]


@pytest.fixture(autouse=True)
def h5py(need):
    return need("h5py")


def write(comm, series, *times):
    for time in times:
        series.write(time, {"u": dg.distribute(comm, np.full(3, float(time)))}, {"time": float(time)})


def listed(comm, h5py, index):
    """The index's times, once each file has been found to hold its time."""
    comm.barrier()
    times = []
    for step in ElementTree.parse(index).findall("Domain/Grid/Grid"):
        times.append(float(step.find("Time").get("Value")))
        name, dataset = step.find("Attribute/DataItem").text.split(":")
        with h5py.File(index.parent / name) as file:
            assert file[dataset][...].tolist() == [times[-1]] * 3
    comm.barrier()
    return times


def test_a_series_goes_on_after_a_restart(comm, shared_path, h5py):
    stem, index = shared_path / "new" / "run", shared_path / "new" / "run.xdmf"
    series = dg.Series(comm, stem)
    assert (series.times, series.paths, series.index) == ([], [], str(index))
    write(comm, series, 0, np.float32(0.5), comm.asarray(np.array(1.0)), 1)
    series = dg.Series(comm, stem)
    assert series.times == [0, 0.5, 1] and dg.load_meta(comm, series.paths[-1]) == {"time": 1}
    write(comm, series, 1.1 + 0.1)
    assert listed(comm, h5py, index) == [0, 0.5, 1, 1.1 + 0.1]
    series = dg.Series(comm, stem)
    write(comm, series, 0.25, 0.75)
    assert listed(comm, h5py, index) == series.times == [0, 0.25, 0.75]
    assert series.paths == [f"{stem}_00000{number}.h5" for number in range(3)]
    assert dg.load(comm, series.paths[-1]).gather(None).tolist() == [0.75] * 3


@pytest.mark.parametrize(
    ("time", "renames", "left"),
    [(3, 0, [1, 2]), (3, 1, [1, 2]), (1.5, 0, [1, 2]), (1.5, 1, [1]), (1.5, 2, [1])],
)
def test_the_index_is_true_wherever_a_write_stops(comm, shared_path, monkeypatch, h5py, time, renames, left):
    write(comm, dg.Series(comm, shared_path / "run"), 1, 2)
    series, allowed = dg.Series(comm, shared_path / "run"), [os.replace] * renames

    def replace(*names):
        if not allowed:
            raise OSError(5, "Input/output error")
        allowed.pop()(*names)

    with monkeypatch.context() as patch, refused(OSError, "Input/output error"):
        patch.setattr(os, "replace", replace)
        write(comm, series, time)
    assert listed(comm, h5py, shared_path / "run.xdmf") == series.times == left
    write(comm, dg.Series(comm, shared_path / "run"), time)
    assert listed(comm, h5py, shared_path / "run.xdmf") == [*left[: int(time)], time]


def test_an_index_with_other_line_ends_and_indents_gives_the_same_steps(comm, shared_path, h5py):
    write(comm, dg.Series(comm, shared_path / "run"), 1, 2)
    if comm.rank == 0:
        index = shared_path / "run.xdmf"
        index.write_bytes(b"\r\n" + index.read_bytes().replace(b"\n", b"\r\n\r\n  "))
    write(comm, dg.Series(comm, shared_path / "run"), 3)
    assert dg.Series(comm, shared_path / "run").times == [1, 2, 3]


def test_a_mistake_is_refused_on_every_rank_and_changes_nothing(comm, shared_path):
    series, fields = dg.Series(comm, shared_path / "run"), {"u": dg.zeros(comm, 3)}
    write(comm, series, 1, 2)
    before = contents(comm, shared_path)
    for time, kind, message in [
        (1.5, ValueError, "before the last step's, 2.0"),
        (np.nan, ValueError, "finite"),
        ("3", TypeError, "must be a number"),
        (np.complex64(3), TypeError, "must be a number"),
        *[(3 + comm.rank, dg.MismatchError, "time")] * (comm.size > 1),
    ]:
        with refused(kind, message):
            series.write(time, fields)
    with refused(TypeError, "a dict of DistArrays"):
        dg.Series(comm, shared_path / "run").write(0, {})
    for name in ("", "a:b", "a\nb"):
        with refused(ValueError, "must end in the files' name"):
            dg.Series(comm, f"{shared_path}/{name}")
    with refused(OSError, "cannot write"):
        dg.Series(comm, shared_path / "run.xdmf" / "run")
    assert contents(comm, shared_path) == before

    good = before["run.xdmf"]
    for data, message in [
        (good[:-9], "truncated or damaged"),
        (good.replace(b'"2.0" />', b'"two" />'), "truncated or damaged"),
        (good.replace(b'"2.0" />', b'"0.5" />'), "do not ascend"),
        (good.replace(b'Value="1"', b'Value="2"'), "version 2"),
        (good.replace(b"<Xdmf", b"<!DOCTYPE Xdmf []><Xdmf"), "not the index"),
    ]:
        on_first(comm, lambda data=data: (shared_path / "run.xdmf").write_bytes(data))
        with refused(dg.FormatError, message):
            dg.Series(comm, shared_path / "run")
        assert contents(comm, shared_path) == before | {"run.xdmf": data}

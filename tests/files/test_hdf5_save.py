"""`dg.save`, against h5py, and loading what it wrote."""

import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import distgpu as dg
from distgpu.array import _npy_write, _runs
from tests.array.samples import DTYPES, assert_identical, random_layout, random_shape, values
from tests.files.array_files import contents, on_first, refused, spread, written

pytestmark = pytest.mark.mpi

STORED = Path(__file__).with_name("version-1")
META = {"step": 7, "shape": (3, 4), 5: [None, float("inf"), b"\0"], "note": '</a> & "é"\0', "$tuple": True}


@pytest.fixture(autouse=True)
def h5py(need):
    return need("h5py")


@pytest.mark.parametrize("seed", range(11))
def test_saved_fields_load_in_h5py_and_with_other_layouts(comm, shared_path, monkeypatch, h5py, seed):
    monkeypatch.setattr(_runs, "PIECE_BYTES", [1 << 20, 100, 24][seed % 3])
    monkeypatch.setattr(_npy_write, "_MANY_RUNS", [1 << 14, 0][seed % 2])
    rng, path = np.random.default_rng(seed), shared_path / "a.h5"
    arrays = {
        name: values(
            rng, random_shape(rng, shortest=int(seed % 5 > 0)), DTYPES[(seed + number) % len(DTYPES)]
        )
        for number, name in enumerate(["x", "u"])
    }
    dg.save(path, spread(comm, arrays, seed), spacing=[None, 0.5][seed % 2])
    for name, x in arrays.items():
        with h5py.File(path) as file:
            assert_identical(file[name][...].view(x.dtype), x)
        layout = random_layout(rng, x.shape, comm.size)
        a = dg.load(comm, path, name=name, **layout)
        assert_identical(a.padded, np.pad(x[a.slices], layout["halo"]))


@pytest.mark.once
def test_the_bytes_do_not_depend_on_the_ranks_or_their_order_of_fields(comm, shared_path, tmp_path):
    arrays = {"u": np.arange(35.0).reshape(5, 7), "p": np.arange(30, dtype="i2").reshape(5, 6)}
    fields = spread(comm, arrays)
    fields = dict(reversed(fields.items())) if comm.rank else fields
    dg.save(shared_path / "a.h5", fields, None if comm.rank % 2 else META, spacing=0.1)
    with comm.split(comm.rank) as alone:
        dg.save(tmp_path / "a.h5", spread(alone, arrays, 1), META, spacing=0.1)
    assert (shared_path / "a.h5").read_bytes() == (tmp_path / "a.h5").read_bytes()


@pytest.mark.once
@pytest.mark.parametrize(
    "dtype", ["float8_e4m3fn", "V3", "U2", "M8[s]", [("a", "bfloat16"), ("é", "u2", (2,))]]
)
def test_a_dtype_that_hdf5_lacks_comes_back(comm, shared_path, dtype):
    x = np.zeros(7, dtype)
    x.view("u1")[:: x.itemsize] = np.arange(7)
    with dg.init("host") as host:
        dg.save(shared_path / "a.h5", {"a": dg.distribute(host, x)})
        assert_identical(dg.load(host, shared_path / "a.h5").gather(None), x)


@pytest.mark.once
def test_meta_comes_back_with_its_types(comm, shared_path):
    table, path = np.arange(50_000.0), shared_path / "a.h5"
    dg.save(path, {"u": dg.zeros(comm, 3)}, [META, table, np.float32(0.1)])
    plain, array, number = dg.load_meta(comm, path)
    assert plain == META and type(number) is np.float32 and number == np.float32(0.1)
    assert_identical(array, table)
    dg.save(path, {"u": dg.zeros(comm, 3)})
    assert dg.load_meta(comm, path) is None


@pytest.mark.parametrize("kind", ["npy", "h5"])
def test_out_gets_the_cells_and_keeps_its_ghosts(comm, shared_path, kind):
    x, path = np.arange(12, dtype="f4").reshape(2, 6), shared_path / f"a.{kind}"
    a = dg.distribute(comm, x)
    a.save(path) if kind == "npy" else dg.save(path, {"a": a})
    shape = (len(range(2)[a.slices[0]]) + 2, 8)
    out = dg.from_padded(comm, comm.asarray(np.full(shape, 9, "f4")), grid=(comm.size, 1), halo=1)
    assert dg.load(comm, path, out=out) is out
    assert_identical(out.padded, np.pad(x[a.slices], 1, constant_values=9))


@pytest.mark.once
def test_an_out_that_does_not_fit_is_refused(comm, shared_path):
    path, fixed = shared_path / "a.h5", np.zeros(2)
    dg.save(path, {"a": dg.from_local(comm, np.ones(2))})
    fixed.flags.writeable, n = False, 2 * comm.size
    with comm.split(0) as other:
        for out, layout, kind, message in [
            (
                dg.zeros(comm, n + 1),
                {},
                ValueError,
                rf"shape \({n + 1},\), and the array in the file \({n},\)",
            ),
            (dg.zeros(comm, n, "f4"), {}, TypeError, "dtype float32, and the array in the file float64"),
            (dg.zeros(comm, n), {"halo": 1}, ValueError, "leave out halo"),
            (dg.zeros(other, n), {}, ValueError, "another communicator"),
            (dg.from_local(comm, fixed), {}, ValueError, "read-only"),
            (np.zeros(n), {}, TypeError, "must be a DistArray"),
        ]:
            with refused(kind, message):
                dg.load(comm, path, out=out, **layout)
            assert not dg.to_numpy(getattr(out, "local", out)).any()


@pytest.mark.once
def test_a_mistake_is_refused_on_every_rank_and_leaves_the_old_file(comm, shared_path):
    path, u, endless = shared_path / "a.h5", dg.zeros(comm, (4, 3)), []
    endless.append(endless)
    dg.save(path, {"u": u})
    before = contents(comm, shared_path)
    names = ["", "a/b", "a\nb", "a\0b", "\ud800", "é" * 128]
    for fields, options, kind, message in [
        (u, {}, TypeError, "a dict of DistArrays"),
        ({}, {}, TypeError, "a dict of DistArrays"),
        ({"u": u, "v": u.local}, {}, TypeError, "'v' is a .*, not a DistArray"),
        ({1: u}, {}, TypeError, "is a string"),
        *[({name: u}, {}, ValueError, "printable text") for name in names],
        *[({name: u}, {}, ValueError, "needs the name") for name in (".", "VTKHDF", "distgpu")],
        (dict.fromkeys(map(str, range(1001)), u), {}, ValueError, "takes 1,000 fields"),
        ({"u": dg.from_local(comm, np.zeros(2, []))}, {}, TypeError, "would not come back"),
        ({"u": u}, {"meta": {"a": [object()]}}, TypeError, r"save: meta\['a'\]\[0\] is a object"),
        ({"u": u}, {"meta": endless}, ValueError, "contains itself"),
        ({"u": u}, {"spacing": (1, 2, 3)}, ValueError, "3 entries"),
        ({"u": u}, {"spacing": (1, 0)}, ValueError, "positive"),
        ({"u": u}, {"spacing": "1"}, TypeError, "is a number"),
        ({"u": u}, {"origin": np.nan}, ValueError, "finite"),
        ({"u": u}, {"origin": {"v": 1}}, ValueError, "no entry for the field 'u'"),
    ]:
        with refused(kind, message):
            dg.save(path, fields, **options)
    with refused(FileNotFoundError, "does not exist"):
        dg.save(shared_path / "no" / "a.h5", {"u": u})
    if comm.size > 1:
        for name, options in [
            (f"u{comm.rank}", {}),
            ("u", {"meta": comm.rank}),
            ("u", {"origin": comm.rank}),
        ]:
            with refused(ValueError, "ranks disagree"):
                dg.save(path, {name: u}, **options)
    assert contents(comm, shared_path) == before


@pytest.mark.once
def test_a_full_disk_on_one_rank_leaves_the_old_file(comm, shared_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    path, u = shared_path / "a.h5", dg.zeros(comm, (40, 5))
    on_first(comm, lambda: path.write_bytes(b"old"))
    if comm.rank == comm.size - 1:
        monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(dg.Error, match="No space left"):
        dg.save(path, {"u": u, "v": u})
    assert contents(comm, shared_path) == {"a.h5": b"old"}


@pytest.mark.once
def test_without_h5py_on_one_rank_all_get_the_pip_line(comm, shared_path, monkeypatch):
    path, u = shared_path / "a.h5", dg.zeros(comm, 5)
    dg.save(path, {"u": u})
    if comm.rank == comm.size - 1:
        monkeypatch.setitem(sys.modules, "h5py", None)
    for call in (dg.load, dg.load_meta, dg.Series, lambda _, path: dg.save(path, {"u": u})):
        with pytest.raises(dg.Error, match=r"pip install 'distgpu\[hdf5\]'"):
            call(comm, path)
    u.save(shared_path / "a.npy")
    assert dg.load(comm, shared_path / "a.npy").shape == (5,)


@pytest.mark.once
def test_memory_beside_the_block_is_a_few_pieces(comm, shared_path, monkeypatch):
    monkeypatch.setattr(_runs, "PIECE_BYTES", 1 << 18)
    a = dg.zeros(comm, 1 << 20, "f4", halo=1)
    tracemalloc.start()
    try:
        dg.save(shared_path / "a.h5", {"a": a}, spacing=0.5)
        b = dg.load(comm, shared_path / "a.h5")
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert b.shape == a.shape and peak - held < 6 * _runs.PIECE_BYTES


def write_sample(comm, folder):
    arrays = {
        "p": np.arange(6.0).reshape(2, 3),
        "u": np.arange(8, dtype="f4").reshape(2, 4),
        "wet": np.eye(2, 3, dtype=bool),
        "line": np.arange(3).astype("bfloat16"),
    }
    dg.Series(comm, folder / "run", spacing=(0.5, 0.25), origin=(1, 2)).write(0.1, spread(comm, arrays), META)
    return arrays


def tree(h5py, node):
    """All that h5py sees, but for references, which are addresses."""
    found = {f"@{key}": repr(node.attrs[key]) for key in node.attrs if not key.endswith("_LIST")}
    if isinstance(node, h5py.Group):
        return found | {key: tree(h5py, node[key]) for key in node}
    scales = [scale.name for axis in node.dims for scale in axis.values()]
    return found | {"cells": (node.shape, node.dtype, node[()].tobytes(), scales)}


@pytest.mark.once
def test_version_1_is_still_read_and_still_what_is_written(comm, shared_path, h5py):
    stored, new = STORED / "run_000000.h5", shared_path / "run_000000.h5"
    for name, x in write_sample(comm, shared_path).items():
        assert_identical(dg.load(comm, stored, name=name).gather(None), x)
    assert dg.load_meta(comm, stored) == META
    assert (shared_path / "run.xdmf").read_bytes() == (STORED / "run.xdmf").read_bytes()
    with h5py.File(stored) as old, h5py.File(new) as file:
        assert tree(h5py, file) == tree(h5py, old)
    written(comm, h5py, new, lambda file: file.attrs.modify("distgpu_format", 2), "r+")
    for call in (dg.load, dg.load_meta):
        with refused(dg.FormatError, "version 2, and this distgpu reads 1"):
            call(comm, new)

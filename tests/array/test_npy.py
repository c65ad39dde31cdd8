"""save and load against numpy.save and numpy.load."""

import io
import os
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import distgpu as dg
from distgpu.array import _npy_write, _runs
from tests.array.samples import DTYPES, assert_identical, random_layout, random_shape, values

pytestmark = pytest.mark.mpi


def npy_bytes(x, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, x, **options)
    return file.getvalue()


def put(comm, path, contents):
    comm.barrier()
    if comm.rank == 0:
        path.write_bytes(contents)
    comm.barrier()
    return path


@pytest.mark.parametrize("seed", range(22))
def test_a_saved_array_loads_in_numpy_and_with_another_layout(comm, shared_path, monkeypatch, seed):
    monkeypatch.setattr(_runs, "PIECE_BYTES", [1 << 20, 100, 24][seed % 3])
    monkeypatch.setattr(_npy_write, "_MANY_RUNS", [1 << 14, 0][seed % 2])
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, 1 + seed % 3, shortest=int(seed % 5 > 0))
    x = values(rng, shape, DTYPES[seed % len(DTYPES)])
    dg.distribute(comm, x, **random_layout(rng, shape, comm.size)).save(shared_path / "a.npy")
    stored = np.load(shared_path / "a.npy")
    assert_identical(stored.view(x.dtype) if x.dtype == ml_dtypes.bfloat16 else stored, x)
    layout = random_layout(rng, shape, comm.size)
    a = dg.load(comm, shared_path / "a.npy", **layout)
    assert_identical(a.padded, np.pad(x[a.slices], layout["halo"]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">i2", ">c16"])
@pytest.mark.parametrize("shape", [(5, 7, 3), (9, 1100), (1100, 9)])
def test_any_memory_and_byte_order_loads(comm, shared_path, monkeypatch, order, dtype, shape):
    monkeypatch.setattr(_runs, "PIECE_BYTES", 3000)
    rng = np.random.default_rng(len(dtype))
    x = np.asarray(values(rng, shape, dtype), order=order)
    path = put(comm, shared_path / "a.npy", npy_bytes(x))
    for axis in range(len(shape)):
        a = dg.load(comm, path, grid=np.where(np.arange(len(shape)) == axis, comm.size, 1), halo=axis)
        assert_identical(a.local, x[a.slices].astype(dtype[1:]))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_the_format_loads(comm, shared_path, version):
    x = np.arange(9.0)
    assert_identical(
        dg.load(comm, put(comm, shared_path / "a.npy", npy_bytes(x, version=version))).gather(None), x
    )


def test_records_are_saved_with_their_names(comm, shared_path):
    x = np.array([(1, 2.5), (3, 4.5)], [("größe", "u1"), ("θ", "f8")])
    dg.from_local(comm, x).save(shared_path / "a.npy")
    assert_identical(np.load(shared_path / "a.npy"), np.tile(x, comm.size))


@pytest.mark.parametrize("shape", [(1 << 20, 4), (512, 8192)])
def test_memory_beside_the_block_is_a_few_pieces(comm, shared_path, monkeypatch, shape):
    monkeypatch.setattr(_runs, "PIECE_BYTES", 1 << 19)
    a = dg.zeros(comm, shape, "f4", grid=(1, comm.size), halo=(0, 1))
    tracemalloc.start()
    try:
        a.save(shared_path / "a.npy")
        b = dg.load(comm, shared_path / "a.npy", like=a, halo=(0, 1))
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert b.shape == shape
    assert peak - held < 6 * _runs.PIECE_BYTES


GOOD = npy_bytes(np.zeros((4, 6), "f4"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (GOOD[:-1], r"truncated: \(4, 6\) of float32 needs 96 bytes, found 95"),
        (GOOD[:40], "ends inside its header"),
        (GOOD[:7], "ends inside its header"),
        (b"", "not a .npy file"),
        (b"PK\3\4 and so on", "zip archive"),
        (GOOD[:6] + b"\7" + GOOD[7:], "version 7.0"),
        (GOOD.replace(b"(4, 6)", b"(4,-6)"), "damaged"),
        (GOOD.replace(b"'<f4'", b"'<z4'"), "damaged"),
        (GOOD.replace(b"{", b"["), "damaged"),
        (npy_bytes(np.array([None, 1])), "Python objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_on_every_rank(comm, shared_path, contents, message):
    path = put(comm, shared_path / "a.npy", contents)
    with pytest.raises(dg.FormatError, match=message):
        dg.load(comm, path)
    assert path.read_bytes() == contents


def test_a_bad_path_is_refused_on_every_rank(comm, shared_path):
    if comm.rank == 0:
        os.mkfifo(shared_path / "pipe")
    path = put(comm, shared_path / "number.npy", npy_bytes(np.array(1.0)))
    for call, kind, message in [
        (lambda: dg.load(comm, shared_path / "none.npy"), FileNotFoundError, "cannot read"),
        (lambda: dg.load(comm, shared_path), IsADirectoryError, "cannot read"),
        (lambda: dg.load(comm, shared_path / "pipe"), dg.FormatError, "not a regular file"),
        (lambda: dg.load(comm, path), ValueError, "at least one axis"),
        (lambda: dg.load(comm, None), TypeError, "path"),
        (
            lambda: dg.zeros(comm, 3, "f4").save(shared_path / "no" / "a.npy"),
            FileNotFoundError,
            "cannot write",
        ),
    ]:
        with pytest.raises(kind, match=message) as caught:
            call()
        assert isinstance(caught.value, dg.Error)


def test_a_full_disk_on_one_rank_leaves_the_old_file(comm, shared_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    path = put(comm, shared_path / "a.npy", GOOD)
    monkeypatch.setattr(_runs, "PIECE_BYTES", 64)
    monkeypatch.setattr(_npy_write, "_MANY_RUNS", 0)
    if comm.rank == 0:
        monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(dg.Error, match="No space left"):
        dg.zeros(comm, (40, 5), "f4", grid=(1, comm.size)).save(path)
    comm.barrier()
    assert (os.listdir(shared_path), path.read_bytes()) == (["a.npy"], GOOD)


MIXED = [("a", "bfloat16"), ("raw", "V1"), ("b", "float8_e5m2", (2,)), ("c", [("d", "int4"), ("e", "f4")])]
PADDED = np.dtype("u1,f8", align=True)


@pytest.mark.once
@pytest.mark.parametrize(
    "dtype",
    ["float8_e4m3fn", "float8_e5m2", "uint4", "V1", "V2", "U2", "M8[s]", MIXED, MIXED[:2], PADDED],
    ids=str,
)
def test_an_unusual_dtype_comes_back_and_numpy_reads_its_bytes(comm, shared_path, dtype):
    x = np.zeros(7, dtype)
    x.view("u1")[:: x.itemsize] = np.arange(7)
    with dg.init("host") as host:
        dg.distribute(host, x).save(shared_path / "a.npy")
        a = dg.load(host, shared_path / "a.npy")
    mine = a.local.view("u1")[:: x.itemsize]
    assert a.dtype == x.dtype and mine.tolist() == list(range(7))[a.slices[0]]
    assert np.load(shared_path / "a.npy").view("u1")[:: x.itemsize].tolist() == list(range(7))


@pytest.mark.once
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", [("a", "bfloat16"), ("raw", "V2")]], ids=str)
def test_what_numpy_writes_for_only_one_type_loads_as_that(comm, shared_path, dtype):
    path = put(comm, shared_path / "a.npy", npy_bytes(np.zeros(3, dtype)))
    with dg.init("host") as host:
        assert dg.load(host, path).dtype == np.dtype(dtype)


@pytest.mark.once
@pytest.mark.parametrize(
    "dtype",
    [
        {"names": ["b", "a"], "formats": ["f4", "f4"], "offsets": [4, 0]},
        {"names": ["a", "b"], "formats": ["f4", "u2"], "offsets": [0, 0]},
        {"names": [""], "formats": ["V2"]},
        [("n" * 200_000, "u1")],
        [],
    ],
    ids=["out of order", "overlapping", "no name", "huge header", "no bytes"],
)
def test_a_dtype_that_would_not_come_back_is_refused(comm, shared_path, dtype):
    path = put(comm, shared_path / "a.npy", GOOD)
    a = dg.from_local(comm, np.zeros(2, dtype))
    with pytest.raises(TypeError, match="would not come back") as caught:
        a.save(path)
    assert isinstance(caught.value, dg.Error)
    assert (os.listdir(shared_path), path.read_bytes()) == (["a.npy"], GOOD)

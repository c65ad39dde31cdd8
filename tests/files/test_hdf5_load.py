"""`dg.load` and `distgpu scan` on other programs' HDF5 and netCDF-4 files, and on damaged ones."""

import numpy as np
import pytest

import distgpu as dg
from distgpu.array import _runs
from tests.array.samples import assert_identical, random_layout, random_shape, values
from tests.cli.running import call, figures
from tests.files.array_files import contents, on_first, refused, written

pytestmark = pytest.mark.mpi

X = np.arange(60.0).reshape(6, 10)


@pytest.fixture(autouse=True)
def h5py(need):
    return need("h5py")


@pytest.mark.parametrize("seed", range(12))
def test_any_storage_loads_under_any_file_name(comm, shared_path, monkeypatch, h5py, seed):
    monkeypatch.setattr(_runs, "PIECE_BYTES", [1 << 20, 100][seed % 2])
    rng = np.random.default_rng(seed)
    x = values(rng, random_shape(rng), ["<f4", ">i2", ">c16", "?", ">f8"][seed % 5])
    chunks = tuple(rng.integers(1, np.add(x.shape, 1)).tolist())
    storage = [{}, {"chunks": chunks}, {"chunks": chunks, "compression": "gzip", "shuffle": True}][seed % 3]
    path, options = shared_path / "a.npy", {"userblock_size": 1024} if seed > 5 else {}
    written(comm, h5py, path, lambda file: file.create_dataset("a/b", data=x, **storage), **options)
    layout = random_layout(rng, x.shape, comm.size)
    a = dg.load(comm, path, name=[None, "a/b", "/a/b", "a//./b"][seed % 4], **layout)
    assert_identical(a.padded, np.pad(x[a.slices], layout["halo"]).astype(x.dtype.newbyteorder("=")))


@pytest.mark.once
def test_unusual_datasets_load_as_in_h5py(comm, shared_path, h5py):
    def fill(file):
        file.create_dataset("unwritten", (5,), "i4", fillvalue=7)
        file.create_dataset("sparse", (9,), "f4", chunks=(2,), fillvalue=3)[4] = 1
        file.create_dataset("empty", (0, 3), "f4", maxshape=(None, 3))
        file.create_dataset("enum", data=[0, 4, 4], dtype=h5py.enum_dtype({"a": 0, "b": 4}, "u1"))
        file["records"] = np.array([(1, 2.5), (3, 4.5)], "u1,f8")
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12)
        narrow.set_offset(3)
        h5py.h5d.create(file.id, b"12 bits", narrow, h5py.h5s.create_simple((3,)))
        file["12 bits"][:] = [1, -2, 3]
        file["group/far"] = h5py.SoftLink("/enum")
        file["group/near"] = h5py.SoftLink("far")

    path = written(comm, h5py, shared_path / "a.h5", fill, userblock_size=512)
    with dg.init("host") as host, h5py.File(path) as file:
        for name in ("unwritten", "sparse", "empty", "enum", "records", "12 bits", "group/near"):
            assert_identical(dg.load(host, path, name=name).gather(None), file[name][...])


@pytest.mark.once
def test_each_rank_reads_its_own_chunks_once(comm, shared_path, monkeypatch, h5py):
    monkeypatch.setattr(_runs, "PIECE_BYTES", 100)
    path = written(comm, h5py, shared_path / "a.h5", lambda f: f.create_dataset("a", data=X, chunks=(6, 2)))
    read, asked = h5py.Dataset.__getitem__, []
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *both: asked.append(both[1]) or read(*both))
    a = dg.load(comm, path)
    assert asked == [(a.slices[0], slice(start, start + 2)) for start in range(0, 10, 2)]


@pytest.mark.once
def test_a_missing_or_ambiguous_name_lists_the_arrays(comm, shared_path, h5py):
    def fill(file):
        file["u"], file["g/v"], file["number"], file["x"] = X, X, 1.0, X[0]
        file["x"].make_scale()
        file["g/again"], file["g/up"], file["loop"] = file["u"], file, h5py.SoftLink("/loop")
        file["text"], file["g/none"] = ["a", "bc"], h5py.Empty("f4")

    path = written(comm, h5py, shared_path / "a.h5", fill)
    for name in (None, "w", "g", "u/v", "loop", ""):
        with refused(ValueError, "(several arrays|no array '.*'); name one of 'text', 'u', 'g/v'$"):
            dg.load(comm, path, name=name)
    for name, message in [("number", "single value"), ("g/none", "single value"), ("text", "text of any")]:
        with refused(dg.FormatError, message):
            dg.load(comm, path, name=name)
    assert_identical(dg.load(comm, path, name="x").gather(None), X[0])
    a = dg.zeros(comm, (1, 3))
    dg.save(path, dict.fromkeys(map(str, range(32)), a))
    with refused(ValueError, "no array 'x'; name one of '0', '1', .* '29' and 2 more$"):
        dg.load(comm, path, name="x")
    if comm.size > 1:
        with refused(dg.MismatchError, "name"):
            dg.load(comm, path, name=str(comm.rank))
    a.save(shared_path / "a.npy")
    with refused(ValueError, "has no name"):
        dg.load(comm, shared_path / "a.npy", name="u")


@pytest.mark.once
def test_nothing_is_read_from_another_file(comm, shared_path, h5py):
    other = str(written(comm, h5py, shared_path / "other.h5", lambda file: file.create_dataset("a", data=X)))

    def fill(file):
        file["link"], file["folder"] = h5py.ExternalLink(other, "/a"), h5py.ExternalLink(other, "/")
        file["soft"] = h5py.SoftLink("/folder/a")
        file.create_dataset("raw", (8,), "u1", external=[(other, 0, 8)])
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[...] = h5py.VirtualSource(other, "a", X.shape)
        file.create_virtual_dataset("virtual", layout)

    path = written(comm, h5py, shared_path / "a.h5", fill)
    for name in ("link", "folder/a", "soft", "raw", "virtual"):
        with refused(dg.FormatError, "name that file"):
            dg.load(comm, path, name=name)
    with refused(ValueError, "name one of 'raw', 'virtual'$"):
        dg.load(comm, path)


@pytest.mark.once
def test_a_truncated_damaged_or_foreign_file_changes_nothing(comm, shared_path, monkeypatch, h5py):
    monkeypatch.setattr(_runs, "PIECE_BYTES", 80)
    path, out = shared_path / "a.h5", dg.zeros(comm, X.shape)
    dg.save(path, {"a": dg.distribute(comm, X)}, "some meta")
    good = path.read_bytes()
    bad = [(good[:length], "truncated or damaged") for length in (8, 40, 1000, len(good) - 1)]
    bad += [(good.replace(b"some meta", b"same meta"), "truncated or damaged")]
    bad += [(data, "not (a .npy|an HDF5) file") for data in (b"", b"1, 2, 3", good[1:])]
    for data, message in bad:
        on_first(comm, lambda data=data: path.write_bytes(data))
        for read in (lambda: dg.load(comm, path, out=out), lambda: dg.load_meta(comm, path)):
            with refused(dg.FormatError, message):
                read()
    for data, message in [(b"CDF\1", "nccopy"), (b"\x1f\x8b", "gzip"), (b"<?xml ", "Series.paths")]:
        on_first(comm, lambda data=data: path.write_bytes(data))
        with refused(dg.FormatError, message):
            dg.load(comm, path, out=out)

    def fill(file):
        last = file.create_dataset("a", data=X, chunks=(1, 10), compression="gzip")
        last.id.write_direct_chunk((5, 0), b"no deflate stream")
        file.create_dataset("b", X.shape, X.dtype, compression=32123, allow_unknown_filter=True)

    written(comm, h5py, path, fill)
    for name, message in [("a", "truncated or damaged"), ("b", "filter 32123")]:
        with refused(dg.FormatError, message):
            dg.load(comm, path, name=name, out=out)
    with refused(dg.FormatError, "has no meta"):
        dg.load_meta(comm, path)
    assert not out.gather(None).any()


def test_scan_reads_an_array_by_name_and_never_replaces_its_file(comm, capsys, shared_path, h5py):
    counts, out = X.astype("i8"), shared_path / "b.npy"

    def fill(file):
        file.create_dataset("a", data=counts, chunks=(4, 3), compression="gzip")
        file["b"] = -counts

    path = written(comm, h5py, shared_path / "a.dat", fill)
    for name, x in [("a", counts), ("b", -counts)]:
        assert figures(comm, capsys, "scan", path, out, "--name", name)["name"] == name
        assert_identical(np.load(out), x.cumsum())
    before = contents(comm, shared_path)
    for arguments, words in [([out], "name one of 'a', 'b'"), ([path, "--name", "a"], "name another OUT")]:
        status, _, errors = call(comm, capsys, "scan", path, *arguments)
        assert (status, errors.count("\n")) == (2, 1) and words in errors
    assert contents(comm, shared_path) == before

"""Every loader gets one version of one file on all ranks, or all raise."""

import os
import time
from types import SimpleNamespace

import numpy as np
import pytest

import distgpu as dg
from distgpu import fhe
from distgpu.files import _shared_source
from tests.array.test_npy import put
from tests.cli.running import call
from tests.fhe.samples import TOY, key_shape, secret_key, stream
from tests.gaussians.ply_samples import fields_of, ply_bytes, scene_columns

pytestmark = [pytest.mark.mpi, pytest.mark.once]

COUNT = 600


def scene(alone, values):
    fields = fields_of(scene_columns(COUNT, rest=0))
    fields["means"][:, 0] = values
    return dg.Gaussians(alone, **{name: np.ascontiguousarray(rows) for name, rows in fields.items()})


def items(values):
    return [fhe.Ciphertext(np.full((1, 9), value, "u8"), "boolean") for value in values]


def first_axis(g):
    return dg.to_numpy(g["means"])[:, 0]


# For each file: how to write some values alone, and how to get this rank's share of them.
FORMATS = {
    "a.npy": (lambda _, path, x: np.save(path, x), lambda comm, path: dg.to_numpy(dg.load(comm, path).local)),
    "a.ply": (
        lambda alone, path, x: scene(alone, x).save(path),
        lambda comm, path: first_axis(dg.Gaussians.load(comm, path)),
    ),
    "text.ply": (
        lambda _, path, x: path.write_bytes(ply_bytes(scene_columns(COUNT, 0) | {"x": x}, text=True)),
        lambda comm, path: first_axis(dg.Gaussians.load(comm, path)),
    ),
    "a.splat": (
        lambda alone, path, x: scene(alone, x).save(path),
        lambda comm, path: first_axis(dg.Gaussians.load(comm, path)),
    ),
    "a.ckpt": (
        lambda alone, path, x: scene(alone, x).save_checkpoint(path),
        lambda comm, path: first_axis(dg.Gaussians.load_checkpoint(comm, path)[0]),
    ),
    "a.ciphertexts": (
        lambda alone, path, x: fhe.save_items(alone, path, items(x)),
        lambda comm, path: [item.blocks[0, 0] for item in fhe.load_items(comm, path)],
    ),
}
OLD = (np.arange(COUNT) % 7).astype("f4")
NEW = np.where(np.arange(COUNT) == 401, 9, OLD).astype("f4")


@pytest.fixture(scope="module")
def alone(comm):
    with comm.split(comm.rank) as own:
        yield own


@pytest.fixture(scope="module", params=FORMATS)
def file(request, alone, tmp_path_factory):
    """Two versions that have one length and differ in one value."""
    write, read = FORMATS[request.param]
    path, versions = tmp_path_factory.mktemp("versions") / request.param, []
    for values in (OLD, NEW):
        write(alone, path, values)
        versions.append(path.read_bytes())
    assert len(versions[0]) == len(versions[1])

    def load(comm, path):
        return np.concatenate(comm.mpi.allgather(read(comm, path))).tolist()

    return SimpleNamespace(name=request.param, old=versions[0], new=versions[1], load=load)


@pytest.fixture
def last_rank_apart(comm, shared_path, monkeypatch):
    """`fill(name, contents, last)` gives the last rank a disk of its own, and the others one together."""
    monkeypatch.setattr(_shared_source, "_PIECE_BYTES", 512)
    folder = shared_path / ("last" if comm.rank == comm.size - 1 else "others")
    folder.mkdir(exist_ok=True)
    monkeypatch.chdir(folder)

    def fill(name, contents, last):
        put(comm, shared_path / "others" / name, contents)
        put(comm, shared_path / "last" / name, last)
        for copy in shared_path.glob(f"*/{name}") if comm.rank == 0 else ():
            os.utime(copy, (1e9, 1e9))
        comm.barrier()
        return name

    return fill


@pytest.mark.mpi(min_size=2)
def test_copies_load_only_if_they_are_equal(comm, file, last_rank_apart):
    assert file.load(comm, last_rank_apart(file.name, file.new, file.new)) == NEW.tolist()
    for other, cause in [(file.new, "version 2"), (file.old + b"\n", "bytes")]:
        with pytest.raises(dg.MismatchError, match=f"different contents.* {cause} on rank {comm.size - 1}"):
            file.load(comm, last_rank_apart(file.name, file.old, other))


@pytest.mark.mpi(min_size=2)
def test_copies_with_two_pieces_exchanged_differ(comm, last_rank_apart, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(512.0))
    data = (tmp_path / "a.npy").read_bytes()
    other = data[:512] + data[1024:1536] + data[512:1024] + data[1536:]
    with pytest.raises(dg.MismatchError, match="different contents"):
        dg.load(comm, last_rank_apart("a.npy", data, other))


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("command", ["scan a.npy", "fhe encrypt a.key", "fhe decompress none a.list"])
def test_commands_refuse_copies_that_differ(comm, capsys, shared_path, tmp_path, last_rank_apart, command):
    versions = []
    for number in range(2):
        np.save(tmp_path / "a.npy", np.arange(9) + number)
        secret_key(TOY, str(number)).save(tmp_path / "a.key")
        fhe.CompressedList(TOY, stream(str(number), 5), [("boolean", 1)]).save(tmp_path / "a.list")
        versions.append((tmp_path / command.split()[-1]).read_bytes())
    last_rank_apart(command.split()[-1], *versions)
    values = ["bool:true"] * ("encrypt" in command)
    status, _, errors = call(comm, capsys, *command.split(), shared_path / "out", *values)
    assert status == 2 and "contents" in errors and not (shared_path / "out").exists()


def test_each_rank_reads_only_its_share_of_a_shared_file(comm, shared_path, monkeypatch):
    dg.zeros(comm, 100_000, "f4").save(shared_path / "a.npy")
    read, counts = os.preadv, []
    monkeypatch.setattr(os, "preadv", lambda *args: counts.append(read(*args)) or counts[-1])
    assert dg.load(comm, shared_path / "a.npy").local.nbytes == pytest.approx(sum(counts), abs=200)


@pytest.fixture
def meanwhile(comm, monkeypatch):
    """`meanwhile(action)` runs it on the last rank, just after that rank's next read."""

    def arrange(action):
        read = os.preadv

        def read_and_act(*arguments):
            monkeypatch.setattr(os, "preadv", read)
            count = read(*arguments)
            action()
            return count

        if comm.rank == comm.size - 1:
            monkeypatch.setattr(os, "preadv", read_and_act)

    return arrange


def rewrite(path, contents):
    """In place, and with the former time stamp, as `rsync --inplace --times` may."""
    status = path.stat()
    with path.open("r+b") as file:
        file.write(contents)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_file_that_is_rewritten_during_the_load_is_refused(comm, shared_path, file, meanwhile):
    path = put(comm, shared_path / file.name, file.old)
    meanwhile(lambda: rewrite(path, file.new))
    with pytest.raises(dg.FormatError, match=r"changed while it was read|checksum"):
        file.load(comm, path)


def test_a_file_that_is_replaced_during_the_load_comes_whole(comm, shared_path, file, meanwhile):
    path, new = put(comm, shared_path / file.name, file.old), put(comm, shared_path / "new", file.new)
    meanwhile(lambda: new.replace(path))
    assert file.load(comm, path) == OLD.tolist()
    assert file.load(comm, path) == NEW.tolist()


@pytest.mark.parametrize("damage", [lambda path: rewrite(path, bytes(99)), lambda path: os.truncate(path, 9)])
def test_a_key_without_a_checksum_that_changes_is_refused(tmp_path, monkeypatch, damage):
    path, read = tmp_path / "key", os.preadv
    path.write_bytes(fhe.CompressionKey(TOY, stream("key", *key_shape(TOY))).to_bytes())

    def damage_and_read(descriptor, targets, start):
        if start:
            damage(path)
        return read(descriptor, targets, start)

    monkeypatch.setattr(os, "preadv", damage_and_read)
    with pytest.raises(dg.FormatError, match="changed while it was read"):
        fhe.CompressionKey.load(path)


@pytest.mark.parametrize(("stamp", "now", "waits"), [(5.0, 5.3, 0.71), (5.5, 5.504, 0.006), (5.5, 5.6, 0)])
def test_reading_waits_until_a_write_would_get_a_new_time_stamp(tmp_path, monkeypatch, stamp, now, waits):
    secret_key(TOY).save(path := tmp_path / "key")
    status = SimpleNamespace(st_size=path.stat().st_size, st_nlink=1, st_mtime_ns=0)
    status.st_ctime_ns, sleeps = int(stamp * 1e9), []
    with monkeypatch.context() as patch:
        patch.setattr(os, "fstat", lambda _: status)
        patch.setattr(time, "time_ns", lambda: int(now * 1e9))
        patch.setattr(time, "sleep", sleeps.append)
        fhe.SecretKey.load(path)
    assert sum(sleeps) == pytest.approx(waits)


def test_the_file_has_its_final_length_before_the_first_write(comm, shared_path, monkeypatch):
    write, lengths = os.pwrite, set()
    g = dg.Gaussians.load(comm, put(comm, shared_path / "in.ply", ply_bytes(scene_columns(COUNT))))
    monkeypatch.setattr(
        os, "pwrite", lambda file, *rest: lengths.add(os.fstat(file).st_size) or write(file, *rest)
    )
    for name, save in {
        "a.npy": dg.zeros(comm, (7, 9), "f4").save,
        "a.ply": g.save,
        "a.compressed.ply": g.save,
        "a.splat": g.save,
        "a.ckpt": g.save_checkpoint,
        "a.ciphertexts": lambda path: fhe.save_items(comm, path, items([1, 2])),
    }.items():
        lengths.clear()
        save(shared_path / name)
        assert lengths == {(shared_path / name).stat().st_size}, name

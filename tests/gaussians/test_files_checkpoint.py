"""A checkpoint restores every field and its meta bit for bit, on any ranks and in later releases."""

import json
import struct
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import distgpu as dg
from distgpu.gaussians._files import Origin, read_checkpoint, read_scene, write_checkpoint
from distgpu.gaussians._files._checksum import joined_crc
from tests.gaussians.ply_samples import (
    assert_same_bits,
    fields_of,
    on_device,
    ply_bytes,
    put,
    scene_columns,
    share,
    uneven_share,
)

pytestmark = pytest.mark.mpi

VERSION_1 = Path(__file__).with_name("version-1.checkpoint")
ORIGIN = Origin(("comment caf\udce9",), ("y", "x"))
META = {"step": 700, "betas": (0.9, 0.999), "best": float("inf"), "groups": {1: b"\0"}, "lr": np.float32(0.5)}


def stored_scene():
    def counting(dtype, *shape):
        return np.arange(5 * np.prod(shape, dtype=int)).reshape(5, *shape).astype(dtype)

    main = {"means": (3,), "log_scales": (3,), "quats": (4,), "logit_opacities": (1,), "shN": (0, 3)}
    scene = {name: counting("f4", *shape) / 8 for name, shape in main.items()}
    return scene | {"exp_avg": counting(ml_dtypes.bfloat16, 2), "id": counting("i8"), "seen": counting("?")}


def test_version_1_is_still_what_is_written(comm, shared_path):
    write_checkpoint(
        comm, shared_path / "a", on_device(comm, uneven_share(comm, stored_scene())), ORIGIN, META
    )
    assert (shared_path / "a").read_bytes() == VERSION_1.read_bytes()


@pytest.mark.once
def test_version_1_is_still_read(comm):
    fields, origin, meta = read_checkpoint(comm, VERSION_1)
    assert_same_bits(fields, share(comm, stored_scene()))
    assert (list(fields), origin, repr(meta)) == (list(stored_scene()), ORIGIN, repr(META))


@pytest.mark.once
def test_version_1_is_laid_out_as_documented():
    data, scene = VERSION_1.read_bytes(), stored_scene()
    magic, version, crc, length = struct.unpack_from("<8sIIQ", data)
    assert (magic, version, crc) == (b"\x89DGCKPT\n", 1, zlib.crc32(data[24 : 24 + length]))
    assert [field["name"] for field in json.loads(data[24 : 24 + length])["fields"]] == list(scene)
    expected = data[: 24 + length]
    for array in scene.values():
        expected += bytes(-len(expected) % 64) + array.tobytes()
    assert data == expected + b"".join(struct.pack("<I", zlib.crc32(a.tobytes())) for a in scene.values())


@pytest.mark.once
@pytest.mark.parametrize("count", [0, 700])
def test_fields_of_any_dtype_name_and_memory_order_come_back(comm, shared_path, monkeypatch, count):
    monkeypatch.setattr("distgpu.gaussians._files._checkpoint.FETCH_BYTES", 1000)
    monkeypatch.setattr("distgpu.gaussians._files._pieces.PIECE_BYTES", 1000)
    rng, whole = np.random.default_rng(6), fields_of(scene_columns(count))
    record = np.dtype([("a", "u1"), ("b", "f8", (2,))])
    small = [("a", "bfloat16"), ("raw", "V2"), ("b", "float8_e5m2", (2,))]
    for dtype in map(np.dtype, ["f2", ">i4", "c16", "S3", "M8[s]", record, ml_dtypes.float8_e4m3fn, small]):
        values = np.frombuffer(rng.bytes(count * 6 * dtype.itemsize), dtype).reshape(2, 3, count)
        whole[f"état {dtype}"] = values.T
    write_checkpoint(comm, shared_path / "a", uneven_share(comm, whole))
    fields, origin, meta = read_checkpoint(comm, shared_path / "a")
    assert_same_bits(fields, share(comm, whole))
    assert (origin, meta) == (Origin(), None)


@pytest.mark.once
def test_on_the_host_a_field_keeps_its_byte_order(comm, shared_path):
    main = {name: rows for name, rows in stored_scene().items() if rows.dtype == "f4"}
    with dg.init("host") as host:
        dg.Gaussians(host, **main, id=np.arange(5, dtype=">i4")).save_checkpoint(shared_path / "a")
        found = dg.Gaussians.load_checkpoint(host, shared_path / "a")[0]["id"]
    assert found.dtype == ">i4" and found.tolist() == list(range(5))


@pytest.mark.once
def test_meta_keeps_its_types_and_may_be_given_on_rank_0_alone(comm, shared_path):
    arrays = [
        np.arange(6, dtype="i2").reshape(2, 3).T,
        np.array(1.5),
        np.zeros((0, 2)),
        np.int64(3),
        np.True_,
    ]
    meta = [None, True, 2**80, -0.0, float("nan"), "é\ud800", {"$tuple": []}, {(1, "a"): [()]}, {}, *arrays]
    write_checkpoint(comm, shared_path / "a", stored_scene(), meta=None if comm.rank else meta)
    assert repr(read_checkpoint(comm, shared_path / "a")[2]) == repr(meta)


@pytest.mark.once
def test_what_cannot_be_stored_is_refused_and_the_old_file_stays(comm, shared_path):
    path, loop = put(comm, shared_path / "a", b"old"), []
    loop.append(loop)
    for meta, cause in [
        ({"model": [print]}, r"meta\['model'\]\[0\] is a builtin_function"),
        (np.array([None]), "meta has dtype object"),
        (np.zeros(1, "f4,f4")[["f1", "f0"]], "meta has dtype .* would not come back"),
        (loop, "contains itself"),
        *[(comm.rank, "disagree on meta")][: comm.size - 1],
    ]:
        with pytest.raises(dg.Error, match=cause):
            write_checkpoint(comm, path, stored_scene(), meta=meta)
    assert [entry.read_bytes() for entry in shared_path.iterdir()] == [b"old"]


def redescribed(**changes):
    """The stored file with other entries in its header, and a checksum that fits them."""
    data = VERSION_1.read_bytes()
    end = 24 + struct.unpack_from("<Q", data, 16)[0]
    text = json.dumps(json.loads(data[24:end]) | changes).encode()
    return data[:12] + struct.pack("<IQ", zlib.crc32(text), len(text)) + text + data[end:]


@pytest.mark.once
def test_damage_is_named(comm, shared_path):
    data = VERSION_1.read_bytes()
    for content, cause in [
        (data[:-1], f"truncated.* {len(data):,} bytes.* {len(data) - 1:,}"),
        (data[:10], "truncated"),
        (data + b"\0", "damaged: the header promises"),
        (data[:-33] + b"\7" + data[-32:], "checksum is wrong for seen$"),
        (data.replace(b"700", b"701"), "header does not match its checksum"),
        (data[:8] + b"\2" + data[9:], "version 2.*upgrade"),
        (redescribed(count=10**15), "truncated"),
        (redescribed(count=-1), "not a length"),
        (redescribed(fields=[]), "describes no scene.*means"),
        (redescribed(fields=[{"name": "means", "dtype": "O", "shape": []}]), "dtype object"),
        (ply_bytes(scene_columns(3)), "not a checkpoint.*Gaussians.load"),
    ]:
        with pytest.raises(dg.FormatError, match=cause):
            read_checkpoint(comm, put(comm, shared_path / "a", content))
    with pytest.raises(dg.FormatError, match="load_checkpoint"):
        read_scene(comm, VERSION_1)


@pytest.mark.once
def test_checksums_of_parts_join_to_that_of_the_whole():
    parts = [np.random.default_rng(length).bytes(length) for length in (0, 1, 3, 4, 0, 5, 1_000_003, 64)]
    assert joined_crc((zlib.crc32(part), len(part)) for part in parts) == zlib.crc32(b"".join(parts))

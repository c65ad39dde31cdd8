"""SOG 1 to 3 load as the format says, and SOG 2 is written closely, with bytes that do not tell the split."""

import hashlib
import json
import zipfile

import numpy as np
import pytest
from scipy.cluster.vq import kmeans2

import distgpu as dg
from distgpu.gaussians._files import _palette, read_scene, write_scene
from tests.gaussians import sog_samples as sog
from tests.gaussians.ply_samples import fields_of, on_device, put, scene_columns, share, uneven_share
from tests.gaussians.sog_samples import assert_close, plain

pytestmark = pytest.mark.filterwarnings("error")


def load(comm, path, *origin):
    return plain(read_scene(comm, path, *origin)[0])


def saved(comm, path, whole):
    """What the independent decoder finds in the file, and the save's losses."""
    losses = write_scene(comm, path, on_device(comm, uneven_share(comm, whole)))
    return sog.decode(*sog.unpacked(path)), losses


@pytest.mark.mpi
@pytest.mark.parametrize(("version", "bands", "entries"), [(1, 3, 70), (2, 2, 300), (3, 1, 65570)])
def test_each_version_loads_from_an_archive_and_a_folder(comm, shared_path, version, bands, entries):
    meta, images = sog.sample(version, bands=bands, entries=entries)
    files, expected = sog.members(meta, images), share(comm, sog.decode(meta, images))
    for name, content in files.items():
        put(comm, shared_path / name, content)
    for path in (put(comm, shared_path / "a.sog", sog.archive(files)), shared_path):
        assert_close(load(comm, path), expected)


@pytest.mark.once
def test_files_as_other_programs_leave_them_load(comm, shared_path):
    meta, images = sog.sample(2)
    expected = sog.decode(meta, images)
    del meta["shN"]["bands"], meta["shN"]["count"]
    profiled = sog.pixels_of(images["sh0.webp"]).astype("u1").reshape(4, 6, 4)
    images["sh0.webp"] = sog.webp(profiled, icc_profile=b"odd")
    meta |= {"version": 2.0, "count": 22.0}
    files = images | {"meta.json": json.dumps(meta, indent=1).encode("utf-8-sig")}
    content = sog.archive({f"scene/{name}": data for name, data in files.items()}, zipfile.ZIP_DEFLATED)
    moved = expected | {"means": expected["means"] - [1, 2, 3]}
    assert_close(load(comm, put(comm, shared_path / "scene.zip", content), (1, 2, 3)), share(comm, moved))


@pytest.mark.once
@pytest.mark.mpi
def test_what_version_3_holds_beyond_a_scene_is_told(comm, shared_path):
    meta, images = sog.sample(3, count=3)
    images["sh0.webp"] = sog.webp(np.array([[[0, 0, 0, 204], [0, 0, 0, 205], [0, 0, 0, 255]]], "u1"))
    content = sog.archive(sog.members(meta | {"blind": [{}], "model": "2dgs"}, images))
    with pytest.warns(UserWarning, match="clamped 2 opacities above 1; its `blind` data is not read; .*2dgs"):
        assert (load(comm, put(comm, shared_path / "a.sog", content))["opacities"] == 1).all()


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "decoded"),
    [("v2.sog", "v2.sog.ply"), ("v3.sog", "v3.sog.ply"), ("unbundled-v2/meta.json", "source.ply")],
)
def test_real_files_load_as_splat_transform_decodes_them(comm, data, name, decoded):
    assert_close(load(comm, data / "splats/forms" / name), load(comm, data / "splats/forms" / decoded))


@pytest.mark.mpi
def test_a_saved_scene_is_close_and_the_same_on_any_ranks_and_device(comm, shared_path, monkeypatch):
    monkeypatch.setattr("distgpu.gaussians._files._pieces.PIECE_BYTES", 30000)
    # Eight groups, from a sample of the rows.
    monkeypatch.setattr(_palette, "_ENTRIES_A_GROUP", 64)
    monkeypatch.setattr(_palette, "_SAMPLE_A_GROUP", 32)
    whole = fields_of(scene_columns(700, 45))
    found, losses = saved(comm, shared_path / "a.sog", whole)

    assert not str(losses)
    warped = [np.sign(x) * np.log1p(np.abs(x.astype("f8"))) for x in (found["means"], whole["means"])]
    assert (np.abs(warped[0] - warped[1]) <= np.ptp(warped[1], axis=0) / 65535 * 0.501).all()
    assert np.abs(found["opacities"] - plain(whole)["opacities"]).max() <= 0.501 / 255
    turns = (found["quats"] * whole["quats"]).sum(axis=1) / np.linalg.norm(whole["quats"], axis=1)
    assert np.abs(turns).min() > 1 - 5e-5
    for name in ("log_scales", "sh0"):
        assert (found[name] - whole[name]).std() < np.ptp(whole[name]) / 255 / 12**0.5
    # Had 512 of the rows been kept and the others set to 0, their part of the error would be left.
    assert (found["shN"] - whole["shN"]).var() < (1 - 512 / 700) * whole["shN"].var()
    assert_close(load(comm, shared_path / "a.sog"), share(comm, found))

    # Of the pixels, since the files' bytes are libwebp's.
    meta, images = sog.unpacked(shared_path / "a.sog")
    digest = hashlib.sha256(json.dumps(meta).encode())
    for name in sorted(images):
        digest.update(sog.pixels_of(images[name]).astype("u1").tobytes())
    assert digest.hexdigest()[:16] == "7516d32883c85413"


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:One of the clusters is empty")
def test_the_palette_is_as_good_as_k_means_over_all_entries(comm, monkeypatch):
    monkeypatch.setattr(_palette, "_ENTRIES_A_GROUP", 8)
    rng, rows = np.random.default_rng(2), np.zeros((2000, 48), "i2")
    rows[:, :45] = rng.laplace(size=(2000, 45)) * 300 / np.arange(1, 46)
    mine = np.array_split(np.arange(2000), comm.size)[comm.rank]
    entries, labels = _palette.fit_palette(
        comm, rows[mine], np.ones(len(mine), "i2"), int(mine[0]), 2000, 128
    )
    error = comm.allreduce(float(np.square(rows[mine] - entries[labels], dtype="f8").sum()))
    centres, nearest = kmeans2(rows.astype("f8"), rows[:128].astype("f8"), minit="matrix")
    assert error < np.square(rows - centres[nearest]).sum()


@pytest.mark.once
def test_few_distinct_values_are_kept_whatever_their_shares(comm, shared_path):
    rng, whole = np.random.default_rng(1), fields_of(scene_columns(600, 45))
    kinds = np.r_[np.arange(200), np.zeros(400, int)]
    whole["shN"] = (rng.integers(-100, 100, (200, 15, 3)) / 32).astype("f4")[kinds]
    whole["log_scales"] = (rng.integers(-250, 5, (600, 3)) / 16).astype("f4")
    found, _ = saved(comm, shared_path / "a.sog", whole)
    assert sog.unpacked(shared_path / "a.sog")[0]["shN"]["count"] == 200
    for name in ("shN", "log_scales"):
        np.testing.assert_allclose(found[name], whole[name], atol=1e-6)


@pytest.mark.mpi
@pytest.mark.parametrize(("count", "rest"), [(0, 45), (1, 45), (3, 0)])
def test_the_smallest_scenes_come_back(comm, shared_path, count, rest):
    whole = fields_of(scene_columns(count, rest))
    found, _ = saved(comm, shared_path / "a.sog", whole)
    assert_close(load(comm, shared_path / "a.sog"), share(comm, found))
    for name in ("means", "log_scales", "sh0", "shN")[: 4 * (count > 0)]:
        np.testing.assert_allclose(found[name], whole[name], atol=1e-3, rtol=1e-4)


@pytest.mark.once
@pytest.mark.mpi
def test_wild_values_are_clamped_and_told_and_broken_rows_vanish(comm, shared_path):
    whole = fields_of(scene_columns(8, 72)) | {"id": np.arange(8)}
    whole["means"][0, 1], whole["quats"][1, 0], whole["means"][2] = np.nan, np.inf, np.finfo("f4").max
    whole["log_scales"][3], whole["sh0"][4, 0] = (40, -np.inf, 0), (np.inf, np.nan, -3e38)
    whole["shN"][5], whole["shN"][6], whole["shN"][7] = 3e38, -np.inf, np.nan
    found, losses = saved(comm, shared_path / "a.sog", whole)

    clamped = {"the base colours": 1, "shN": 2, "the scales": 1, "the NaNs and infinities": 5}
    assert losses == (["shN above degree 3", "id"], clamped)
    assert all(np.isfinite(rows).all() for rows in load(comm, shared_path / "a.sog").values())
    assert (found["opacities"][:2] == 0).all()
    np.testing.assert_allclose(found["log_scales"][3], [32, -32, 0], atol=1e-3)
    np.testing.assert_allclose(found["sh0"][4, 0], [32, 0, -32], atol=1e-3)
    np.testing.assert_allclose(found["shN"][5:] - np.reshape([8, -8, 0], (3, 1, 1)), 0, atol=3e-3)


@pytest.mark.once
def test_colours_may_be_red_green_and_blue(comm, shared_path):
    whole = {name: rows for name, rows in fields_of(scene_columns(2)).items() if name[:2] != "sh"}
    whole |= {name: np.array([0, 255], "u1") for name in ("red", "green", "blue")}
    found, _ = saved(comm, shared_path / "a.sog", whole)
    np.testing.assert_allclose(found["sh0"][:, 0, 1], [-(np.pi**0.5), np.pi**0.5], atol=1e-3)


@pytest.mark.once
@pytest.mark.mpi
@pytest.mark.parametrize(
    ("limit", "cause"),
    [("_sog_write.ROW_LIMIT", "at most 0 rows"), ("_sog_write.row_limit", "so much alike")],
)
def test_what_would_not_load_is_not_saved(comm, shared_path, monkeypatch, limit, cause):
    monkeypatch.setattr(f"distgpu.gaussians._files.{limit}", 0 if "ROW" in limit else lambda size: 0)
    path = put(comm, shared_path / "a.sog", b"old")
    with pytest.raises(dg.Error, match=cause):
        saved(comm, path, fields_of(scene_columns(4, 0)))
    assert path.read_bytes() == b"old"

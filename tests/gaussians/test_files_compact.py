"""Compressed PLY and .splat are written to the nearest level, with bytes that do not tell the split."""

import hashlib

import numpy as np
import pytest
from plyfile import PlyData
from scipy.spatial import KDTree
from scipy.special import expit

from distgpu.gaussians._files import read_scene, write_scene
from tests.gaussians import ply_samples as samples
from tests.gaussians.ply_samples import assert_same_bits, fields_of, on_device, scene_columns, uneven_share

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error")]


def save(comm, path, whole, **options):
    write_scene(comm, path, on_device(comm, uneven_share(comm, whole)), **options)
    return path


def tables(path):
    elements = {element.name: element.data for element in PlyData.read(path)}
    columns = {name: {key: rows[key] for key in rows.dtype.names} for name, rows in elements.items()}
    return columns["chunk"], columns["vertex"], columns.get("sh", {})


def unit(quats):
    return quats / np.linalg.norm(quats, axis=1, keepdims=True)


def assert_within(found, expected, tolerance):
    assert (np.abs(found.astype("f8") - expected) <= tolerance + 2e-6).all()


@pytest.mark.once
@pytest.mark.parametrize(("count", "rest"), [(700, 45), (512, 0), (1, 9), (0, 9)])
def test_compressed_values_are_within_half_a_level(comm, shared_path, monkeypatch, count, rest):
    monkeypatch.setattr("distgpu.gaussians._files._pieces.PIECE_BYTES", 9000)
    whole = fields_of(scene_columns(count, rest))
    whole["means"] *= np.linspace(0.01, 9, count)[:, None]  # Each chunk needs bounds of its own.
    found = fields_of(samples.decompress(*tables(save(comm, shared_path / "a.compressed.ply", whole))))

    assert {name: rows.shape for name, rows in found.items()} == {n: rows.shape for n, rows in whole.items()}
    for chunk in (slice(start, start + 256) for start in range(0, count, 256)):
        for name, tops in [("means", [2047, 1023, 2047]), ("log_scales", [2047, 1023, 2047]), ("sh0", 255)]:
            assert_within(found[name][chunk], whole[name][chunk], np.ptp(whole[name][chunk], 0) / 2 / tops)
    assert_within(expit(found["logit_opacities"]), expit(whole["logit_opacities"]), 0.5 / 255)
    assert_within(np.abs((found["quats"] * unit(whole["quats"])).sum(axis=1)), 1, 3e-6)
    assert_within(found["shN"], whole["shN"], 1 / 64)


@pytest.mark.once
def test_splat_values_are_within_half_a_level(comm, shared_path):
    whole = fields_of(scene_columns(700))
    rows = np.fromfile(save(comm, shared_path / "a.splat", whole), "u1").reshape(700, 32)
    floats = rows[:, :24].view("<f4")
    np.testing.assert_array_equal(floats[:, :3], whole["means"])
    np.testing.assert_allclose(floats[:, 3:], np.exp(whole["log_scales"].astype("f8")), 1e-7)
    assert_within(rows[:, 24:27], 255 * np.clip(whole["sh0"][:, 0] * samples.SH_DEGREE_0 + 0.5, 0, 1), 0.5001)
    assert_within(rows[:, 27], 255 * expit(whole["logit_opacities"]), 0.5001)
    assert_within(rows[:, 28:], np.minimum(128 * unit(whole["quats"]) + 128, 255), 0.5001)


def awkward_scene():
    """Rows 0 to 4 are broken, and 5 to 10 hold extremes that are allowed."""
    whole = fields_of(scene_columns(600))
    whole["means"][:, 1] = np.where(np.arange(600) % 3, 0.0, -0.0)
    whole["means"][0, 0], whole["means"][1, 2], whole["quats"][2, 1] = np.nan, -np.inf, np.inf
    whole["log_scales"][3, 0], whole["logit_opacities"][4] = np.inf, np.nan
    whole["quats"][5], whole["quats"][6], whole["log_scales"][7] = 0, [0, -3e38, 0, 0], -np.inf
    whole["logit_opacities"][8], whole["sh0"][9], whole["shN"][10] = np.inf, *[[np.inf, np.nan, -np.inf]] * 2
    return whole


@pytest.mark.once
@pytest.mark.parametrize("name", ["a.compressed.ply", "a.splat"])
def test_broken_rows_become_transparent_and_spoil_no_others(comm, shared_path, name):
    whole = awkward_scene()
    mine = read_scene(comm, save(comm, shared_path / name, whole))[0]
    found = {name: np.concatenate(comm.mpi.allgather(rows)) for name, rows in mine.items()}
    assert not any(np.isnan(rows).any() for rows in found.values())
    assert found["logit_opacities"][[0, 1, 2, 3, 4, 8]].tolist() == [-np.inf] * 5 + [np.inf]
    assert_within(found["means"][5:], whole["means"][5:], 0.003)
    assert_within(found["log_scales"][8:], whole["log_scales"][8:], 0.01)
    assert_within(np.abs(found["quats"][5:7]), [[1, 0, 0, 0], [0, 1, 0, 0]], 0.008)


@pytest.mark.parametrize(
    ("name", "sort", "digest"),
    [
        ("a.compressed.ply", False, "0c4a101c7694d284"),
        ("a.compressed.ply", True, "f2e52b5f755d6cb0"),
        ("a.splat", False, "d5a6358e2c7a1ac4"),
    ],
)
def test_the_bytes_are_the_same_on_any_ranks_and_device(comm, shared_path, name, sort, digest):
    path = save(comm, shared_path / name, awkward_scene(), sort=sort)
    assert hashlib.sha256(path.read_bytes()).hexdigest()[:16] == digest


@pytest.mark.once
@pytest.mark.parametrize("name", ["a.compressed.ply", "a.splat"])
def test_extra_fields_are_left_out_and_no_colour_is_grey(comm, shared_path, name):
    whole = fields_of(scene_columns(9)) | {"my id": np.arange(9)}
    del whole["sh0"], whole["shN"]
    found = read_scene(comm, save(comm, shared_path / name, whole))[0]
    assert "my id" not in found
    assert_within(found["sh0"], 0, 0.007)


@pytest.mark.once
def test_an_empty_splat_is_refused(comm, shared_path):
    with pytest.raises(ValueError, match="without rows"):
        save(comm, shared_path / "a.splat", fields_of(scene_columns(0)))


@pytest.mark.once
@pytest.mark.parametrize("count", [0, 2, 900])
def test_sorting_interleaves_the_bits_and_keeps_ties_in_order(comm, shared_path, count):
    whole = fields_of(scene_columns(count, rest=0)) | {"id": np.arange(count)}
    cells = np.random.default_rng(5).integers(0, 8, (count, 3))
    cells[:2] = [[7, 7, 7], [0, 0, 0]][:count] or np.empty((0, 3))
    whole["means"] = (cells * 0.25 - 1).astype("f4")
    keys = ["".join(map("".join, zip(*(f"{v:03b}" for v in cell[::-1]), strict=True))) for cell in cells]
    order = sorted(range(count), key=keys.__getitem__)
    found = read_scene(comm, save(comm, shared_path / "a.ply", whole, sort=True))[0]
    assert_same_bits(found, samples.share(comm, {name: rows[order] for name, rows in whole.items()}))


@pytest.mark.once
def test_a_real_scene_compresses_to_the_bytes_that_splat_transform_wrote(comm, data, shared_path):
    theirs = data / "splats/playbot-8406-sh2.compressed.ply"
    plain = fields_of(samples.ply_columns(data / "splats/playbot-8406-sh2.ply"))
    mine, origin = read_scene(comm, theirs)
    # It has put the rows in another order.
    places = [np.hstack([rows["means"], 0.01 * rows["log_scales"]]) for rows in (plain, mine)]
    twins = {name: rows[KDTree(places[0]).query(places[1])[1]] for name, rows in plain.items()}
    for name, step in {"means": 6e-4, "log_scales": 5e-3, "sh0": 0.03, "shN": 1 / 64}.items():
        assert_within(mine[name], twins[name], step)
    write_scene(comm, shared_path / "a.compressed.ply", twins, origin)
    assert (shared_path / "a.compressed.ply").read_bytes() == theirs.read_bytes()

"""Colours as `red green blue` stay fields, and the formats without fields get them as colours."""

import numpy as np
import pytest
from PIL import Image

import distgpu as dg
from tests.cli.running import figures
from tests.gaussians.ply_samples import SH_DEGREE_0, numbered, ply_bytes, put, scene_columns

pytestmark = [pytest.mark.mpi, pytest.mark.once, pytest.mark.filterwarnings("error")]

RGB = ["red", "green", "blue"]
LEVELS = np.random.default_rng(0).integers(0, 256, (200, 3))


def coloured(colours):
    columns = scene_columns(200, rest=0)
    for name in numbered("f_dc", 3):
        del columns[name]
    return columns | dict(zip(RGB, colours.T, strict=True))


def colours_in(comm, path):
    return (dg.Gaussians.load(comm, path).gather(None)["sh0"][:, 0] * SH_DEGREE_0 + 0.5) * 255


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("i4", 255), ("f4", 1), ("f8", 1)])
def test_they_are_fields_in_a_ply_and_colours_elsewhere(comm, shared_path, dtype, white):
    data = ply_bytes(coloured((LEVELS * white / 255).astype(dtype)))
    g = dg.Gaussians.load(comm, put(comm, shared_path / "in.ply", data))
    assert list(g)[4:] == RGB
    for name in ("a.ply", "a.splat", "a.compressed.ply"):
        g.save(shared_path / name)
    assert (shared_path / "a.ply").read_bytes() == data
    np.testing.assert_array_equal(
        np.fromfile(shared_path / "a.splat", "u1").reshape(-1, 32)[:, 24:27], LEVELS
    )
    np.testing.assert_allclose(colours_in(comm, shared_path / "a.compressed.ply"), LEVELS, atol=0.51)


def test_sorting_takes_them_along(comm, shared_path):
    columns = coloured(LEVELS.astype("u1"))
    g = dg.Gaussians.load(comm, put(comm, shared_path / "in.ply", ply_bytes(columns)))
    g.save(shared_path / "a.splat", sort=True)
    rows = np.fromfile(shared_path / "a.splat", "3f4,3f4,4u1,4u1")
    np.testing.assert_array_equal(rows["f2"][rows["f0"][:, 0].argsort(), :3], LEVELS[columns["x"].argsort()])


def test_sh0_comes_first(comm, shared_path):
    columns = coloured(LEVELS.astype("u1")) | dict.fromkeys(numbered("f_dc", 3), np.full(200, 9, "f4"))
    dg.Gaussians.load(comm, put(comm, shared_path / "in.ply", ply_bytes(columns))).save(
        shared_path / "a.splat"
    )
    np.testing.assert_allclose(colours_in(comm, shared_path / "a.splat"), 255, atol=0.01)


def test_floats_up_to_255_warn(comm, shared_path):
    g = dg.Gaussians.load(comm, put(comm, shared_path / "in.ply", ply_bytes(coloured(LEVELS.astype("f4")))))
    with pytest.warns(UserWarning, match="beyond white"):
        g.save(shared_path / "a.splat")


def test_the_command_keeps_and_draws_them(comm, capsys, shared_path):
    columns = coloured(np.tile(np.array([0, 0, 255], "u1"), (200, 1)))
    source, png = put(comm, shared_path / "in.ply", ply_bytes(columns)), shared_path / "a.png"
    assert (
        figures(comm, capsys, "relocate", source, shared_path / "a.splat", "--picture", png)["omitted"] == []
    )
    with Image.open(png) as picture:
        red, _, blue = np.asarray(picture).astype(int).T
    assert (blue - red).max() > 100

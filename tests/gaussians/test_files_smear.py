"""An unsorted compressed save warns if it smears the scene and sorting would help, and only then."""

import os
import re

import numpy as np
import pytest

import distgpu as dg
from tests.gaussians.ply_samples import fields_of, on_device, scene_columns, uneven_share

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error")]


def street(count=3000, size=0.01):
    """Opaque Gaussians of one size, in no order along 100 units."""
    whole = fields_of(scene_columns(count, rest=0))
    whole["means"] *= [100 / 6, 0.1, 0.1]
    whole["log_scales"][:], whole["logit_opacities"][:] = np.log([size / 50, size, size / 9]), 9
    return whole


def scene(comm, whole):
    return dg.Gaussians(comm, **on_device(comm, uneven_share(comm, whole)))


def test_the_warning_tells_how_far_rows_move(comm, shared_path):
    whole, path = street(), shared_path / "a.compressed.ply"
    g = scene(comm, whole)
    with pytest.raises(UserWarning, match="sort=True"):
        g.save(path)
    assert os.listdir(shared_path) == []
    with pytest.warns(UserWarning) as caught:
        g.save(path)
    assert [warning.filename for warning in caught] == [__file__]
    unsorted, in_order = map(int, re.findall(r"(\d+)%", str(caught[0].message)))
    moves = np.linalg.norm(dg.Gaussians.load(comm, path).gather(None)["means"] - whole["means"], axis=1)
    assert unsorted == pytest.approx(100 * np.median(moves) / 0.01, rel=0.15) and in_order < unsorted / 5


@pytest.mark.once
def test_no_warning_where_nothing_visible_moves_or_sorting_would_not_help(comm, shared_path):
    path, unseen, tiny = shared_path / "a.compressed.ply", street(), street(size=1e-5)
    unseen["logit_opacities"][100:], unseen["log_scales"][:100] = -9, 0
    for whole in (street(size=0.5), street(256), street(0), unseen):
        scene(comm, whole).save(path)
    scene(comm, tiny).save(path, sort=True)
    scene(comm, tiny).save(shared_path / "a.splat")
    scene(comm, tiny).save(shared_path / "a.ply", sort=True)
    dg.Gaussians.load(comm, shared_path / "a.ply").save(path)


@pytest.mark.once
def test_a_real_scene_smears_only_among_far_strays(comm, data, shared_path):
    whole = dg.Gaussians.load(comm, data / "splats/playbot-31000-sh0.ply").gather(None)
    rng, path = np.random.default_rng(0), shared_path / "a.compressed.ply"
    order = rng.permutation(31000)
    whole = {name: rows[order] for name, rows in whole.items()}
    scene(comm, whole).save(path)
    whole["means"][::50] = rng.uniform(-30, 30, (620, 3))
    with pytest.warns(UserWarning, match="smear"):
        scene(comm, whole).save(path)

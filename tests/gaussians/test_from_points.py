import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.special import expit

import distgpu as dg
from distgpu.backends import on_host, ordered, view
from distgpu.gaussians._z_order import in_z_order
from tests.gaussians.ply_samples import ply_bytes, put
from tests.gaussians.scenes import share


def clouds(count, seed=0):
    rng = np.random.default_rng(seed)
    ball = rng.normal(size=(count, 3))
    strays = ball.copy()
    strays[::100] *= 10.0 ** rng.uniform(1, 37, (len(ball[::100]), 1))
    return {
        "uneven": (ball * np.exp(3 * rng.normal(size=(count, 1)))).astype("float32"),
        "strays": strays.astype("float32"),
        "far clusters": ball + 1e9 * rng.integers(-1, 2, (count, 1)),
        "copies": ball[(count // 3 * rng.random(count) ** 8).astype(int)],
        "flat lattice": rng.integers(0, int(count**0.5), (count, 3)) * [1.0, 1, 0],
        "specks": 2e-6 * ball,
        "one place": np.ones((count, 3), "float32"),
        "three": ball[:3],
        "four": ball[:4],
    }


def sizes(points):
    distances, _ = cKDTree(points).query(points, min(len(points), 4))
    return np.maximum(np.sqrt((distances[:, 1:] ** 2).mean(axis=1)), 1e-7)


@pytest.mark.mpi
@pytest.mark.filterwarnings("ignore:.*float32 cannot hold")
@pytest.mark.parametrize("kind", clouds(9))
def test_sizes_come_from_the_three_nearest_points_of_all_ranks(comm, kind):
    points = clouds(3000)[kind]
    g = dg.Gaussians.from_points(comm, comm.asarray(points[share(comm, len(points))]), degree=0, scale=0.5)
    got, expected = g.gather(None), np.log(0.5 * sizes(points))
    np.testing.assert_allclose(got["log_scales"], np.outer(expected, [1, 1, 1]), rtol=7e-8, atol=1e-12)
    np.testing.assert_array_equal(got["means"], points.astype("float32"))
    assert not got["sh0"].any()


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["strays", "far clusters"])
def test_far_points_neither_spoil_the_order_nor_stretch_a_block_over_another_rank(comm, kind):
    points = clouds(3000)[kind].astype("float64")
    mine = view(comm.asarray(points[share(comm, 3000)]))
    counts = comm.allgather(np.array(mine.shape[:1])).tolist()
    with ordered(mine) as stream:
        order = in_z_order(comm, counts, stream, mine, points.min(axis=0), points.max(axis=0))
    here, former, blocks = map(on_host, order)
    steps, elsewhere = np.diff(points[comm.allgather(former)], axis=0), np.delete(points, former, axis=0)
    for block in np.split(here, np.flatnonzero(blocks))[1:]:
        assert not ((elsewhere >= block.min(axis=0)) & (elsewhere <= block.max(axis=0))).all(axis=1).any()
    assert np.median(np.linalg.norm(steps, axis=1)) < 0.6  # With no order it is 2.2.


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_other_fields_are_those_that_training_starts_from(comm, dtype):
    levels, rows = np.arange(0, 255, 17).reshape(5, 3), share(comm, 5)
    colours = (levels if dtype == "uint8" else levels / 255).astype(dtype)
    points = np.asfortranarray(clouds(5)["uneven"])
    got = dg.Gaussians.from_points(comm, points[rows], colours[rows], opacity=0.3).gather(None)
    np.testing.assert_array_equal(got["means"], points)
    np.testing.assert_allclose(got["sh0"][:, 0] * 0.28209479177387814 + 0.5, levels / 255, atol=1e-7)
    np.testing.assert_allclose(expit(got["logit_opacities"]), 0.3, rtol=1e-6)
    np.testing.assert_array_equal(got["quats"], [[1, 0, 0, 0]] * 5)
    np.testing.assert_array_equal(got["shN"], np.zeros((5, 15, 3)))
    assert dg.Gaussians.from_points(comm, points[:0]).count == 0


@pytest.mark.mpi
def test_a_ply_cloud_in_map_coordinates_gives_a_scene_about_an_origin(comm, shared_path):
    centre, red = (5e5, 5e6, 0.0), np.arange(50, dtype="uint8")
    points = np.random.default_rng(0).normal(size=(50, 3)) + centre
    columns = dict(zip("xyz", points.T, strict=True)) | {"red": red, "green": red, "blue": 255 - red}
    put(comm, path := shared_path / "cloud.ply", ply_bytes(columns))
    g = dg.Gaussians.from_points(comm, path, origin=centre)
    got = g.gather(None)
    assert g.origin == centre
    np.testing.assert_array_equal(got["means"], (points - centre).astype("float32"))
    np.testing.assert_allclose(np.exp(got["log_scales"][:, 0]), sizes(points), rtol=1e-6)
    np.testing.assert_allclose(got["sh0"][:, 0, 2], (0.5 - red / 255) / 0.28209479177387814, rtol=1e-6)
    if comm.size == 1:
        with pytest.warns(UserWarning, match='pass origin="auto"'):
            dg.Gaussians.from_points(comm, points)


@pytest.mark.mpi
def test_a_bad_point_of_a_file_is_named_by_its_row_in_the_file(comm, shared_path):
    x = np.array([*range(9), np.nan], "float32")
    put(comm, path := shared_path / "holes.ply", ply_bytes(dict.fromkeys("xyz", x)))
    with pytest.raises(ValueError, match=r"holes\.ply: point 9 is"):
        dg.Gaussians.from_points(comm, path)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": [[0, 0, 0], [1, np.nan, 1]]}, r"point 1 is \[1.0, nan, 1.0\], which is not finite"),
        ({"points": [[1e39, 0, 0], [1, 1, 1]]}, "point 0 .* not finite in float32"),
        ({"points": np.zeros((2, 2))}, r"points must have the shape \(n, 3\)"),
        ({"points": np.zeros((1, 3)), "colours": np.zeros((1, 3))}, "a single point has no neighbour"),
        ({"colours": np.full((2, 3), 200.0)}, "floats must be from 0 to 1"),
        ({"colours": np.zeros((2, 3), "int64")}, "colours must be uint8 or float32 or float64"),
        ({"colours": np.zeros((3, 3))}, "3 colours for 2 points"),
        ({"degree": 5}, "degree must be from 0 to 4"),
        ({"opacity": 1}, "opacity must be above 0 and below 1"),
    ],
)
def test_a_bad_cloud_on_one_rank_raises_on_all(comm, options, message):
    fine = np.zeros((0 if comm.rank else 2, 3))
    with pytest.raises(dg.Error, match=message):
        dg.Gaussians.from_points(comm, **{"points": fine, "colours": fine} | ({} if comm.rank else options))

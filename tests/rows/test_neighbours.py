import itertools

import numpy as np
import pytest
from scipy.spatial import cKDTree

import distgpu as dg
from distgpu.backends import ordered, view
from distgpu.rows import _neighbours


def lists_of(comm, points, cutoff, own=None):
    parts = [points] if own is None else [points[:own], points[own:]]
    positions, *ghosts = map(comm.asarray, parts)
    starts, others = dg.neighbours(positions, cutoff, *ghosts)
    assert type(starts) is type(others) is type(positions)
    starts, others = dg.to_numpy(starts), dg.to_numpy(others)
    assert (starts.dtype, others.dtype, starts[0], starts[-1]) == ("int64", "int64", 0, len(others))
    return [others[a:b].tolist() for a, b in itertools.pairwise(starts)]


def by_tree(points, cutoff, own=None):
    found = cKDTree(points).query_ball_point(points[:own], cutoff, return_sorted=True)
    return [[other for other in near if other != row] for row, near in enumerate(found)]


CLOUDS = {
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape) * (shape[0] / 30) ** (1 / shape[1]),
    "cluster": lambda rng, shape: rng.normal(0, 0.4, shape),
    "lattice": lambda rng, shape: rng.integers(-4, 5, shape) / 2,
    "tenths": lambda rng, shape: rng.integers(-9, 10, shape) * 0.2,
    "strays": lambda rng, shape: rng.normal(0, 1, shape) + rng.choice([0, 0, 3e9, -1e19, 1e37], shape),
    "coarse": lambda rng, shape: rng.choice([-1, 1], shape) * (2.0**52 + rng.integers(-6, 7, shape) / 2),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_lists_are_those_of_a_kd_tree(comm, cloud, axes, dtype):
    rng = np.random.default_rng(axes)
    for count, own in [(400, None), (300, 170), (7, 7), (3, 2), (1, None)]:
        points = CLOUDS[cloud](rng, (count, axes)).astype(dtype)
        assert lists_of(comm, points, 1.0, own) == by_tree(points, 1.0, own)


def test_lists_on_both_sides_of_the_length_that_is_sorted_another_way(comm):
    points = np.random.default_rng(0).permutation(500)[:, None] / 128
    lists = lists_of(comm, points, 1.0)
    assert {223, 224, 225} <= set(map(len, lists)) and lists == by_tree(points, 1.0)


def test_a_pair_at_exactly_the_cutoff_counts(comm):
    points = np.array([[0.0, 0.0], [3.0, 4.0]])
    assert lists_of(comm, points, 5) == [[1], [0]]
    assert lists_of(comm, points, np.nextafter(5, 0)) == [[], []]


@pytest.mark.parametrize("cutoff", [5e-324, 1e-300, 1e300, 1.5e308])
def test_squares_neither_overflow_nor_vanish(comm, cutoff):
    points = np.array([[-cutoff], [0], [cutoff]])
    assert lists_of(comm, points, cutoff) == [[1], [0, 2], [1]]


@pytest.mark.parametrize("cutoff", [1.0, 1e-300])
def test_points_past_the_integers_do_not_share_a_cell(comm, cutoff):
    points = np.repeat(np.geomspace(1e20, 1e308, 2000), 2)[:, None]
    assert lists_of(comm, points, cutoff) == [[row ^ 1] for row in range(len(points))]
    with ordered(rows := view(comm.asarray(points))) as stream:
        bounds = _neighbours.CellList(stream, [rows], cutoff).bounds
    assert np.diff(dg.to_numpy(bounds.owner)).max() <= 20


def test_a_long_list_is_merged_from_its_cells(comm):
    points = np.random.default_rng(0).uniform(-1, 1, (50_000, 3))
    points[0] = 0
    assert lists_of(comm, points, 1.0, 1) == [np.flatnonzero((points**2).sum(1) <= 1)[1:].tolist()]


def test_counting_goes_on_once_the_pairs_are_known_to_fit(comm, monkeypatch):
    monkeypatch.setattr(_neighbours, "_FIRST_ROOM", 500)
    points = np.random.default_rng(0).normal(0, 0.5, (500, 2))
    assert lists_of(comm, points, 1.0, 400) == by_tree(points, 1.0, 400)


def test_more_pairs_than_fit_in_memory_are_refused_without_counting_them(comm):
    with pytest.raises(MemoryError, match=r"999,999,000,000 pairs or more .*smaller cutoff"):
        dg.neighbours(comm.zeros((10**6, 1), "float32"), 1)


def test_no_rows_have_no_lists(comm):
    assert lists_of(comm, np.zeros((0, 3)), 1) == lists_of(comm, np.zeros((4, 3)), 1, 0) == []


def test_strided_positions_and_ghosts_of_another_dtype_work(comm):
    points = np.random.default_rng(0).uniform(0, 4, (60, 2)).astype("float32")
    ours = dg.neighbours(comm.asarray(points[:40].T.copy()).T, 1, comm.asarray(points[40:].astype(float)))
    assert dg.to_numpy(ours[1]).tolist() == list(itertools.chain(*by_tree(points, 1, 40)))


@pytest.mark.parametrize(
    ("positions", "cutoff", "ghosts", "message"),
    [
        ([[0.0], [np.nan]], 1, None, r"positions\[1\] is \[nan\], which is not finite"),
        ([[0.0, 0.0]], 1, [[0.0, 0.0], [-np.inf, 0.0]], r"ghosts\[1\] is \[-inf, 0.0\], which is not finite"),
        ([[0.0]], 0, None, "cutoff must be positive and finite"),
        ([[0.0]], np.nan, None, "cutoff must be positive and finite"),
        ([[0.0]], 10**400, None, "cutoff must be positive and finite"),
        ([[0.0]], "1", None, "cutoff must be one real number"),
        ([0.0], 1, None, r"shape \(n, 1 to 3\)"),
        ([[0.0] * 4], 1, None, r"shape \(n, 1 to 3\)"),
        ([[0.0]], 1, [[0.0, 0.0]], r"ghosts must have the shape \(n, 1\)"),
        ([[0]], 1, None, "float32 or float64"),
    ],
    ids=lambda value: f"{value!s:.20}",
)
def test_a_mistake_is_named(comm, positions, cutoff, ghosts, message):
    with pytest.raises(dg.Error, match=f"neighbours: .*{message}"):
        dg.neighbours(comm.asarray(positions), cutoff, ghosts and comm.asarray(ghosts))

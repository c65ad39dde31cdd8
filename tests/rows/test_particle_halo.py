import itertools

import numpy as np
import pytest
from scipy.spatial import cKDTree

import distgpu as dg

pytestmark = pytest.mark.mpi


class Box:
    """A random layout with thin and empty blocks, and particles that are sorted by their owner."""

    def __init__(self, comm, seed, dtype="float64", periodic=None, least=1):
        rng = np.random.default_rng(seed)
        axes = 1 + seed % 3
        self.shape = rng.integers(least, 9, axes)
        self.periodic = rng.random(axes) < 0.7 if periodic is None else np.full(axes, periodic)
        grids = [grid for grid in np.ndindex((comm.size + 1,) * axes) if np.prod(grid) == comm.size]
        grid = grids[rng.integers(len(grids))]
        cuts = [
            rng.multinomial(n, rng.dirichlet([1] * k)).tolist() for n, k in zip(self.shape, grid, strict=True)
        ]
        self.a = dg.zeros(comm, self.shape.tolist(), "int8", cuts=cuts, periodic=self.periodic.tolist())
        edges = [np.cumsum([0, *cut]) for cut in cuts]
        self.blocks = [
            np.array([edge[at : at + 2] for edge, at in zip(edges, coords, strict=True)]).T
            for coords in np.ndindex(grid)
        ]
        x = (rng.random((40, axes)) * self.shape).astype(dtype)
        x[:15] = np.floor(x[:15] * 2) / 2  # On the blocks' edges, and at exactly the cutoff from them.
        shares = [x[((low <= x) & (x < high)).all(1)] for low, high in self.blocks]
        self.x, start = np.concatenate(shares), sum(map(len, shares[: comm.rank]))
        self.mine = slice(start, start + len(shares[comm.rank]))

    def ghosts(self, rank, cutoff):
        """The particles' numbers and shifts, from a trial of every image."""
        (low, high), reach = self.blocks[rank], (cutoff // self.shape + 1).astype(int) * self.periodic
        shifts = np.array(list(itertools.product(*(range(-n, n + 1) for n in reach)))) * self.shape
        y = (self.x[:, None] + shifts).astype(self.x.dtype)
        near = ((low - y <= cutoff) & (y - high <= cutoff)).all(2) & (low < high).all()
        near[((low <= self.x) & (self.x < high)).all(1), len(shifts) // 2] = False
        numbers, images = np.nonzero(near)
        return numbers, shifts[images]


def in_order(numbers, positions):
    return sorted(zip(numbers.tolist(), positions.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_the_ghosts_are_all_the_images_near_the_block(comm, seed):
    box = Box(comm, seed, "float32" if seed % 2 else "float64")
    x, numbers = comm.asarray(box.x[box.mine]), comm.asarray(np.arange(40)[box.mine])
    for cutoff in (0.3, 1.5, 1.25 * box.shape.min(), 2.0 * box.shape.min()):
        wanted, shifts = box.ghosts(comm.rank, cutoff)
        with dg.ParticleHalo(box.a, x, cutoff) as near:
            assert type(near.positions) is type(x)
            found, ghosts = dg.to_numpy(near.fetch(numbers)), dg.to_numpy(near.positions)
        assert (found.tolist(), ghosts.dtype) == (wanted.tolist(), box.x.dtype)
        assert in_order(found, ghosts) == in_order(wanted, (box.x[wanted] + shifts).astype(box.x.dtype))


@pytest.mark.parametrize("seed", range(6))
def test_neighbours_across_ranks_are_those_of_a_periodic_kd_tree(comm, seed):
    box = Box(comm, seed, periodic=True, least=6)
    x, numbers = comm.asarray(box.x[box.mine]), np.arange(40)[box.mine]
    near = dg.ParticleHalo(box.a, x, 2.5)
    names = np.concatenate([numbers, dg.to_numpy(near.fetch(comm.asarray(numbers)))])
    starts, others = map(dg.to_numpy, dg.neighbours(x, 2.5, near.positions))
    tree = cKDTree(box.x, boxsize=box.shape)
    for row, number in enumerate(numbers):
        found = [number, *names[others[starts[row] : starts[row + 1]]]]
        assert sorted(found) == sorted(tree.query_ball_point(box.x[number], 2.5))


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_ghosts_follow_their_particles_and_add_to_them_in_a_fixed_order(comm, seed, recorded):
    box, rng = Box(comm, seed, periodic=True), np.random.default_rng(seed)
    x, totals = comm.asarray(box.x[box.mine].copy()), np.zeros(40)
    near = dg.ParticleHalo(box.a, x, 3.5)
    everyones = [box.ghosts(rank, 3.5)[0] for rank in range(comm.size)]
    terms, numbers = [rng.normal(size=len(one)) for one in everyones], everyones[comm.rank]
    shifts = np.rint(dg.to_numpy(near.positions) - box.x[numbers])
    rows, sums, copies = comm.asarray(terms[comm.rank]), comm.zeros(len(x)), comm.zeros(len(numbers))
    calls = [
        (near.refresh, [x], {}),
        (near.accumulate, [rows, sums], {}),
        (near.fetch, [sums], {"out": copies}),
    ]
    with dg.Graph(comm) as graph:
        for function, arguments, keywords in calls * recorded:
            graph.add(function, *arguments, **keywords)
        for _ in range(2):
            moved = box.x + rng.normal(0, 0.5, box.x.shape)
            x[...] = comm.asarray(moved[box.mine])
            if recorded:
                graph.launch()
            else:
                for function, arguments, keywords in calls:
                    function(*arguments, **keywords)
            np.add.at(totals, np.concatenate(everyones), np.concatenate(terms))
            np.testing.assert_array_equal(dg.to_numpy(near.positions), moved[numbers] + shifts)
            np.testing.assert_array_equal(dg.to_numpy(sums), totals[box.mine])
            np.testing.assert_array_equal(dg.to_numpy(copies), totals[numbers])


@pytest.mark.parametrize(
    ("position", "cutoff", "message"),
    [
        ([np.nan], 1, r"positions\[0\] is \[nan\], which is not finite"),
        ([np.inf], 1, "not finite"),
        ([2.0], 1, r"outside the block \[0, 2\) of rank 0: wrap .*dg.migrate"),
        ([-1e-30], 1, "outside the block"),
        ([1.0], -1, "cutoff must be positive and finite"),
        ([1.0], np.inf, "cutoff must be positive and finite"),
        ([1.0], 1e14, "copies or more .*smaller cutoff"),
        ([1.0], 1e300, "copies or more .*smaller cutoff"),
        ([1.0, 1.0], 1, r"shape \(n, 1\)"),
        ([1], 1, "float32 or float64"),
    ],
)
def test_a_mistake_on_one_rank_raises_on_all(comm, position, cutoff, message):
    a = dg.zeros(comm, 2 * comm.size, periodic=True)
    if comm.rank:
        position, cutoff = [2.0 * comm.rank], 1
    with pytest.raises(dg.Error, match=message):
        dg.ParticleHalo(a, comm.asarray([position]), cutoff)


def test_the_ranks_must_agree_on_the_cutoff_and_the_dtype(comm):
    if comm.size == 1:
        pytest.skip("needs several ranks")
    a = dg.zeros(comm, comm.size)
    with pytest.raises(dg.MismatchError, match="disagree on cutoff"):
        dg.ParticleHalo(a, comm.zeros((0, 1)), 1 + comm.rank)
    with pytest.raises(dg.MismatchError, match="disagree on dtype"):
        dg.ParticleHalo(a, comm.zeros((0, 1), "float32" if comm.rank else "float64"), 1)


def test_refresh_refuses_other_rows_and_leaves_the_ghosts(comm):
    a, x = dg.zeros(comm, comm.size, periodic=True), comm.asarray([[comm.rank + 0.5]])
    with dg.ParticleHalo(a, x, 1) as near:
        with pytest.raises(ValueError, match="build a new one after a migration"):
            near.refresh(x if comm.rank else comm.zeros((2, 1)))
        assert sorted(dg.to_numpy(near.positions).ravel()) == [comm.rank - 0.5, comm.rank + 1.5]
    with pytest.raises(ValueError, match="ParticleHalo is closed"):
        near.refresh(x)

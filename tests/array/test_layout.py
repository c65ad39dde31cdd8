"""The layout keywords, and what an array says about its layout."""

import itertools

import numpy as np
import pytest

import distgpu as dg
from distgpu.array._keywords import least_surface, make_layout
from tests.array.samples import assert_identical, block_slices, random_cuts, random_layout, random_shape

pytestmark = pytest.mark.mpi


def test_by_default_axis_0_is_cut_as_array_split_does(comm):
    a = dg.zeros(comm, (7, 3), "int16")
    parts = np.array_split(np.arange(7), comm.size)
    assert (a.shape, a.dtype, a.grid, a.ndim, a.size) == ((7, 3), np.int16, (comm.size, 1), 2, 21)
    assert a.cuts == (tuple(map(len, parts)), (3,))
    assert np.arange(7)[a.slices[0]].tolist() == parts[comm.rank].tolist()
    assert (a.halo, a.periodic) == (((0, 0), (0, 0)), (False, False))
    assert_identical(a.padded, np.zeros((len(parts[comm.rank]), 3), np.int16))


@pytest.mark.parametrize(
    ("shape", "ranks", "grid"),
    [
        ((64, 64, 64), 8, (2, 2, 2)),
        ((64, 64, 64), 2, (2, 1, 1)),
        ((10, 1000), 4, (1, 4)),
        ((200, 300), 6, (2, 3)),
        ((1, 3, 1), 3, (1, 3, 1)),
        ((512, 512, 512), 1000, (10, 10, 10)),
    ],
)
def test_the_automatic_grid_has_the_least_surface(shape, ranks, grid):
    assert least_surface(shape, ranks) == grid


def test_grid_auto_cuts_the_long_axis(comm):
    assert dg.zeros(comm, (4, 500), "f4", grid="auto").grid == (1, comm.size)


@pytest.mark.once
@pytest.mark.parametrize(
    ("shape", "ranks", "layout", "grid"),
    [
        ((64, 64, 64), 8, {"grid": (1, "auto", "auto")}, (1, 4, 2)),
        ((64, 64, 64), 8, {"grid": ("auto", 1, 2)}, (4, 1, 2)),
        ((64, 64, 64), 8, {"grid": ["auto"] * 3}, (2, 2, 2)),
        ((999, 20, 30), 12, {"grid": (2, "auto", "auto")}, (2, 2, 3)),
        ((9, 1, 5), 4, {"grid": (1, "auto", "auto")}, (1, 1, 4)),
        ((5,), 3, {"grid": ("auto",)}, (3,)),
        ((99, 4), 6, {"grid": "auto", "cuts": [None, [1, 0, 3]]}, (2, 3)),
    ],
)
def test_automatic_axes_share_the_ranks_that_the_others_leave(shape, ranks, layout, grid):
    assert make_layout(shape, 0, ranks, layout).grid == grid


def test_cuts_alone_give_the_grid(comm):
    cut = list(range(comm.size))
    assert dg.zeros(comm, (3, sum(cut)), "f4", cuts=[None, cut]).cuts == ((3,), tuple(cut))
    assert dg.zeros(comm, sum(cut), "f4", cuts=cut).local.shape == (comm.rank,)


@pytest.mark.parametrize(
    ("shape", "halo", "widths"),
    [
        ((5, 5), 2, ((2, 2), (2, 2))),
        ((5, 5), (2, 0), ((2, 2), (0, 0))),
        ((5, 5), [(2, 0), 1], ((2, 0), (1, 1))),
        ((5,), (2, 0), ((2, 0),)),
        ((5,), [(2, 0)], ((2, 0),)),
    ],
)
def test_local_is_a_view_inside_padded(comm, shape, halo, widths):
    a = dg.zeros(comm, shape, "i4", halo=halo)
    a.local[...] = 7
    assert a.halo == widths
    assert_identical(a.padded, np.pad(np.full(a.local.shape, 7, "i4"), widths))


def test_local_can_be_assigned(comm):
    a = dg.from_local(comm, np.ones(3))
    a.local += 1
    a.local = a.local * 3
    assert a.padded.tolist() == [6, 6, 6]


@pytest.mark.parametrize("difference", [1, -1, -7])
def test_like_lines_staggered_blocks_up(comm, difference):
    a = dg.zeros(comm, (3, 8), "f4", grid=(1, comm.size), halo=1)
    b = dg.zeros(comm, (4, 8 + difference), "f8", like=a)
    assert (b.grid, b.shape, b.halo) == (a.grid, (4, 8 + difference), ((0, 0), (0, 0)))
    assert b.offset == (0, min(a.offset[1], 8 + difference))


def test_a_coarse_cell_lies_with_the_first_fine_cell_under_it(comm):
    rng = np.random.default_rng(3)
    for _ in range(30):
        shape = random_shape(rng)
        fine = dg.zeros(comm, shape, **random_layout(rng, shape, comm.size))
        factors = rng.integers(1, 5, len(shape))
        coarse = dg.zeros(comm, -(-np.array(shape) // factors), like=fine, coarsen=factors)
        for over, under, factor in zip(coarse.cuts, fine.cuts, factors, strict=True):
            blocks = np.arange(len(under))
            assert np.repeat(blocks, over).tolist() == np.repeat(blocks, under)[::factor].tolist()


@pytest.mark.parametrize(
    ("extra", "coarse_extra", "width", "restriction", "prolongation"),
    [
        (0, 0, 1, (0, 1), lambda i: (i // 2, i // 2 + 2 * (i % 2) - 1)),
        (1, 1, 1, (-1, 0, 1), lambda i: (i // 2, (i + 1) // 2)),
        (0, 0, 1, (-1, 0, 1), lambda i: (i // 2, (i + 1) // 2)),
        (1, 0, 2, (0, 1, 2), lambda i: ((i - 1) // 2, i // 2)),
    ],
    ids=["cells", "vertices", "periodic vertices", "inner vertices"],
)
def test_the_documented_ghost_cells_hold_all_that_a_transfer_reads(
    comm, extra, coarse_extra, width, restriction, prolongation
):
    rng = np.random.default_rng(4)

    def numbered(length, **layout):
        """What a kernel would find at a global index, where each cell holds its own index plus 1."""
        a = dg.distribute(comm, np.arange(1.0, length + 1), root=None, periodic=True, **layout)
        with dg.Halo(a) as halo:
            halo.exchange()
        return a, dict(enumerate(dg.to_numpy(a.padded), a.offset[0] - layout["halo"]))

    for m in (1, 2, 3, 7):
        n = 2 * m + extra
        fine, below = numbered(n, cuts=random_cuts(rng, [n], [comm.size]), halo=width)
        coarse, above = numbered(m + coarse_extra, like=fine, coarsen=2, halo=1)
        for cell, step in itertools.product(range(coarse.size)[coarse.slices[0]], restriction):
            assert below[2 * cell + step] == (2 * cell + step) % n + 1
        for cell in itertools.chain(*map(prolongation, range(n)[fine.slices[0]])):
            assert above[cell] == cell % coarse.size + 1


def test_zeros_like_keeps_the_whole_layout(comm):
    a = dg.distribute(
        comm, np.ones((4, 6), "f4"), grid=(1, comm.size), halo=[(1, 2), 0], periodic=(True, False)
    )
    b = dg.zeros_like(a, "int8")
    assert (b.cuts, b.halo, b.periodic, dg.zeros_like(a).dtype) == (a.cuts, a.halo, a.periodic, a.dtype)
    assert_identical(b.padded, np.zeros(a.padded.shape, "int8"))


def test_coordinates_broadcast_against_the_block(comm):
    a = dg.zeros(comm, (4, 7), "f4", grid=(1, comm.size), halo=[(1, 0), (2, 1)])
    rows, columns = np.ogrid[:4, a.slices[1]]
    for found, expected in zip(a.coordinates(), (rows, columns), strict=True):
        assert_identical(found, expected)
    y, x = a.coordinates((0.5, 0.25), 1.0, ghosts=True)
    assert_identical(y, 1 + np.arange(-1, 4)[:, None] / 2)
    assert_identical(x, 1 + np.arange(a.slices[1].start - 2, a.slices[1].stop + 1)[None] / 4)


def test_only_the_owner_of_the_outermost_cells_is_at_the_edge(comm):
    holder = comm.size // 2
    cuts = [[4 * (rank == holder) for rank in range(comm.size)], None, None]
    a = dg.zeros(comm, (4, 2, 2), "f4", cuts=cuts, periodic=(False, False, True))
    assert [a.at_edge(0, 0), a.at_edge(0, 1)] == [comm.rank == holder] * 2
    assert [a.at_edge(1, 0), a.at_edge(-2, 1), a.at_edge(2, 0), a.at_edge(2, 1)] == [True, True, False, False]
    b = dg.zeros(comm, 20, "f4")
    assert [b.at_edge(0, 0), b.at_edge(0, 1)] == [comm.rank == 0, comm.rank == comm.size - 1]
    for axis, side in ((3, 0), (0, 2), (0, -1), (0, "left")):
        with pytest.raises(dg.Error):
            a.at_edge(axis, side)


def test_owner_names_the_rank_whose_block_holds_the_cell(comm):
    rng = np.random.default_rng(1)
    for _ in range(12):
        shape = random_shape(rng)
        layout = random_layout(rng, shape, comm.size)
        a = dg.zeros(comm, shape, "f4", **layout)
        ranks = np.zeros(shape, np.int64)
        for rank, slices in enumerate(comm.mpi.allgather(block_slices(comm, shape, layout))):
            ranks[slices] = rank
        columns, real = [], []
        for n, (before, after), periodic in zip(shape, layout["halo"], layout["periodic"], strict=True):
            columns.append(
                rng.integers(-3 * n, 3 * n, 50) if periodic else rng.integers(-before, n + after, 50)
            )
            real.append(columns[-1] % n if periodic else columns[-1].clip(0, n - 1))
        expected = ranks[tuple(real)]
        assert_identical(a.owner(comm.asarray(np.stack(columns, axis=1))), expected)
        assert_identical(a.owner(tuple(column.astype("i4") for column in columns)), expected)
        assert a.owner(tuple(int(column[0]) for column in columns)) == expected[0]
        assert_identical(a.owner(comm.zeros((0, len(shape)), "int64")), expected[:0])


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        (np.array([[0, 0], [6, 0]]), "1 of the indices are out of range for axis 0"),
        (np.array([[0, -2]]), "out of range for axis 1"),
        (np.array([[0, 2**64 - 1]], np.uint64), "out of range for axis 1"),
        (np.zeros((3, 2)), "must be integers"),
        (np.zeros((3, 3), int), r"shape \(n, 2\)"),
        ((np.zeros(3, int), np.zeros(4, int)), r"shape \(n,\)"),
    ],
)
def test_owner_refuses_bad_indices(comm, indices, message):
    a = dg.zeros(comm, (6, 4), "f4", halo=(0, 1))
    with pytest.raises(dg.Error, match=message):
        a.owner(indices)


def test_bad_layouts_are_refused_on_every_rank(comm):
    other, fine, n = dg.zeros(comm, 5, "f4"), dg.zeros(comm, (18, 4), "f4"), comm.size
    for layout, kind, message in [
        ({"grid": (n + 1, 1)}, ValueError, f"needs {n + 1} ranks, and the communicator has {n}"),
        ({"grid": (n,)}, ValueError, "has 1 entries, and the array has 2 axes"),
        ({"grid": (-n, -1)}, ValueError, "at least 1"),
        ({"grid": "best"}, ValueError, "number of ranks along each"),
        ({"grid": (n + 1, "auto")}, ValueError, f"multiple of {n + 1} ranks, and the communicator has {n}"),
        ({"grid": (1, "best")}, TypeError, "other than .auto. must be an integer, not 'best'"),
        ({"coarsen": 2}, ValueError, "coarsen needs like="),
        ({"like": fine, "coarsen": 0}, ValueError, "coarsen must be at least 1"),
        ({"like": fine, "coarsen": 2.0}, TypeError, "coarsen must be an integer"),
        ({"like": fine, "coarsen": (2,)}, ValueError, "has 1 entries"),
        ({"like": fine, "coarsen": 2}, ValueError, "axis 1 of like has 4 cells.* 1 to 3, not 4"),
        ({"cuts": [[1] * n, None]}, ValueError, f"add up to {n}, and its length is 9"),
        ({"cuts": [[9] + [0] * n, None], "grid": (n, 1)}, ValueError, f"{n + 1} blocks along axis 0"),
        ({"cuts": [9, 4]}, TypeError, "list of block lengths"),
        ({"halo": -1}, ValueError, "at least 0"),
        ({"halo": 1.5}, TypeError, "integer"),
        ({"halo": [(1, 2, 3), 1]}, ValueError, "before, after"),
        ({"periodic": "yes"}, TypeError, "bool"),
        ({"like": other}, ValueError, "axes do not match"),
        ({"like": np.zeros((9, 4))}, TypeError, "must be a DistArray"),
        ({"like": other, "grid": (n, 1)}, ValueError, "leave those out"),
        ({"halos": 1}, TypeError, "'halos' is not a layout keyword"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            dg.zeros(comm, (9, 4), "f4", **layout)
        assert isinstance(caught.value, dg.Error)


@pytest.mark.parametrize(
    "odd", [{"shape": (9, 5)}, {"dtype": "f8"}, {"halo": 1}, {"periodic": True}, {"halo": -1}]
)
def test_ranks_that_differ_all_get_an_error(comm, odd):
    if comm.size == 1:
        pytest.skip("one rank cannot differ")
    with pytest.raises(dg.MismatchError, match=next(iter(odd))):
        dg.zeros(comm, **{"shape": (9, 4), "dtype": "f4"} | (odd if comm.rank == 1 else {}))

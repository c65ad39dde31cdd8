"""The exchange against numpy.pad of the global array."""

import gc

import numpy as np
import pytest

import distgpu as dg
from tests.array.samples import DTYPES, assert_identical, random_layout, values
from tests.halo.padding import block_of, prepare, random_problem, whole_shape

pytestmark = pytest.mark.mpi


def filled(comm, shape, dtype="i4", *, seed=0, corners=True, boundary=None, **layout):
    """An array with stale ghosts, and what its padded block should become."""
    a = dg.zeros(comm, shape, dtype, **layout)
    walled = values(np.random.default_rng(seed), whole_shape(a), dtype)
    return a, prepare(a, walled, 101 + comm.rank, corners, boundary)


@pytest.mark.parametrize("ndim", [1, 2, 3, 4, 5])
def test_any_shape_grid_widths_and_walls_give_numpy_pad(comm, ndim):
    rng = np.random.default_rng(ndim)
    for case in range(25 if ndim < 4 else 8):
        shape, layout, options = random_problem(rng, comm.size, ndim)
        a, expected = filled(comm, shape, DTYPES[case % len(DTYPES)], seed=case, **layout, **options)
        with dg.Halo(a, **options) as halo:
            halo.exchange()
        assert_identical(a.padded, expected)


def test_faces_of_many_tiles_arrive_whole(comm):
    a, expected = filled(comm, (37, 71, 83), "c8", grid="auto", halo=(1, 2, 3), periodic=True)
    b, long_rows = filled(comm, (6, 5003), "i1", halo=2, periodic=True)
    dg.Halo(a).exchange()
    dg.Halo(b).exchange()
    assert_identical(a.padded, expected)
    assert_identical(b.padded, long_rows)


@pytest.mark.parametrize("count", [3, 9, 130])
def test_each_field_of_a_plan_is_as_if_exchanged_alone(comm, count):
    rng = np.random.default_rng(count)
    grid = (1, comm.size)
    shapes = rng.integers(1, 9, (count, 2)).tolist()
    fields = [
        filled(
            comm, shape, DTYPES[n % len(DTYPES)], seed=n, **random_layout(rng, shape, comm.size, grid=grid)
        )
        for n, shape in enumerate(shapes)
    ]
    dg.Halo(*(a for a, _ in fields)).exchange()
    for a, expected in fields:
        assert_identical(a.padded, expected)


def test_a_periodic_axis_gives_each_side_its_own_cells(comm):
    x = np.arange(4 * comm.size)
    a = dg.distribute(comm, x, halo=1, periodic=True)
    dg.Halo(a).exchange()
    assert_identical(a.padded, np.arange(4 * comm.rank - 1, 4 * comm.rank + 5) % len(x))


def test_thin_and_empty_blocks_get_ghosts_from_far_away(comm):
    cuts = [(rank + 1) % 2 for rank in range(comm.size)]
    a = dg.distribute(comm, np.arange(sum(cuts)), cuts=cuts, halo=7, periodic=True)
    dg.Halo(a).exchange()
    assert_identical(a.padded, np.arange(a.slices[0].start - 7, a.slices[0].stop + 7) % sum(cuts))


def test_one_sided_widths_touch_only_those_cells(comm):
    a, expected = filled(comm, (9, 6), halo=[(2, 0), (0, 1)], periodic=True, corners=False)
    dg.Halo(a, corners=False).exchange()
    assert_identical(a.padded, expected)
    assert (block_of(a)[:2, -1] == 101 + comm.rank).all()


def test_staggered_fields_start_at_the_same_index(comm):
    h, expected_h = filled(comm, (7, 5), "f8", halo=1, periodic=(False, True))
    u, expected_u = filled(comm, (8, 5), "i2", like=h, halo=(2, 1), periodic=(False, True))
    dg.Halo(h, u).exchange()
    assert u.offset == h.offset
    assert_identical(h.padded, expected_h)
    assert_identical(u.padded, expected_u)


def test_a_diagonal_stencil_at_a_wall_reads_as_on_one_rank(comm):
    x = np.arange(4.0 * 11).reshape(4, 11)
    u = dg.distribute(comm, x, grid=(1, comm.size), halo=1)
    whole = np.pad(x, 1)
    whole[0, 1:-1] = -1 - x[0]
    u.padded[0, 1:-1] = comm.asarray(whole[0, 1:-1][u.slices[1]].copy())
    v = dg.zeros_like(u)
    dg.Halo(u).exchange()
    diagonal = dg.Kernel("const double[:,:] u, double[:,:] v", "v(i,j) = u(i-1,j-1) + 2 * u(i-1,j+1);")
    diagonal(u.local.shape, u, v)
    assert_identical(v.gather(None), whole[:-2, :-2] + 2 * whole[:-2, 2:])


def test_each_side_may_have_its_own_wall(comm):
    x = np.arange(35.0).reshape(7, 5)
    a = dg.distribute(comm, x, halo=2)
    dg.Halo(a, boundary=[(np.nan, "reflect"), (2.5, -0.0)]).exchange()
    whole = np.pad(np.pad(x, [(0, 2), (0, 0)], "reflect"), [(2, 0), (0, 0)], constant_values=np.nan)
    whole = np.pad(whole, [(0, 0), (2, 2)], constant_values=(2.5, -0.0))
    assert_identical(a.padded, whole[a.slices[0].start : a.slices[0].stop + 4])


def test_an_axis_of_length_0_has_nothing_to_exchange(comm):
    a = dg.zeros(comm, (0, 3), "f4", halo=1, periodic=(True, False))
    dg.Halo(a, boundary=4).exchange()
    assert_identical(a.padded, np.tile(np.float32([4, 0, 0, 0, 4]), (2, 1)))


def test_a_plan_takes_other_arrays_of_its_layout(comm):
    (a, _), (b, expected) = (filled(comm, (9, 4), seed=seed, halo=1, periodic=True) for seed in (1, 2))
    untouched = block_of(a)
    dg.Halo(a).exchange(b)
    assert_identical(a.padded, untouched)
    assert_identical(b.padded, expected)


def test_start_sends_the_values_of_that_moment(comm):
    a, expected = filled(comm, (9, 4), halo=1, periodic=True)
    halo = dg.Halo(a)
    halo.start()
    a.local[...] = -5
    halo.wait()
    expected[1:-1, 1:-1] = -5
    assert_identical(a.padded, expected)


def test_plans_in_flight_may_start_and_end_in_any_order(comm):
    fields = [filled(comm, (9, 4), seed=seed, halo=1, periodic=True) for seed in range(3)]
    halos = [dg.Halo(a) for a, _ in fields]
    rng = np.random.default_rng(comm.rank)
    for halo in rng.permutation(halos):
        halo.start()
    assert comm.allreduce(1) == comm.size
    for halo in rng.permutation(halos):
        halo.wait()
    for a, expected in fields:
        assert_identical(a.padded, expected)


def test_the_interior_needs_no_ghosts_and_the_boundary_is_the_rest(comm):
    rng = np.random.default_rng(0)
    for _ in range(20):
        shape, layout, _ = random_problem(rng, comm.size)
        a = dg.zeros(comm, shape, "f4", **layout)
        b = dg.zeros(comm, [n + 1 for n in shape], "f4", like=a, halo=layout["halo"])
        halo = dg.Halo(a, b)
        assert (halo.interior, halo.boundary) == halo.regions(a)
        for field in (a, b):
            interior, boundary = halo.regions(field)
            visits, safe = np.zeros(field.local.shape, int), np.ones(field.local.shape, bool)
            for index, n, (before, after) in zip(np.indices(safe.shape), a.local.shape, a.halo, strict=True):
                safe &= (index - before >= 0) & (index + after < n)
            visits[interior] += 1
            assert np.array_equal(visits, safe)
            for slab in boundary:
                visits[slab] += 1
            assert (visits == 1).all()


def test_a_plan_dropped_in_flight_still_delivers(comm):
    a, expected = filled(comm, (4 * comm.size, 20_000), halo=(1, 0), periodic=True)
    halo = dg.Halo(a)
    halo.start()
    if comm.rank == 0 and comm.size > 1:
        del a, halo
        gc.collect()
    else:
        halo.close()
        assert_identical(a.padded, expected)
    comm.barrier()


def test_a_block_in_host_memory_is_exchanged_there(comm):
    block = np.full(5, float(comm.rank))
    dg.Halo(dg.from_padded(comm, block, grid=(comm.size,), halo=1, periodic=True)).exchange()
    assert block.tolist() == [(comm.rank - 1) % comm.size, *[comm.rank] * 3, (comm.rank + 1) % comm.size]


def test_calls_on_other_streams_see_finished_values(comm):
    slow = dg.Kernel(
        "float value, int spins, float[:,:] u",
        "float x = value; for (int n = 0; n < spins; n++) x = sqrtf(x * x); u(i,j) = x;",
    )
    arrays = [dg.zeros(comm, (2 * comm.size, 8), "f4", halo=1, periodic=True) for _ in range(4)]
    halo, streams = dg.Halo(arrays[0]), [comm._device.new_stream() for _ in arrays]
    comm._device.stream().synchronize()
    for number, (a, stream) in enumerate(zip(arrays, streams, strict=True)):
        with stream:
            slow(a.local.shape, number + 1, 50_000, a)
            if number % 2:
                halo.exchange(a)
            else:
                halo.start(a)
                halo.wait()
    for number, (a, stream) in enumerate(zip(arrays, streams, strict=True)):
        with stream:
            assert_identical(a.padded, np.full((4, 10), number + 1, "f4"))


@pytest.mark.large
def test_a_block_may_have_more_than_2_to_the_32_cells(comm):
    a = dg.zeros(comm, (66_000 * comm.size, 66_000), "u1", halo=1, periodic=True)
    a.local[-1, -1] = 1 + comm.rank
    halo = dg.Halo(a)
    halo.exchange()
    assert [dg.to_numpy(a.padded[row, :1]).item() for row in (0, -2)] == [
        1 + (comm.rank - 1) % comm.size,
        1 + comm.rank,
    ]
    halo.accumulate()
    assert dg.to_numpy(a.local[-1, -1:]).item() == 4 * (1 + comm.rank)

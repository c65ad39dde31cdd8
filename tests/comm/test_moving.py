import functools

import numpy as np
import pytest

import distgpu as dg
from tests.comm.oracle import ALL, everyones, expected, same, values

pytestmark = pytest.mark.mpi


def test_uneven_lengths_are_inferred_also_when_they_change(routed):
    rank, size = routed.rank, routed.size
    rng = np.random.default_rng(1)
    # Few distinct lengths, so that ranks often guess the others' from an earlier call: rightly, and wrongly.
    for seed in range(12):
        lengths, root = rng.choice([0, 2, 2, 5], size), seed % size
        arrays = [values(r, (n, 3), "int16", seed) for r, n in enumerate(lengths)]
        x, whole = routed.asarray(arrays[rank]), np.concatenate(arrays)
        for counts in (None, None, lengths, lengths.tolist() if rank == root else None):
            same(routed.allgather(x, counts=counts), whole)
            same(routed.gather(x, root=root, counts=counts), whole if rank == root else None)
        source = routed.asarray(whole) if rank == root else None
        for counts in (lengths, lengths if rank == root else None):
            same(routed.scatter(source, root=root, counts=counts), arrays[rank])
        same(routed.bcast(source, root=root), whole)
        same(routed.iallgather(x).wait(), whole)


def test_alltoall_infers_what_it_receives(routed):
    rank, size = routed.rank, routed.size
    rng = np.random.default_rng(2)
    matrix = rng.integers(0, 3, (size, size))
    for seed in range(8):
        matrix[seed % size] = rng.integers(0, 3, size)
        arrays = [values(r, (matrix[r].sum(), 2), "float64", seed) for r in range(size)]
        wanted = np.concatenate(
            [np.split(a, np.cumsum(row))[rank] for a, row in zip(arrays, matrix, strict=True)]
        )
        x = routed.asarray(arrays[rank])
        for _ in range(2):
            result, received = routed.alltoall(x, counts=matrix[rank], return_counts=True)
            same(result, wanted)
            assert received.tolist() == matrix[:, rank].tolist()
        same(routed.alltoall(x, counts=matrix[rank], recv_counts=matrix[:, rank]), wanted)
        same(routed.ialltoall(x, counts=routed.asarray(matrix[rank])).wait(), wanted)


@pytest.mark.parametrize("name", ALL)
def test_out_receives_the_result_of_both_forms(routed, name):
    root = routed.size // 2
    options = {"root": root} if name in ("reduce", "bcast", "gather", "scatter") else {}
    for seed in range(3):
        arrays = everyones(routed, (7, 2), "int64", seed)
        wanted, x = expected(name, routed, arrays, root=root), routed.asarray(arrays[routed.rank])
        for blocking in (True, False):
            out = routed.zeros((1,) if wanted is None else wanted.shape, "int64")
            result = getattr(routed, name if blocking else f"i{name}")(x, out=out, **options)
            assert (result if blocking else result.wait()) is (None if wanted is None else out)
            same(out, np.zeros(1, "int64") if wanted is None else wanted)
        same(x, arrays[routed.rank])


def test_bcast_and_alltoall_work_in_place(routed):
    for name in ("bcast", "alltoall") * 2:
        arrays = everyones(routed, (routed.size * 300,))
        x = routed.asarray(arrays[routed.rank].copy())
        assert getattr(routed, name)(x, out=x) is x
        same(x, expected(name, routed, arrays))


def test_bcast_fills_out_where_x_is_none(routed):
    for seed in range(2):
        wanted, out = values(0, (4,), seed=seed), routed.zeros(4, "float32")
        routed.bcast(routed.asarray(wanted) if routed.rank == 0 else None, out=out)
        same(out, wanted)


@pytest.fixture(scope="module")
def large(comm):
    """large(name) is this rank's input and its result, which are the same on every route."""

    @functools.cache
    def make(name):
        length = (9 << 20) // 4 // (comm.size if name == "allgather" else 1) + 3
        arrays = [np.arange(length, dtype="int32") * (rank + 1) for rank in range(comm.size)]
        return arrays[comm.rank], expected(name, comm, arrays)

    return make


@pytest.mark.parametrize("name", ["allreduce", "exscan", "bcast", "allgather", "alltoall"])
def test_more_than_the_pinned_block_holds_arrives_whole(routed, large, name):
    given, wanted = large(name)
    x = routed.asarray(given.copy())
    result = routed.ialltoall(x).wait() if name == "alltoall" else getattr(routed, name)(x)
    same(result, wanted)


@pytest.mark.parametrize("length", [1000, 1 << 18])
def test_an_uneven_alltoall_may_lie_on_both_sides_of_a_crossover(length):
    with dg.init() as world:
        world._peers.routes.tuned[world._device] = {"alltoall": [(0, "staged"), (1024, "composed")]}
        for heavy in (0, 0, world.size - 1):
            counts = [[length if rank == heavy else 1] * world.size for rank in range(world.size)]
            x = world.full(sum(counts[world.rank]), world.rank, "int32")
            wanted = np.repeat(np.arange(world.size, dtype="int32"), [sent[0] for sent in counts])
            same(world.alltoall(x, counts=counts[world.rank]), wanted)
            same(world.ialltoall(x, counts=counts[world.rank]).wait(), wanted)

import gc
import re
import weakref

import numpy as np
import pytest

import distgpu as dg
from tests.graph.programs import BELOW, MIX, SMOOTH


def edges(graph):
    return {(int(a), int(b)) for a, b in re.findall(r"n(\d+) -> n(\d+)", graph.to_dot())}


def test_edges_follow_the_memory_of_overlapping_views(comm):
    x, y, z = (comm.zeros(8) for _ in range(3))
    graph = dg.Graph(comm)
    graph.add(MIX, 4, 1.0, 0, x[:4], y[::2])
    graph.add(MIX, 4, 1.0, 0, x[:4], y[1::2])  # Interleaved with the first, and reading what it reads.
    graph.add(MIX, 1, 1.0, 0, y[2:3], z[:1])  # Reads what 0 wrote.
    third = graph.copy(x[3:5], z[6:])  # Overwrites what 0 and 1 read.
    graph.add(MIX, 1, 1.0, 0, x[7:], z[1:2], after=[third])
    graph.host(print, name='says "nothing"')
    graph.add(comm.allreduce, x, out=x)
    assert edges(graph) == {(0, 2), (0, 3), (1, 3), (3, 4), (2, 5), (4, 5), (5, 6)}
    assert r"5: says \"nothing\"" in graph.to_dot()


def test_a_kernel_on_a_distarray_depends_on_its_ghost_cells(comm):
    u, v = (dg.zeros(comm, 4 * comm.size, "float64", halo=1) for _ in "uv")
    graph = dg.Graph(comm)
    graph.copy(u.padded[:1], comm.ones(1))
    graph.add(SMOOTH, 4, u, v)
    assert edges(graph) == {(0, 1)}


@pytest.mark.mpi
def test_until_ends_the_launch_when_the_flag_is_true_on_every_rank(world):
    x, flag, zero = world.full(1, 2.0 ** (3 + world.rank)), world.zeros(1, "bool"), world.zeros(1)
    graph = dg.Graph(world)
    graph.add(MIX, 1, 0.0, 0, zero, x)
    graph.add(BELOW, 1, x, 1.0, flag)
    assert graph.launch(2, until=flag) == 2
    assert graph.launch(100, until=flag) == 1 + world.size
    assert graph.launch(100, until=flag, check_every=7) == 7
    assert dg.to_numpy(x) == 2.0 ** (world.rank - world.size - 7)


def test_a_host_node_sees_the_present_value_and_sets_the_next(world):
    x, one, seen = world.zeros(1), world.ones(1), []
    graph = dg.Graph(world)
    step = graph.parameter("uint8", 1, increment=1)

    def adapt():
        seen.append((step.value, dg.to_numpy(x).item()))
        if step.value == 2:
            step.set(10)

    graph.add(MIX, 1, step, 0, one, x)
    graph.host(adapt, reads=[x])
    graph.launch(4)
    assert seen == [(1, 1), (2, 2.5), (10, 11.25), (11, 16.625)]
    MIX(1, step, 0, one, x)
    assert dg.to_numpy(x) == 16.625 / 2 + 12


def test_a_parameter_that_outgrows_its_use_stops_the_launch(world):
    x = world.zeros(1)
    graph = dg.Graph(world)
    count = graph.parameter("int64", 2**31 - 1, increment=1)
    graph.add(MIX, 1, 0.0, count, x, x)
    with pytest.raises(ValueError, match="n is a int32_t, which cannot hold 2147483648"):
        graph.launch(3)
    assert dg.to_numpy(x) == 2**31 - 1


@pytest.mark.mpi
def test_noise_in_a_graph_follows_the_step(comm):
    def scene():
        rng, rows = np.random.default_rng(comm.rank), (5, 0, 3)[comm.rank % 3]
        shapes = [(rows, 3), (rows, 3), (rows, 4), (rows,)]
        return dg.Gaussians(
            comm, *(comm.asarray(rng.normal(size=s) - 3 * (s == (rows,)), "f4") for s in shapes)
        )

    eager, recorded, graph = scene(), scene(), dg.Graph(comm)
    graph.add(recorded.add_noise, 0.5, step=graph.parameter("int64", 4, increment=1), seed=9)
    graph.launch(3)
    for step in (4, 5, 6):
        eager.add_noise(0.5, step=step, seed=9)
    means = [g.gather(None)["means"] for g in (recorded, eager, scene())]
    assert means[0].tobytes() == means[1].tobytes() != means[2].tobytes()
    recorded["means"] = comm.zeros(recorded["means"].shape, "f4")
    with pytest.raises(ValueError, match="replaced"):
        graph.launch()


@pytest.mark.mpi
def test_counts_are_learnt_when_built_and_smaller_communicators_take_part(world):
    rank, size = world.rank, world.size
    x, joined, total = world.full(rank, 1.0 + rank), world.zeros(size * (size - 1) // 2), world.zeros(1)
    with world.split(rank % 2) as half, dg.Graph(world) as graph:
        graph.add(world.allgather, x, out=joined)
        graph.add(world.barrier)
        if rank % 2 == 0:
            graph.add(half.allreduce, world.ones(1), out=total)
        graph.launch(2)
        assert dg.to_numpy(joined).tolist() == [1.0 + r for r in range(size) for _ in range(r)]
        assert dg.to_numpy(total) == (0 if rank % 2 else half.size)


@pytest.mark.mpi
def test_a_graph_outlives_its_halo_and_keeps_its_arrays(comm):
    u = dg.distribute(comm, comm.asarray(np.arange(2.0 * comm.size)), root=None, halo=1, periodic=True)
    source, x = np.full(3, 4.0), np.zeros(3)
    graph, alive = dg.Graph(comm), weakref.ref(source)
    graph.copy(x, source)
    with dg.Halo(u) as halo:
        graph.add(halo.exchange)
    del source, halo
    gc.collect()
    graph.launch()
    assert x.tolist() == [4, 4, 4]
    assert dg.to_numpy(u.padded).tolist() == [(2 * comm.rank + n) % (2 * comm.size) for n in (-1, 0, 1, 2)]
    graph.close()
    gc.collect()
    assert alive() is None


def test_scans_and_sums_of_many_tiles_replay(comm):
    values = np.random.default_rng(0).integers(0, 1 << 40, 300_000)
    x, total, graph = comm.asarray(values.copy()), comm.zeros(1, "int64"), dg.Graph(comm)
    graph.add(dg.cumsum, x, out=x)
    graph.add(dg.sum, x, out=total)
    graph.launch(3)
    expected = values.cumsum().cumsum().cumsum()
    assert np.array_equal(dg.to_numpy(x), expected) and dg.to_numpy(total) == expected.sum()


def test_a_native_node_gets_the_backends_own_queue(comm):
    x, given = comm.zeros(1), []
    graph = dg.Graph(comm)
    graph.native(given.append, writes=[x])
    graph.launch(3)
    assert len(given) == (1 if comm._device.captures else 3)
    assert given[0] > 0 if comm._device.captures else given[0] is comm._device.stream().native


def test_the_calls_are_ranges_on_a_profilers_timeline(mpiexec):
    script = """if 1:
        import types, distgpu as dg
        from distgpu.backends import _nvtx
        marks = types.SimpleNamespace(RangePush=print, RangePop=lambda: print("end"))
        _nvtx._nvtx = lambda: marks
        comm = dg.init("host")
        x = comm.xp.ones(2)
        graph = dg.Graph(comm)
        graph.add(dg.cumsum, x, out=x)
        dg.random.uniform(comm, 0, seed=0)
        print(graph.launch(), x)"""
    lines = mpiexec(None, "-c", script, env={"DISTGPU_NVTX": "1"}).stdout.splitlines()
    assert lines[:2] == ["distgpu.init", "end"] and lines[-1] == "1 [1. 2.]"
    assert {"distgpu.Graph.launch", "distgpu.random.uniform"} <= set(lines)
    assert 2 * lines.count("end") == len(lines) - 1

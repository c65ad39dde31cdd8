"""What only real stream capture can show."""

import numpy as np
import pytest

import distgpu as dg
from distgpu.comm import peers_of
from examples.native_blas import native_product
from tests.graph.programs import MIX, SMOOTH
from tests.graph.test_mistakes import still_works

pytestmark = pytest.mark.gpu


def test_a_blas_call_between_two_kernels_is_captured_once_and_replays(comm):
    matrix = np.random.default_rng(0).integers(-2, 3, (5, 5)).astype(float)
    a, x, y, z, one = comm.asarray(matrix), comm.zeros(5), comm.zeros(5), comm.zeros(5), comm.ones(5)
    product, calls, graph = native_product(comm, a, x, y), [], dg.Graph(comm)
    graph.add(MIX, 5, 1.0, 0, one, x)
    graph.native(lambda stream: calls.append(product(stream)), reads=[a, x], writes=[y])
    graph.add(MIX, 5, 1.0, 0, y, z)
    graph.build()
    assert not x.any() and not y.any()
    graph.launch(5)
    u = w = np.zeros(5)
    for _ in range(5):
        u = u / 2 + 1
        w = w / 2 + matrix @ u
    assert dg.to_numpy(z).tolist() == w.tolist()
    assert len(calls) == len(graph._replay.actions) == 1


def test_cupys_temporaries_in_a_native_node_belong_to_the_graph(comm):
    x, graph = comm.ones(1000), dg.Graph(comm)
    graph.native(lambda _: comm.xp.add(x * 2, x + 1, out=x), writes=[x])
    graph.build()
    others = [comm.full(1000, 7.0) for _ in range(8)]
    graph.launch(2)
    assert (x == 13).all() and all((other == 7).all() for other in others)


@pytest.mark.parametrize("deed", ["wait", "read", "default stream", "swallowed"])
def test_what_capture_forbids_names_the_node_and_leaves_the_device_usable(comm, deed):
    cuda, x, y, graph = comm.xp.cuda, comm.ones(4), comm.ones(4), dg.Graph(comm)

    def misbehave(stream):
        if deed == "read":
            float(x[0])
        elif deed == "default stream":
            with cuda.Stream.null:
                x.fill(5)
        else:
            try:
                cuda.runtime.streamSynchronize(stream)
            except cuda.runtime.CUDARuntimeError:
                if deed == "wait":
                    raise

    graph.add(MIX, 4, 1.0, 1, y, y)
    graph.native(misbehave, writes=[x])
    with pytest.raises(dg.Error, match=r"native node 1 \(misbehave\)"):
        graph.launch()
    assert x.tolist() == y.tolist() == [1] * 4
    assert still_works(comm)


def test_launches_follow_the_current_stream_of_cupy_and_of_torch(comm, need):
    torch, cupy = need("torch"), comm.xp
    x, y = torch.zeros(1 << 22, dtype=torch.float64, device="cuda"), comm.zeros(1 << 22)
    graph = dg.Graph(comm)
    graph.add(MIX, 1 << 22, 1.0, 0, x, y)
    graph.build()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(20_000_000)
        x.fill_(4)
        graph.launch(2)
        assert (y == 6).all()


def test_more_branches_than_streams_all_run(comm):
    x, one, graph = comm.zeros(100), comm.ones(1), dg.Graph(comm)
    for at in range(100):
        graph.add(MIX, 1, float(at), 0, one, x[at : at + 1])
    graph.add(dg.cumsum, x, out=x)
    graph.launch()
    assert x.tolist() == np.cumsum(np.arange(100)).tolist()


@pytest.mark.parametrize("read_only_cache", [False, True])
def test_kernels_that_start_early_still_wait_for_a_slow_predecessor(comm, monkeypatch, read_only_cache):
    from distgpu.backends import _capture, _early_start

    def spy(captured, *rest):
        _early_start.start_early(captured, *rest)
        early.extend(kind != 0 for _, _, kind in _early_start._edges(captured))

    if comm.backend != "cuda" or int(comm.xp.cuda.Device().compute_capability) < 90:
        pytest.skip("needs compute capability 9.0")
    early, n = [], 3000
    monkeypatch.setattr(_capture, "start_early", spy)
    load = "__ldg(x + (i + 300) % n)" if read_only_cache else "x[(i + 300) % n]"
    shift = dg.Kernel(
        "int64 pause, int64 n, const int64* x, int64* y",
        f"for (int64_t began = clock64(); clock64() - began < pause;) {{}} y[i] = {load} + i;",
    )
    x, y, graph = comm.zeros(n, "int64"), comm.zeros(n, "int64"), dg.Graph(comm)
    # A quick kernel after a slow one could read too soon, and also overwrite too soon.
    for pause in (100_000, 0, 0, 100_000, 0, 0):
        graph.add(shift, n, pause, n, x, y)
        x, y = y, x
    graph.launch(20)
    expected = np.zeros(n, "int64")
    for _ in range(6 * 20):
        expected = np.roll(expected, -300) + np.arange(n)
    assert x.tolist() == expected.tolist()
    assert early == [not read_only_cache] * 5


@pytest.mark.mpi(min_size=2)
def test_only_routes_on_the_stream_have_halos_and_collectives_inside_one_device_graph(world):
    n = 4 * world.size
    whole, total = np.arange(float(n)), world.zeros(1)
    u = dg.distribute(world, world.asarray(whole), root=None, halo=1, periodic=True)
    v, graph = dg.zeros_like(u), dg.Graph(world)
    graph.add(dg.Halo(u).exchange)
    graph.add(SMOOTH, 4, u, v)
    graph.copy(u, v)
    graph.add(world.allreduce, u.local[:1], out=total)
    graph.launch(5)
    for _ in range(5):
        whole = (np.roll(whole, 1) + 2 * whole + np.roll(whole, -1)) / 4 + 1
    assert u.gather(None).tolist() == whole.tolist() and total.item() == whole[::4].sum()
    assert (len(graph._replay.actions) == 1) == (world.size == 1 or peers_of(world).on_stream)

"""The values of `numpy.fft`, from any layout."""

import contextlib

import numpy as np
import pytest

import distgpu as dg
from tests.array.samples import random_grid
from tests.fft.cases import assert_close, check_case, noise

pytestmark = pytest.mark.mpi


@pytest.fixture
def rng():
    return np.random.default_rng(19)


@pytest.mark.parametrize("seed", range(20))
def test_functions_and_plans_equal_numpy_and_touch_nothing_else(comm, seed):
    if comm.backend == "sycl" and seed >= 8:
        pytest.skip("these add layouts, which all backends share, and dpnp would compile more kernels")
    check_case(comm, seed)


@pytest.mark.once
@pytest.mark.parametrize(
    ("shape", "dtype"), [((70, 33, 64), "D"), ((40, 64, 131), "f"), ((3, 300, 260), "d"), ((3 << 15,), "d")]
)
def test_arrays_of_several_tiles(comm, rng, shape, dtype, monkeypatch):
    monkeypatch.setattr(dg.backends.HOST, "units", 2)
    x = noise(rng, shape, dtype)
    plan = dg.fft.Plan(a := dg.distribute(comm, x, root=None))
    s = plan.forward(a)
    assert_close(s, (np.fft.fftn if dtype == "D" else np.fft.rfftn)(x), np.result_type(dtype, "F"))
    assert_close(plan.backward(s), x, x.dtype)


@pytest.mark.once
@pytest.mark.parametrize(("dtype", "result"), [("i2", "D"), ("?", "D"), ("f2", "F")])
def test_other_numbers_get_numpys_precision(comm, rng, dtype, result):
    a = dg.distribute(comm, x := noise(rng, (6, 5), "i2").astype(dtype), root=None)
    assert_close(dg.fft.ifftn(a), np.fft.ifftn(x.astype("d")), result)
    assert_close(dg.fft.rfftn(a, axes=[1, 0]), np.fft.rfftn(x.astype("d"), axes=[1, 0]), result)


def test_no_axes_and_no_cells(comm, rng):
    x = noise(rng, (5, 4), "D")
    assert_close(dg.fft.fftn(dg.distribute(comm, x, root=None), axes=()), x, "D")
    assert dg.fft.rfftn(dg.zeros(comm, (6, 0)), axes=0).shape == (4, 0)


def test_numpys_own_functions_take_a_distarray(comm, rng):
    a = dg.distribute(comm, x := noise(rng, (4, 6, 5), "d"), root=None)
    assert_close(np.fft.ifftn(a, norm="ortho"), np.fft.ifftn(x, norm="ortho"), "D")
    s = np.fft.rfftn(a, None, (1, 2))
    assert_close(np.fft.irfftn(s, (6, 5), (1, 2)), x, "d")
    assert_close(np.fft.irfftn(s), np.fft.irfftn(s.gather(None)), "d")
    assert_close(np.fft.irfft2(s, (-1, 5)), x, "d")
    assert_close(np.fft.fft(a, axis=0, norm="ortho"), np.fft.fft(x, axis=0, norm="ortho"), "D")
    with pytest.raises(dg.Error, match="neither pads nor crops"):
        np.fft.fftn(a, (4 if comm.rank else 8,), (0,))


def test_out_may_share_the_inputs_memory(comm, rng):
    a = dg.distribute(comm, x := noise(rng, (7, 9), "D"), root=None)
    dg.fft.Plan(a[:, 1:], axes=1).forward(a[:, 1:], out=a[:, :-1])
    assert_close(a[:, :-1], np.fft.fft(x[:, 1:]), "D")


def test_frequencies_differentiate_a_wave(comm, rng):
    a = dg.zeros(comm, (9, 3, 8), grid=random_grid(rng, comm.size, 3), halo=1, periodic=True)
    y, _, x = np.ogrid[:9, :3, :8]
    phase = 2 * np.pi * (-2 * y / 9 + 3 * x / 8) + np.zeros(a.shape)
    a[...] = np.sin(phase)
    plan = dg.fft.Plan(a, axes=(2, 0))
    s, (fx, fy) = plan.forward(a), plan.frequencies((0.5, 0.25))
    np.testing.assert_array_equal(dg.to_numpy(fx), np.fft.fftfreq(8, 0.5).reshape(1, 1, 8))
    np.testing.assert_array_equal(dg.to_numpy(fy), np.fft.rfftfreq(9, 0.25).reshape(5, 1, 1))
    slope = plan.backward(s * (2j * np.pi * fx))
    assert_close(slope, 2 * np.pi * 3 / 4 * np.cos(phase), "d")
    assert (slope.cuts, slope.halo, slope.periodic) == (a.cuts, a.halo, a.periodic)
    own = plan.frequencies(0.5, whole=False)[0]
    np.testing.assert_array_equal(dg.to_numpy(own), dg.to_numpy(fx)[..., s.slices[2]])


@pytest.mark.parametrize("shape", [(10, 7, 6), (36,)])
def test_a_graph_replays_transforms_that_share_a_plan(comm, rng, shape):
    a, b, c = (dg.zeros(comm, shape, "f", halo=1) for _ in range(3))
    plan = dg.fft.Plan(a)
    s, t = plan.forward(a), plan.forward(b)
    graph = dg.Graph(comm)
    graph.add(plan.forward, a, out=s)
    graph.add(plan.forward, b, t)
    graph.add(plan.backward, s, out=c)
    for _ in range(2):
        a[...], b[...] = x, y = noise(rng, (2, *shape), "f")
        graph.launch()
        assert_close(t, np.fft.rfftn(y.astype("d")), "F")
        assert_close(c, x, "f")


def test_a_plan_allocates_nothing_in_a_step(comm, monkeypatch):
    plan = dg.fft.Plan(a := dg.ones(comm, (8, 6, 10), halo=1))
    s, asked = plan.forward(a), []
    plan.backward(s, out=a), plan.forward(a, out=s)
    device = s._buffer.device
    for name in ("array", "allocate"):
        monkeypatch.setitem(vars(device), name, lambda *what: asked.append(what))
    on_gpu = comm.backend in ("cuda", "hip")
    with comm.xp.cuda.using_allocator(asked.append) if on_gpu else contextlib.nullcontext():
        plan.backward(s, out=a), plan.forward(a, out=s)
    assert not asked


@pytest.mark.once
def test_tensors_give_tensors(comm, rng, need):
    torch = need("torch")
    x = noise(rng, (2 * comm.size, 6), "f")
    block = torch.from_numpy(x[2 * comm.rank :][:2]).to("cuda" if comm.backend in ("cuda", "hip") else "cpu")
    plan = dg.fft.Plan(a := dg.from_local(comm, block))
    s = plan.forward(a)
    assert isinstance(s.local, torch.Tensor)
    assert_close(s, np.fft.rfftn(x), "F")
    assert_close(plan.backward(s), x, "f")

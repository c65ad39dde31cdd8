"""An array that stands for a scalar is read in each run."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import distgpu as dg
from tests.gaussians import oracle
from tests.gaussians.scenes import spread
from tests.graph.programs import MIX

pytestmark = pytest.mark.mpi


def store(world, array, value):
    with dg.Graph(world) as graph:
        graph.copy(array, world.full(array.shape, value, array.dtype))
        graph.launch()


def test_a_time_step_from_a_maximum_is_used_in_the_same_run(world):
    x = np.arange(1.0, 7)
    u, dt = dg.distribute(world, x, root=None), world.full((), np.nan)
    graph = dg.Graph(world)
    graph.add(dg.max, u, out=dt)
    graph.add(MIX, u.local.shape, dt, 1, u, u)
    graph.launch(3)
    for _ in range(3):
        x = x / 2 + x.max() * x + 1
    assert_array_equal(u.gather(root=None), x)


@pytest.mark.parametrize(
    ("real", "whole"), [("float16", "int8"), ("int64", "int64"), ("float32", "uint64"), ("bool", "int32")]
)
@pytest.mark.parametrize("on_host", [False, True])
def test_any_dtype_and_place_is_converted_as_in_an_eager_call(world, real, whole, on_host):
    make = np.zeros if on_host else world.zeros
    a, n, y = make((), real), make(1, whole), world.zeros(2)
    graph = dg.Graph(world)
    graph.add(MIX, 2, a, n, world.ones(2), y)
    expected = 0
    for value in (1, 0, 3):
        for array in (a, n):
            array.fill(value) if on_host else store(world, array, value)
        graph.launch()
        expected = expected / 2 + float(np.array(value).astype(real)) + value
        assert dg.to_numpy(y).tolist() == [expected] * 2


def test_only_a_value_that_might_not_fit_goes_through_the_host(world):
    def host_steps(dtype):
        graph = dg.Graph(world)
        graph.add(MIX, 1, world.zeros(()), world.zeros((), dtype), world.ones(1), world.ones(1))
        graph.build()
        return sum(atom.on_host for atom in graph._replay._memory[1])

    assert (host_steps("int16"), host_steps("int64")) == (0, 1)


def test_a_value_that_does_not_fit_is_refused_in_its_run(world):
    n, y = world.full((), 2**31, "int64"), world.zeros(1)
    graph = dg.Graph(world)
    graph.add(MIX, 1, 0.0, n, y, y)
    with pytest.raises(ValueError, match="cannot hold 2147483648"):
        graph.launch()
    store(world, n, -5)
    graph.launch()
    assert dg.to_numpy(y) == -5
    with pytest.raises(TypeError, match="n is a int32_t"):
        dg.Graph(world).add(MIX, 1, 0.0, world.zeros(()), y, y)


def test_a_kernel_that_overwrites_its_scalar_sees_the_value_from_before(world):
    y = world.ones(5000)
    graph = dg.Graph(world)
    graph.add(MIX, 5000, y[(slice(0, 1),)], 0, world.ones(5000), y)
    graph.launch(2)
    assert set(dg.to_numpy(y)) == {2.25}


def test_noise_reads_its_scale_and_step_in_each_run(comm):
    recorded, eager = (spread(comm, oracle.scene(40)) for _ in range(2))
    scale, step = comm.zeros(()), comm.zeros((), "int64")
    graph = dg.Graph(comm)
    graph.add(recorded.add_noise, scale, step=step, opacity_k=0.0)
    for number in (1, 2):
        scale[...], step[...] = number / 2, number
        graph.launch()
        eager.add_noise(number / 2, step=number, opacity_k=0.0)
    assert_array_equal(dg.to_numpy(recorded["means"]), dg.to_numpy(eager["means"]))


def test_an_array_as_the_extent_warns_that_it_is_read_once(comm):
    with pytest.warns(UserWarning, match="extent now"):
        dg.Graph(comm).add(MIX, np.array(1), 0.0, 0, comm.ones(1), comm.ones(1))

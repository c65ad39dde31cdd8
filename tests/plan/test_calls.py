"""The prepared call: what a repeated call reuses."""

import copy
import gc
import weakref

import numpy as np
import pytest

import distgpu as dg
from distgpu.plan import Call

pytestmark = pytest.mark.mpi

FILL = dg.Kernel("double a, double* y", "y[i] = a;", name="fill")


@pytest.fixture
def prepared(monkeypatch):
    """The names of the calls that had to be prepared."""
    names, read = [], Call.read
    monkeypatch.setattr(Call, "read", lambda call, *rest: names.append(call.claim.name) or read(call, *rest))
    return names


def test_a_loops_extent_is_no_part_of_the_key(comm, prepared):
    y = comm.zeros(200)
    FILL(1, 0.0, y)
    prepared.clear()
    for extent in range(200, 0, -1):
        FILL(extent, float(extent), y)
    assert not prepared and dg.to_numpy(y).tolist() == list(range(1, 201))


def test_hundreds_of_shapes_are_each_prepared_once(comm, prepared):
    with comm.split(0) as world:
        arrays = [world.ones(length) for length in range(1, 301)]
        for x in arrays * 2:
            assert dg.to_numpy(world.allreduce(x)).tolist() == [world.size] * len(x)
    assert prepared.count("allreduce") == len(arrays)


def test_a_repeated_call_works_on_the_new_addresses(comm, prepared):
    pairs = [(comm.full(3, float(number)), comm.zeros(3)) for number in range(4)]
    for x, out in pairs:
        dg.cumsum(x, out=out)
    assert prepared.count("cumsum") <= 1
    assert np.array_equal([dg.to_numpy(out) for _, out in pairs], np.outer(range(4), (1, 2, 3)))


def test_dropped_kernels_and_closed_halos_free_their_plans_at_once(comm):
    u, kernel = dg.zeros(comm, 4 * comm.size, halo=1, periodic=True), copy.copy(FILL)
    halo = dg.Halo(u)
    halo.exchange()
    kernel(4, 1.0, u)
    caches = kernel._by_axes[1].plans, halo._operations["exchange"].plans
    plans = [weakref.ref(prepared.plan) for cache in caches for prepared in cache.values()]
    gc.disable()
    try:
        halo.close()
        del kernel, caches
        assert [plan() for plan in plans] == [None, None]
    finally:
        gc.enable()

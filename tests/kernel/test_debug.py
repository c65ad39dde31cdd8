"""DISTGPU_DEBUG=1: indices outside an array, and ghost cells that are out of date."""

import re

import numpy as np
import pytest

import distgpu as dg
from distgpu.plan import Debug
from tests.kernel.jit_samples import EXACT, relax

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def debug(comm, monkeypatch):
    monkeypatch.setenv("DISTGPU_DEBUG", "1")
    monkeypatch.setattr(Debug, "on", True)


def scatter(i, places, y):
    y[places[i]] = 1


@pytest.mark.parametrize("place", [4, -1, 1 << 40])
@pytest.mark.parametrize(
    ("make", "line"),
    [
        (lambda: dg.jit(scatter), r"line \d+: y\[places\[i\]\] = 1"),
        (lambda: dg.Kernel("const long* places, double* y", "\ny[places[i]] = 1;", name="scatter"), "line 2"),
        (lambda: dg.Kernel("long[:] places, double[:] y", "y(places(i)) += 1;", name="scatter"), "line 1"),
    ],
)
def test_a_bad_index_is_named_and_not_followed(comm, make, line, place):
    memory, kernel = comm.zeros(8), make()
    with pytest.raises(IndexError, match=rf"(?s)scatter: y.{place}. lies outside.*\(4,\).*{line}"):
        kernel(2, comm.asarray([place, 0]), memory[2:6])
    kernel(1, comm.asarray([3, 0]), memory[2:6])
    assert dg.to_numpy(memory).tolist() == [0, 0, 1, 0, 0, 1, 0, 0]


@pytest.mark.mpi
def test_each_axis_ends_with_its_ghost_cells_in_a_graph_and_a_reduction_too(comm):
    @dg.jit
    def look(i, u, by):
        return u[i, by]

    u, out = dg.zeros(comm, (comm.size, 3), halo=2), comm.zeros(())
    dg.reduce(look, 1, u, 4)
    with pytest.raises(
        IndexError, match=re.escape("u[0, 5] lies outside the array, which has the shape (1, 3)")
    ):
        look(1, u, 5)
    with dg.Graph(comm) as graph:
        graph.add(look, 1, u, -3)
        with pytest.raises(IndexError, match=re.escape("u[0, -3]")):
            graph.launch()
    with pytest.raises(IndexError, match=re.escape("u[0, 5]")):
        dg.reduce(look, 1, u, 5 * (comm.rank == 0), out=out)
    with dg.Graph(comm) as graph:
        graph.add(dg.reduce, look, 1, u, 5 * (comm.rank == 0), out=out)
        with pytest.raises(IndexError, match=re.escape("u[0, 5]")):
            graph.launch()
    assert comm.allreduce(1) == comm.size


@pytest.mark.parametrize("function", EXACT)
def test_checks_change_no_result(comm, function):
    x = np.random.default_rng(1).normal(size=(40, 3))
    expected, y = np.zeros_like(x), comm.zeros(x.shape)
    for i in range(len(x)):
        function(i, x, expected)
    dg.jit(function)(len(x), comm.asarray(x), y)
    assert dg.to_numpy(y).tolist() == expected.tolist()


@pytest.mark.mpi
def test_a_ghost_cell_is_stale_from_a_write_until_an_exchange(comm):
    u = dg.zeros(comm, (4 * comm.size, 4), halo=1, periodic=True)
    v, step, halo = dg.zeros_like(u), dg.jit(relax._python), dg.Halo(u)
    block = u.local.shape
    step(block, u, v, 1.0)
    step(halo.interior, v, u, 1.0)
    for write in (lambda: step(block, dg.zeros_like(u), v, 1.0), lambda: dg.cumsum(u, 0, out=v)):
        write()
        with pytest.warns(UserWarning, match="relax reads a ghost cell of u that has not been exchanged"):
            step(block, v, u, 1.0)
        halo.exchange(v)
        step(block, v, u, 1.0)
    halo.start()
    halo.wait()
    step(block, u, v, 1.0)


@pytest.mark.mpi
def test_corners_count_only_if_exchanged_and_walls_are_the_users(comm):
    @dg.jit
    def diagonal(i, j, u, v):
        v[i, j] = u[i - 1, j - 1]

    for periodic, corners in [(True, False), (True, True), ((True, False), False)]:
        u = dg.zeros(comm, (2 * comm.size, 3), halo=1, periodic=periodic)
        diagonal(u.local.shape, dg.zeros_like(u), u)
        dg.Halo(u, corners=corners).exchange()
        if periodic is True and not corners:
            with pytest.warns(UserWarning, match="corners=True"):
                diagonal(u.local.shape, u, dg.zeros_like(u))
        else:
            diagonal(u.local.shape, u, dg.zeros_like(u))

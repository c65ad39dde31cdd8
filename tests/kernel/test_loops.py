"""The forms of the loop around a body: large and thin ones, and those over arrays that overlap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distgpu as dg
from tests.kernel.programs import COMPLEX, EXTREMES, SHIFTED


@pytest.mark.parametrize(
    "shape", [(131, 67, 130), (9, 3, 40_001), (2, 700, 801), (1030, 1, 1030), (1100, 1001, 1)]
)
@pytest.mark.parametrize("last", [1, 2])
def test_a_large_loop_visits_each_cell_once(comm, shape, last):
    @dg.jit
    def count(i, j, k, u):
        u[i, j, k] += 1 + i + 2 * j + 3 * k
        return u[i, j, k], i + j + k

    memory = comm.zeros((shape[0] + 1, shape[1] + 2, shape[2] * last + 3), "int32")
    u, expected = memory[:, :, ::last], np.zeros(memory.shape, "int32")
    box = slice(1, shape[0] + 1), slice(0, shape[1]), slice(1, shape[2] + 1)
    i, j, k = np.ogrid[box]
    expected[:, :, ::last][box] = 2 * (1 + i + 2 * j + 3 * k)
    count(box, u)
    total, furthest = dg.reduce(count, box, u, op=("sum", "max"))
    assert_array_equal(dg.to_numpy(memory), expected)
    assert (int(total), int(furthest)) == (expected.sum(), sum(shape) - 1)


def test_a_large_stencil_has_numpys_bits(comm):
    x, y = np.random.default_rng(0).normal(size=(2, 130, 99, 101))
    v = comm.asarray(y.copy())
    SHIFTED((slice(1, 130), slice(2, 99), 100), 1, 2, -1, comm.asarray(x), v)
    y[1:, 2:, :100] = x[:-1, :-2, 1:]
    assert_array_equal(dg.to_numpy(v), y)


@pytest.mark.parametrize("shape", [(3, 5), (1031, 1025)])
def test_one_array_may_be_two_arguments_after_calls_where_it_was_not(comm, shape):
    kernel = dg.Kernel("float[:,:] a, const float[:,:] b", "a(i,j) = b(i,j) + 1; a(i,j) += b(i,j);")
    a, b = comm.zeros(shape, "float32"), comm.ones(shape, "float32")
    with dg.Graph(comm) as graph:
        graph.add(kernel, shape, a, a)
        for call, value in [
            (lambda: kernel(shape, a, b), 3),
            (lambda: kernel(shape, a, a), 8),
            (graph.launch, 18),
        ]:
            call()
            assert (dg.to_numpy(a) == value).all()


def test_complex_arithmetic_in_c(comm):
    a, b = np.random.default_rng(1).normal(size=(2, 50, 2)).view(complex)[..., 0]
    out = comm.zeros((6, 50), complex)
    COMPLEX(50, comm.asarray(a.copy()), comm.asarray(b.astype("c8")), out)
    b = b.astype("c8")
    expected = [
        a * a - a,
        a / (a + a.conj() * a),
        np.exp(a),
        np.log(-a),
        np.sqrt(a) * abs(a),
        b * b / b.conj(),
    ]
    assert_allclose(dg.to_numpy(out)[:5], expected[:5], 1e-13)
    assert_allclose(dg.to_numpy(out)[5], expected[5], 1e-6)


def test_atomic_extremes_in_c_and_a_users_own_of_that_name(comm):
    x = np.random.default_rng(2).normal(size=9999) * 1000
    ends, top = comm.zeros(2), comm.zeros(1, "int32")
    EXTREMES(len(x), comm.asarray(x), ends, top)
    assert [*dg.to_numpy(ends), *dg.to_numpy(top)] == [x.min(), x.max(), int(x.max())]
    own = "DG_FN void atomic_max(double* p, double a, double b) { *p = a + b; }"
    dg.Kernel("double* y", "atomic_max(y + i, 3, 4);", preamble=own)(2, ends)
    assert dg.to_numpy(ends).tolist() == [7, 7]

"""C and calls that compile and run, but would mean something else than their author does."""

import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import distgpu as dg
from distgpu.backends._host import HOST
from distgpu.kernel._variant import loop_shape
from tests.kernel.programs import AXPY, FILL, NAMESAKES, SHIFTED

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.mpi
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 4, 1), (2, 1, 3), (5, 2, 1), (3, 3, 3)])
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("halo", [1, (1, 0, 0), (0, 1, 0)], ids=str)
def test_a_stencil_on_thin_and_empty_blocks_reads_its_neighbours(comm, shape, axis, halo):
    x = np.random.default_rng(0).normal(size=shape)
    grid = [comm.size if other == axis else 1 for other in range(3)]
    u = dg.distribute(comm, x, root=None, grid=grid, halo=halo, periodic=True)
    v, shifts = dg.zeros_like(u), [before for before, _ in u.halo]
    dg.Halo(u).exchange()
    SHIFTED(u.local.shape, *shifts, u, v)
    assert_array_equal(v.gather(root=None), np.roll(x, shifts, (0, 1, 2)))
    # Over the ghost cells too, which is all that an empty block has.
    SHIFTED([slice(-w, n + w) for n, w in zip(u.local.shape, shifts, strict=True)], 0, 0, 0, u, v)
    assert_array_equal(dg.to_numpy(v.padded), dg.to_numpy(u.padded))


def test_a_thin_view_keeps_the_strides_of_its_array(comm):
    x = np.arange(60.0).reshape(3, 4, 5)
    v = comm.zeros((1, 1, 3))
    SHIFTED(v.shape, 1, 1, 0, comm.asarray(x)[1:2, 2:3, 1:4], v)
    assert_array_equal(dg.to_numpy(v), x[0:1, 1:2, 1:4])


def test_a_made_up_stride_is_not_held_against_an_array():
    x = np.lib.stride_tricks.as_strided(np.arange(6.0), (1, 3, 1), (3, 16, -5))
    v = np.zeros((1, 3, 1))
    SHIFTED(x.shape, 0, 0, 0, x, v)
    assert v.ravel().tolist() == [0, 2, 4] and dg.sum(x) == 6


@pytest.mark.parametrize(
    ("parameters", "body", "cure"),
    [
        ("double[:,:] v", "v[i,j] = 1;", r"write v\(i,j\)"),
        ("double[:,:] v", "if (i) v [ min(i, 1) ,\n j] += 1;", r"write v\( min"),
        ("double* v", "v[i, 0] = 1;", r"declare v with \[:,:\]"),
        ("double* v", "double m[2][2]; v[i] = *m[0, 1];", "its own brackets"),
    ],
)
def test_numpys_subscripts_are_refused(parameters, body, cure):
    with pytest.raises(dg.Error, match=cure):
        dg.Kernel(parameters, body)


@pytest.mark.parametrize(
    "body",
    [
        "v[min(i, 3)] = 1; // v[i, j]",
        "/* v[i,j], 0 < i < 3 */ int t[] = {1, 2}; v[t[0]] = i << 1 << 2;",
        "for (int n = 0; n < i; n++) v[n] = i > 1 && i < 3 ? i >> 1 > 0 : 0;",
        "v[0] = (i < 2) < (i < 3); v[1] = max(i < 1, i < 2);",
    ],
)
def test_commas_and_comparisons_that_mean_what_they_say_pass(body):
    assert dg.Kernel("double* v", body).name == "kernel"


@pytest.mark.parametrize("test", ["0 < i < 3", "0.5 <= v[i] < 1", "3 > i + 1 >= 0"])
def test_a_chain_of_comparisons_warns(test):
    with pytest.warns(UserWarning, match="chain"):
        dg.Kernel("double* v", f"if ({test}) v[i] = 1;")


@pytest.mark.parametrize(
    "extent", [(slice(1, -1), 4), (4, slice(None, -1)), (slice(1, -2), slice(1, -2))], ids=str
)
def test_a_stop_that_counts_from_the_end_warns_every_time(comm, extent):
    v = comm.zeros((4, 4))
    FILL((range(1, -1), 4), v)
    for _ in range(2):
        with pytest.warns(UserWarning, match="runs nothing") as caught:
            FILL(extent, v)
        assert caught[0].filename == __file__
    assert not dg.to_numpy(v).any()


def test_empty_loops_on_thin_blocks_and_slices_into_the_ghosts_are_quiet(comm):
    for n, width in [(0, 1), (1, 1), (1, 2), (2, 3)]:
        FILL((slice(width, n - width), 4), comm.zeros((n, 4)))
    u = dg.zeros(comm, (4 * comm.size, 1), halo=(2, 0))
    FILL((slice(-2, -1), 1), u)
    assert dg.to_numpy(u.padded).ravel().tolist() == [1] + [0] * 7


@pytest.mark.once
def test_indices_that_numpy_would_read_otherwise_warn():
    x, y = np.arange(8.0), np.zeros(4)
    with pytest.warns(UserWarning, match="does not count from the end"):
        dg.Kernel("const double* x, double* y", "y[i] = x[-1];")(4, x[1:], y)
    brackets = dg.Kernel("const double[:] x, double* y", "y[i] = x[i];")
    brackets(4, x, y)
    with pytest.warns(UserWarning, match="ignores the strides"):
        brackets(4, x[::2], y)


@pytest.mark.mpi
def test_arrays_of_one_shape_and_other_cuts_warn(comm):
    n = comm.size
    a, b = dg.zeros(comm, (n, n, 1), grid=(n, 1, 1)), dg.zeros(comm, (n, n, 1), grid=(1, n, 1))
    staggered = dg.zeros(comm, (n + 1, n, 1), like=a)
    SHIFTED((1, 1, 1), 0, 0, 0, a, staggered)
    with warnings.catch_warnings(record=True, action="always") as caught:
        SHIFTED((1, 1, 1), 0, 0, 0, a, b)
        SHIFTED((1, 1, 1), 0, 0, 0, a, b)
    assert ["cut into" in str(one.message) for one in caught] == [True] * 2 * (n > 1)


def test_the_users_functions_win_over_a_librarys(comm):
    y = comm.zeros(6)
    NAMESAKES(1, 3.0, y)
    assert dg.to_numpy(y).tolist() == [6, 14, 4, -3, 30, 7]


@pytest.mark.once
def test_the_users_variable_is_not_the_c_librarys():
    y = np.zeros(1)
    dg.Kernel("double* y", "y[i] = daylight;", preamble="int daylight = 12;")(1, y)
    assert y[0] == 12


def test_an_error_after_a_function_of_the_users_keeps_its_line_and_name(comm):
    kernel = dg.Kernel(
        "double* y", ";", preamble="double f(double x) { return x; }\ndouble g(void) { return f(1, 2); }"
    )
    with pytest.raises(dg.CompileError, match=r"preamble[:(]2") as caught:
        kernel(1, comm.zeros(1))
    assert "dg_own" not in str(caught.value)


@pytest.mark.parametrize("way", ["nested", "body", "angles"])
def test_a_new_kernel_reads_an_edited_header(comm, tmp_path, way):
    inner, outer = tmp_path / "rate.h", tmp_path / "outer.h"
    outer.write_text('#include "rate.h"\n')
    preamble = {"nested": f'#include "{outer}"', "body": "", "angles": f"#include <{inner}>"}[way]
    body = f'#include "{inner}"\n' * (way == "body") + "y[i] = RATE;"
    y = np.zeros(1) if way == "angles" else comm.zeros(1)
    for value in (1, 2):
        inner.write_bytes(f"\ufeff#define RATE {value}\r\n".encode())
        dg.Kernel("double* y", body, preamble=preamble)(1, y)
        assert dg.to_numpy(y)[0] == value


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_kernel_can_be_copied_and_pickled(comm, twin):
    x, y = comm.ones(2, "float32"), comm.zeros(2, "float32")
    AXPY(2, 1.0, x, y)
    twin(AXPY)(2, 2.0, x, y)
    assert dg.to_numpy(y).tolist() == [3, 3]


def test_dropped_kernels_are_unloaded_and_kept_ones_go_on_working(comm):
    def loaded():
        if comm.backend in ("cuda", "hip"):
            return len(comm._device.modules._dropped)
        return len(Path("/proc/self/maps").read_text().splitlines())

    def churn(count):
        for _ in range(count):
            dg.Kernel("double* y", "y[i] += 1;")(1, y)
        return dg.to_numpy(y)[0]

    y, graph = comm.zeros(1), dg.Graph(comm)
    graph.add(dg.Kernel("double* y", "y[i] *= 2;"), 1, y)
    graph.native(lambda _: dg.Kernel("double* y", "y[i] -= 1;")(1, y), writes=[y])
    graph.build()
    count, most = (600, 256) if comm.backend in ("cuda", "hip") else (40, 20)
    churn(10)
    before = loaded()
    assert churn(count) == count + 10 and loaded() - before <= most
    graph.launch()
    assert dg.to_numpy(y)[0] == 2 * count + 19


def test_no_launch_has_more_threads_than_its_device_takes():
    hip = copy.copy(HOST)
    hip.dialect, hip.most_threads = "cu", 2**32 - 1
    for length in (2**32 - 256, 2**32 - 255, 2**32, 2**36):
        variant, groups, threads = loop_shape(hip, (length,))
        assert groups[0] * threads[0] == 2**32 - 256 and variant.wraps == (length > 2**32 - 256)

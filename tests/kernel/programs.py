"""Kernels that between them use every loop, header and kind of parameter."""

import numpy as np

import distgpu as dg
from distgpu.kernel import _checked, reducing
from distgpu.kernel._operators import operator_for
from distgpu.kernel._variant import Variant
from tests.kernel import jit_samples

AXPY = dg.Kernel("float a, const float* x, float* y", "y[i] += a * x[i];", name="axpy")

BLUR = dg.Kernel(
    "const float[:,:] u, float[:,:] v",
    "v(i,j) = (u(i-1,j) + u(i+1,j) + u(i,j-1) + u(i,j+1)) / 4;",
    name="blur",
)

NUMBERING = dg.Kernel(
    "int64_t[:,:,:] u", "u(i,j,k) += 1 + (i * 1000000 + j) * 1000000 + k;", name="numbering"
)

SCALAR_TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64".split()  # noqa: SIM905
SCALARS = dg.Kernel(
    ", ".join(f"{kind} a{n}, {kind}* x{n}" for n, kind in enumerate(SCALAR_TYPES)),
    "".join(f"x{n}[i] = a{n};" for n in range(len(SCALAR_TYPES))),
    name="scalars",
)

ATOMIC_TYPES = ["int32", "uint32", "int64", "uint64", "float32", "float64"]
HISTOGRAMS = dg.Kernel(
    "const int* bins, int* tickets, int* next, "
    + ", ".join(f"{t}* h{n}" for n, t in enumerate(ATOMIC_TYPES)),
    "tickets[i] = atomic_add(next, 1);"
    + "".join(f"atomic_add(&h{n}[bins[i]], 3);" for n in range(len(ATOMIC_TYPES))),
    name="histograms",
)

NARROW = dg.Kernel(
    "const float* x, half* h, dg_bfloat16* b", "h[i] = dg_to_float16(x[i]); b[i] = dg_to_bfloat16(x[i]);"
)
WIDEN = dg.Kernel(
    "const half* h, const dg_bfloat16* b, float* x, float* y",
    "x[i] = dg_from_float16(h[i]); y[i] = dg_from_bfloat16(b[i]);",
)

CONJUGATE = dg.Kernel("complex64* w, complex128[:] z", "w[i].im = -w[i].im; z(i).im = -z(i).im;")

# What a C programmer would write, and one of the other dialects would refuse or take differently.
EVERYDAY = dg.Kernel(
    "const float* x, double[:,:] y",
    """
    const float local = x[i], half = 0.5f, new = twice(local);
    float table[8];
    for (int n = 0; n < 8; n++) table[n] = local * n;
    table[i % 8] += 1;
    y(i, 0) = pow(local, 2) + sqrt(i) + fmax(local, 0) + fmin(local, 0.5) + abs(local) + abs(-i);
    y(i, 1) = min(i, 3) + max(half, local) + new + floor(local) + powf(local, 3) + tanhf(local);
    y(i, 2) = table[(i * 3) % 8] + table[i % 8];
    y(i, 3) = sizeof(exp(local)) + 10 * sizeof(sqrt(i));
    y(i, 3) += 100 * sizeof(sqrtf(2.0)) + 1000 * sizeof(pow(local, 2));
    if (i % 2) return;
    y(i, 4) = exp(1) + atan2(local, 1) + log1p(half) + hypot(local, half) + M_PI;
    """,
    preamble="float twice(float x) { return 2 * x; }",
    name="everyday",
)

FILL = dg.Kernel("double[:,:] v", "v(i,j) = 1;", name="fill")
SHIFTED = dg.Kernel(
    "int a, int b, int c, const double[:,:,:] u, double[:,:,:] v",
    "v(i,j,k) = u(i - a, j - b, k - c);",
    name="shifted",
)

# Each name is also one of the C library's, of OpenCL's or of distgpu's own.
NAMESAKES = dg.Kernel(
    "double x, double* y",
    "y[0] = gamma(x); y[1] = gamma(7.0); y[2] = y1(x); y[3] = sign((float)x);"
    "y[4] = tanh(x); y[5] = sqrt(49.0);",
    preamble="""
    double gamma(double x);
    double y1(double x) { return gamma(x) - 2; }
    double gamma(double x) { return 2 * x; }
    DG_FN double sign(double x) { return -x; }
    #if 1
    DG_FN float
    tanh(const float x) /* { */ { return 10 * x; }
    #else
    double sqrt(double x) { return 0; }
    #endif
    """,
    name="namesakes",
)

FUNCTIONS = ["exp", "expm1", "log", "log1p", "sin", "cos", "atan2", "divide", "sqrt", "product_sum"]


def elementary(kind):
    """Row n of z is FUNCTIONS[n] of row n of x, and of y."""
    calls = {"atan2": "atan2({}, y[i])", "divide": "{} / y[i]", "product_sum": "{} * y[i] + y[i]"}
    lines = [
        f"z({n}, i) = {calls.get(name, name + '({})').format(f'x({n}, i)')};"
        for n, name in enumerate(FUNCTIONS)
    ]
    return dg.Kernel(
        "const T[:,:] x, const T* y, T[:,:] z", "\n".join(lines), defines={"T": kind}, name="math"
    )


ELEMENTARY = {"float32": elementary("float"), "float64": elementary("double")}

PHILOX = dg.Kernel(
    "uint64_t seed, const uint64_t* rows, uint32_t step, uint32_t purpose, uint64_t bound, "
    "uint32_t* words, float* normals, uint64_t* below",
    """
    const dg_words bits = dg_philox(seed, rows[i], step, purpose);
    words[4*i] = bits.x; words[4*i + 1] = bits.y; words[4*i + 2] = bits.z; words[4*i + 3] = bits.w;
    dg_normal_pair(bits.x, bits.y, &normals[4*i], &normals[4*i + 1]);
    dg_normal_pair(bits.z, bits.w, &normals[4*i + 2], &normals[4*i + 3]);
    below[i] = dg_random_below(bits, bound);
    """,
    preamble='#include "philox.h"',
    name="philox",
)


COMPLEX = dg.Kernel(
    "const complex128* x, const complex64* y, complex128[:,:] out",
    """
    const dg_complex128 a = x[i];
    out(0, i) = dg_csub(dg_cmul(a, a), a);
    out(1, i) = dg_cdiv(a, dg_cadd(a, dg_cmul(dg_conj(a), a)));
    out(2, i) = dg_cexp(a);
    out(3, i) = dg_clog(dg_cneg(a));
    out(4, i) = dg_cscale(dg_csqrt(a), dg_cabs(a));
    const dg_complex64 b = dg_cdiv(dg_cmul(y[i], y[i]), dg_conj(y[i]));
    out(5, i) = dg_cmake128(b.re, b.im);
    """,
)

EXTREMES = dg.Kernel(
    "const double* x, double* ends, int* top",
    "atomic_min(ends, x[i]); atomic_max(&ends[1], x[i]); atomic_max(top, (int)x[i]);",
)


def translated():
    x, bins = np.zeros((3, 3), "f4"), np.zeros(3, int)
    for function in (*jit_samples.EXACT, *jit_samples.ROUNDED):
        yield dg.jit(function)._for((x, x))[0]._program(1)
    yield dg.jit(jit_samples.deposit)._for((bins, x[0], x, x[0], x[0], np.zeros((), int)))[0]._program(1)
    source = jit_samples.relax._for((x, x, 0.1))[0]._source
    for name in ("sum", "max"):
        fused = reducing(source, 2, [operator_for(name, x.dtype)])
        yield fused.program(Variant(2, cells=8), fused.parameters)
    checked = _checked.checked(source)
    yield checked.program(Variant(2, unit=False, wraps=True), checked.parameters)


def programs():
    yield from translated()
    yield BLUR._program(2)
    yield NUMBERING._program(3)
    yield NAMESAKES._program(1)
    for kernel in (SCALARS, HISTOGRAMS, NARROW, WIDEN, CONJUGATE, EVERYDAY, PHILOX, COMPLEX, EXTREMES):
        yield kernel._program(1)
    for kernel in ELEMENTARY.values():
        yield kernel._program(1)

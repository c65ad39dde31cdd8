import dataclasses

import numpy as np

import distgpu as dg
from distgpu.graph._parameter import cell_kernel
from distgpu.kernel._variant import Variant

MIX = dg.Kernel(
    "double a, int32 n, const double[:] x, double[:] y", "y(i) = y(i) / 2 + a * x(i) + n;", name="mix"
)
SMOOTH = dg.Kernel(
    "const double[:] u, double[:] v", "v(i) = (u(i-1) + 2 * u(i) + u(i+1)) / 4 + 1;", name="smooth"
)
BELOW = dg.Kernel("const double* x, double limit, bool* flag", "flag[i] = x[i] < limit;", name="below")


def programs():
    yield cell_kernel(np.dtype("uint32"))._program(1)
    dtypes = np.dtype("float16"), np.dtype("int64")
    stored = [
        dataclasses.replace(one, stored=dtype) for one, dtype in zip(MIX._parameters, dtypes, strict=False)
    ]
    yield MIX._source.program(Variant(1), (*stored, *MIX._parameters[2:]))

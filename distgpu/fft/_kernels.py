"""What cuFFT leaves to its caller: the scaling, and the symmetry of a real array's spectrum."""

from __future__ import annotations

import functools
import math

import numpy as np

from distgpu.backends import Buffer, DType, Shape
from distgpu.kernel import Kernel, c_name
from distgpu.plan import Region, Step, table

_WORD_BYTES = 16
"""For each thread. With one number each, a GPU starts groups more slowly than it moves their bytes."""


@functools.cache
def kernels(dtype: DType) -> tuple[Kernel, Kernel]:
    """For numbers, or parts of complex numbers, of this dtype."""
    defines = {"DG_REAL": c_name(dtype), "DG_WIDTH": _WORD_BYTES // dtype.itemsize}
    scale = Kernel(
        "DG_REAL* x, int64_t count, DG_REAL factor",
        """
        if ((i + 1) * DG_WIDTH <= count) {
            dg_numbers word = ((dg_numbers*)x)[i];
            for (int32_t n = 0; n < DG_WIDTH; n++) word.at[n] *= factor;
            ((dg_numbers*)x)[i] = word;
        } else {
            for (int64_t n = i * DG_WIDTH; n < count; n++) x[n] *= factor;
        }
        """,
        name="scale_transform",
        preamble="typedef struct __attribute__((aligned(16))) { DG_REAL at[DG_WIDTH]; } dg_numbers;",
        defines=defines,
    )
    symmetry = Kernel(
        "DG_REAL* x, const int64_t* axes, int32_t count",
        """
        int64_t rest = i, own = 0, twin = 0;
        for (int32_t axis = count - 1; axis >= 0; axis--) {
            const int64_t length = axes[3 * axis], stride = axes[3 * axis + 1], at = rest % length;
            own += at * stride;
            twin += (at && axes[3 * axis + 2] ? length - at : at) * stride;
            rest /= length;
        }
        if (own == twin) x[own + 1] = 0;
        if (own >= twin) return;
        const DG_REAL re = x[own] / 2 + x[twin] / 2, im = x[own + 1] / 2 - x[twin + 1] / 2;
        x[own] = x[twin] = re;
        x[own + 1] = im;
        x[twin + 1] = -im;
        """,
        name="make_hermitian",
        defines=defines,
    )
    return scale, symmetry


def _parts(region: Region, model: Buffer) -> Region:
    dtype = np.finfo(model.dtype).dtype
    return Region(region.slot, region.offset, model.nbytes // dtype.itemsize, dtype)


def scaling(region: Region, model: Buffer, factor: float) -> Step:
    """Of a contiguous array that is aligned to 16 bytes."""
    x, words = _parts(region, model), -(-model.nbytes // _WORD_BYTES)
    return kernels(x.dtype)[0]._step(model.device, words, x, x.size, factor)


def hermitian(region: Region, model: Buffer, axes: Shape, length: int) -> Step:
    """The last of `axes` has half the spectrum of `length` points. At its first frequency, and at an even
    length's last, entries k and -k of the other axes become the conjugates that are nearest to them."""
    x = _parts(region, model)
    rows = [[n, model.strides[axis] // x.dtype.itemsize, axis in axes] for axis, n in enumerate(model.shape)]
    rows[axes[-1]] = [2 - length % 2, rows[axes[-1]][1] * (length // 2), False]
    count, described = math.prod(row[0] for row in rows), table(model.device, np.array(rows, np.int64))
    return kernels(x.dtype)[1]._step(model.device, count, x, described, len(rows))

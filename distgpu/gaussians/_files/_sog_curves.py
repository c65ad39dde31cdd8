"""The functions between a SOG's levels and a scene's values. A kernel has the same bits on every machine."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import Device, as_array, to_numpy
from distgpu.kernel import Kernel

LOG1P, EXPM1, SIN = range(3)

CURVES = Kernel(
    "int32_t curve, const double* x, double* y",
    f"y[i] = curve == {LOG1P} ? dg_log1p(x[i]) : curve == {EXPM1} ? dg_expm1(x[i]) : dg_sin(x[i]);",
    name="sog_curves",
)


def curve(device: Device, which: int, values: NDArray[Any]) -> NDArray[np.float64]:
    out = device.array(values.shape, np.dtype(np.float64))
    CURVES(values.size, which, as_array(device, np.ascontiguousarray(values, np.float64)), out)
    return to_numpy(out)


def odd_curve(device: Device, which: int, values: NDArray[Any]) -> NDArray[np.float64]:
    """LOG1P warps the means, and EXPM1 brings them back."""
    signed: NDArray[np.float64] = np.copysign(curve(device, which, np.abs(values)), values)
    return signed

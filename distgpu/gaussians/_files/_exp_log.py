"""exp and log of host arrays, with the same bits on every machine."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import Device, as_array, to_numpy
from distgpu.gaussians._files._fields import FLOAT32
from distgpu.kernel import Kernel

SCALES = Kernel(
    "bool to_log, const float* x, float* y",
    "double v = x[i]; y[i] = dg_canonicalf((float)(to_log ? dg_log(v) : dg_exp(v)));",
    name="splat_scales",
)


def exp_or_log(device: Device, values: NDArray[Any], *, to_log: bool) -> NDArray[Any]:
    """On the communicator's device, since a machine with a GPU may have no C compiler."""
    out = device.array(values.shape, FLOAT32)
    SCALES(values.size, to_log, as_array(device, np.ascontiguousarray(values, FLOAT32)), out)
    return to_numpy(out)

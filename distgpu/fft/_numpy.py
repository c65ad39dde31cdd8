"""`numpy.fft`'s n-dimensional transforms, when they are given a `DistArray`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from distgpu._errors import BadValue
from distgpu.array import NUMPY_FUNCTIONS, DistArray
from distgpu.backends import as_shape
from distgpu.fft._functions import fftn, ifftn, irfftn, rfftn
from distgpu.fft._request import checked_axes


def _as_numpy(
    ours: Callable[..., DistArray],
    a: DistArray,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    out: Any = None,
) -> DistArray:
    if out is not None:
        raise BadValue(f"numpy.fft.{ours.__name__} takes no out with a DistArray: use a dg.fft.Plan")
    axes = checked_axes(range(-len(s), 0) if axes is None and s is not None else axes, a.ndim)
    shape = list(a.shape)
    if ours is irfftn and axes:
        shape[axes[-1]] = 2 * shape[axes[-1]] - 2 if s is None else as_shape(s)[-1]
    if s is not None and as_shape(s) != tuple(shape[axis] for axis in axes):
        raise BadValue(
            f"numpy.fft.{ours.__name__} neither pads nor crops a DistArray: slice it, or leave s out"
        )
    return ours(a, *[shape] * (ours is irfftn), axes=axes, norm=norm)


NUMPY_FUNCTIONS.update(
    {
        getattr(np.fft, ours.__name__): functools.partial(_as_numpy, ours)
        for ours in (fftn, ifftn, rfftn, irfftn)
    }
)

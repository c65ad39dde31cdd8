"""The half turn between our frame, which is that of PLY files, and another format's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.gaussians._files._fields import Arrays

TURNED = ("means", "quats", "shN")


def half_turn(rows: Arrays, axis: str) -> None:
    """Turn C-contiguous float rows about "x", "y" or "z", in place. Twice gives back every bit."""
    for name in rows.keys() & TURNED:
        bits = rows[name].view(f"u{rows[name].itemsize}")
        bits ^= _negated(name, axis, bits.shape[1]).astype(bits.dtype) << 8 * bits.itemsize - 1


@functools.cache
def _negated(name: str, axis: str, width: int) -> NDArray[Any]:
    """1 for each value of a row that changes its sign."""
    vector = np.array([other != axis for other in "xyz"], np.int64)
    if name != "shN":
        return vector if name == "means" else np.r_[0, vector]
    # A real spherical harmonic is even or odd in each coordinate.
    odd = [(m + (m < 0), m < 0, degree + m) for degree in range(1, 5) for m in range(-degree, degree + 1)]
    return np.repeat(np.array(odd)[:width] @ vector % 2, 3).reshape(width, 3)

"""Colours as the fields `red`, `green` and `blue`, which some writers give in place of `sh0`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import Buffer, as_dtype, number_kind
from distgpu.gaussians._files._fields import Arrays, Field

RGB = ("red", "green", "blue")


def rgb_layout(buffers: Mapping[str, Buffer]) -> list[Field]:
    """The three fields if the scene's colours are in them, and else none."""
    if "sh0" in buffers or not all(name in buffers and _is_channel(buffers[name]) for name in RGB):
        return []
    return [Field(name, as_dtype(buffers[name].dtype), (), (name,)) for name in RGB]


def rgb_colours(rows: Arrays) -> NDArray[np.float64]:
    """(N, 3) colours, with white at 1."""
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
        colours = np.stack(
            [rows[name].ravel().astype(np.float64) / _white(rows[name]) for name in RGB], axis=1
        )
    return np.where(np.isnan(colours), 0.5, colours)


def _is_channel(buffer: Buffer) -> bool:
    return buffer.shape[1:] in ((), (1,)) and number_kind(buffer.dtype) in ("u", "i", "f")


def _white(channel: NDArray[Any]) -> int:
    return 1 if number_kind(channel.dtype) == "f" else 65535 if channel.dtype.name == "uint16" else 255

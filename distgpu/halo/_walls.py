"""What lies beyond a non-periodic edge: the `boundary=` of a `Halo`."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from distgpu._errors import BadType, BadValue
from distgpu.array import per_side
from distgpu.backends import DType, number_kind

Wall = str | complex | None
"""A mode of `numpy.pad`, a constant, or None where the user sets the cells."""

Walls = tuple[tuple[Wall, Wall], ...]

_MODES = ("edge", "reflect", "symmetric")


def _wall(value: Any) -> Wall:
    if isinstance(value, np.generic | np.ndarray) and not value.shape:
        value = value.item()
    if (
        value is None
        or isinstance(value, int | float | complex)
        or (isinstance(value, str) and value in _MODES)
    ):
        return value
    error = BadValue if isinstance(value, str) else BadType
    raise error(f"boundary must be None, a number or one of {', '.join(map(repr, _MODES))}, not {value!r}")


def as_walls(boundary: Any, ndim: int) -> Walls:
    return tuple((_wall(before), _wall(after)) for before, after in per_side(boundary, ndim, "boundary"))


def mirrored(index: int, length: int, mode: str) -> int:
    """The real cell whose value `numpy.pad` puts at `index`, however far outside that is."""
    if mode == "edge" or length == 1:
        return min(max(index, 0), length - 1)
    if mode == "reflect":
        return length - 1 - abs(index % (2 * length - 2) - (length - 1))
    return min(index % (2 * length), ~index % (2 * length))


def constant_bytes(value: complex, dtype: DType) -> bytes:
    """One cell of this value. As in `numpy.pad`, an integer array drops a fraction."""
    try:
        with warnings.catch_warnings(action="error"):
            number = int(value) if number_kind(dtype) in ("i", "u") else value  # type: ignore[call-overload]
            return np.array(number, dtype).tobytes()
    except (TypeError, ValueError, OverflowError, Warning):
        raise BadValue(f"the boundary value {value!r} does not fit the dtype {dtype}") from None


def check_constants(walls: Walls, dtype: DType) -> None:
    for wall in (wall for sides in walls for wall in sides):
        if not isinstance(wall, str | None):
            constant_bytes(wall, dtype)

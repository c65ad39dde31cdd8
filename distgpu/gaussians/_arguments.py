"""The numbers that a scene's methods take."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distgpu._errors import BadType, BadValue
from distgpu.plan._recording import Varying

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def whole(name: str, value: Any, bits: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise BadType(f"{name} must be an integer, not {type(value).__name__}") from None
    if not 0 <= number < 1 << bits:
        raise BadValue(f"{name} must be from 0 to 2^{bits} - 1, not {number}")
    return number


def real(name: str, value: Any) -> float:
    try:
        if type(value) is not float and isinstance(value, str | bytes | np.complexfloating):
            raise TypeError
        number = float(value)
    except (TypeError, ValueError):
        raise BadType(f"{name} must be a number, not {type(value).__name__}") from None
    if not abs(number) <= _FLOAT32_MAX:
        raise BadValue(f"{name} must be finite in float32, not {number}")
    return number


def varying(check: Callable[..., Any], name: str, value: Any, *limits: int) -> Any:
    """`check` for an argument that may be a graph's parameter."""
    if isinstance(value, Varying):
        return value._through(lambda number: check(name, number, *limits), (check, name, *limits))
    return check(name, value, *limits)


def opacity_floor(value: Any) -> float:
    if not 0 <= (number := real("min_opacity", value)) < 1:
        raise BadValue(f"min_opacity must be at least 0 and below 1, not {number}")
    return number


def draw_settings(step: Any, seed: Any, min_opacity: Any) -> tuple[int, int, float]:
    return whole("step", step, 32), whole("seed", seed, 64), opacity_floor(min_opacity)

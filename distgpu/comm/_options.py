"""The options of collectives, as plain values that can be cache keys and facts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distgpu._errors import BadType, Error
from distgpu.backends._arrays import to_numpy
from distgpu.comm._operators import operator_name

Counts = tuple[int, ...]


def integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise BadType(f"{name} must be an integer, not {value!r}") from None


def _counts(value: Any, name: str) -> Counts | None:
    if value is None:
        return None
    try:
        return tuple(
            map(
                operator.index, value if isinstance(value, tuple | list | range) else to_numpy(value).tolist()
            )
        )
    except (TypeError, Error):
        raise BadType(f"{name} must be a sequence of integers, not {value!r}") from None


def as_flag(value: Any, name: str) -> bool:
    if value is True or value is False:
        return value
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise BadType(f"{name} must be True or False, not {value!r}")


PLAIN: dict[str, Callable[[Any, str], Any]] = {
    "op": lambda value, _: operator_name(value),
    "root": integer,
    "counts": _counts,
    "recv_counts": _counts,
    "reproducible": as_flag,
    "return_counts": as_flag,
}


def hashable(counts: Any) -> Any:
    """The usual kinds of counts as a tuple, so that a repeated call is recognised. It never raises."""
    if type(counts) is np.ndarray and counts.ndim == 1:
        counts = counts.tolist()
    if type(counts) not in (list, tuple):
        return counts
    # 1.0 would be taken for the 1 of an earlier call.
    return tuple(counts) if all(type(count) is int for count in counts) else list(counts)

"""NumPy's reductions of a `DistArray`: ours, behind NumPy's signatures."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from distgpu._errors import BadType, BadValue
from distgpu.array import _reductions as ours
from distgpu.array._dispatch import NUMPY_FUNCTIONS
from distgpu.array._dist_array import DistArray
from distgpu.comm import peers_of
from distgpu.plan import refuse

_CURES = {
    "dtype": "convert the array with astype first",
    "initial": "combine it with the result",
    "where": "fill the other cells with dg.where first",
    "mean": "leave it out, since the variance takes one pass without it",
}


def _keywords(given: dict[str, Any]) -> dict[str, Any]:
    """Ours, for those of NumPy's arguments that differ from their defaults."""
    if "correction" in given:
        if given.get("ddof", 0) != 0:
            raise BadValue("ddof and correction mean the same: give only one")
        given["ddof"] = given.pop("correction")
    if given.get("where") is True:
        del given["where"]
    if refused := given.keys() & _CURES:
        raise BadType(f"{min(refused)}= is not supported for a DistArray: {_CURES[min(refused)]}")
    return given


def _norm_keywords(given: dict[str, Any]) -> dict[str, Any]:
    a, order, axis = given.pop("x"), given.pop("ord", None), given.get("axis")
    count = a.ndim if axis is None else len(axis) if isinstance(axis, tuple) else 1
    if count not in (1, 2) and (axis is not None or order is not None):
        raise BadValue(f"it takes one axis or two, not {count}: dg.norm takes any")
    if order is not None and order not in ((2,) if count == 1 else ("fro", "f")):
        raise BadValue(
            f"ord={order!r:.40} is not supported for a DistArray, only the root of the sum of squares"
        )
    return {"a": a, **given}


def _as_numpy(
    theirs: Callable[..., Any],
    function: Callable[..., Any],
    translate: Callable[[dict[str, Any]], dict[str, Any]] = _keywords,
) -> Callable[..., Any]:
    signature = inspect.signature(theirs)

    def call(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords).arguments
        given = {name: x for name, x in bound.items() if x is not signature.parameters[name].default}
        try:
            given = translate(given)
        except (BadType, BadValue) as error:
            a = next(iter(bound.values()))
            return refuse(function.__name__, peers_of(a.comm) if isinstance(a, DistArray) else None, error)
        return function(**given)

    return call


_SAME_NAME = ("sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all")

NUMPY_FUNCTIONS.update(
    {
        **{getattr(np, name): _as_numpy(getattr(np, name), getattr(ours, name)) for name in _SAME_NAME},
        np.amin: _as_numpy(np.amin, ours.min),
        np.amax: _as_numpy(np.amax, ours.max),
        np.linalg.norm: _as_numpy(np.linalg.norm, ours.norm, _norm_keywords),
        np.vdot: lambda a, b, /: ours.vdot(a, b),
    }
)

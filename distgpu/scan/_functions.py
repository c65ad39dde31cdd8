"""The public scans."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from distgpu.array import NUMPY_FUNCTIONS, DistArray
from distgpu.backends import HOST
from distgpu.comm import peers_of
from distgpu.plan import Invocation, Operation, PlanCache, recordable, run
from distgpu.scan._distributed import prepare_distributed
from distgpu.scan._local import prepare_local

F = TypeVar("F", bound=Callable[..., Any])

SCANS = {
    "cumsum": "sum",
    "cumprod": "prod",
    "cummax": "max",
    "cummin": "min",
    "logcumsumexp": "logaddexp",
}
"""Each function's operator."""

_PLANS = PlanCache()
_LOCAL = {name: Operation(name, functools.partial(prepare_local, op), _PLANS) for name, op in SCANS.items()}
_DISTRIBUTED = {
    name: Operation(name, functools.partial(prepare_distributed, op), distributed=True)
    for name, op in SCANS.items()
}


def _scan(name: str, a: Any, out: Any, *options: Any, how: Callable[..., Any] = run) -> Any:
    # The host cuts its lines by the number of threads, which a later `init` may change.
    if isinstance(a, DistArray):
        if isinstance(out, DistArray) and out._through and how is run:
            out._through(lambda cells: _scan(name, cells if a is out else a, cells, *options))
            return out
        return how(_DISTRIBUTED[name], peers_of(a.comm), (*options, HOST.units), (a, out))
    return how(_LOCAL[name], None, (*options, HOST.units), (a, out))


def _recorded(function: F) -> F:
    def describe(state: object, a: Any, out: Any, axis: Any, dtype: Any, **flags: Any) -> Any:
        return _scan(function.__name__, a, out, axis, dtype, *flags.values(), how=Invocation)

    return recordable(describe)(function)


@_recorded
def cumsum(
    a: Any,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: Any = None,
    out: Any = None,
    reproducible: bool = False,
) -> Any:
    """The running sum along `axis`, or over the flattened array if that is None.

    A `DistArray` gives a `DistArray`, and the call is collective. Any other array is scanned where it lies.
    The result has NumPy's dtype (small integers widen to 64 bits) or `dtype`; 16-bit floats accumulate in
    float32. `reverse` runs from the end. With `inclusive=False` each result leaves out its own element, so
    the first is 0. `out` has the result's shape and dtype, and may be `a`. With `reproducible=True` the bits
    do not depend on the ranks, the split or the backend.
    """
    return _scan("cumsum", a, out, axis, dtype, reverse, inclusive, reproducible)


@_recorded
def cumprod(
    a: Any,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: Any = None,
    out: Any = None,
    reproducible: bool = False,
) -> Any:
    """The running product; see `cumsum`. An exclusive scan starts with 1.

    Partial float products carry a wide exponent, so only a result that is out of range overflows.
    """
    return _scan("cumprod", a, out, axis, dtype, reverse, inclusive, reproducible)


@_recorded
def cummax(
    a: Any,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: Any = None,
    out: Any = None,
    reproducible: bool = False,
) -> Any:
    """The running maximum, in the dtype of `a`; see `cumsum`. An exclusive scan starts with the lowest value.

    A NaN stays from there on. Complex numbers are ordered by real part, then by imaginary part.
    """
    return _scan("cummax", a, out, axis, dtype, reverse, inclusive, reproducible)


@_recorded
def cummin(
    a: Any,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: Any = None,
    out: Any = None,
    reproducible: bool = False,
) -> Any:
    """The running minimum; see `cummax`. An exclusive scan starts with the highest value."""
    return _scan("cummin", a, out, axis, dtype, reverse, inclusive, reproducible)


@_recorded
def logcumsumexp(
    a: Any,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: Any = None,
    out: Any = None,
    reproducible: bool = False,
) -> Any:
    """`log(cumsum(exp(a)))`, without overflow; see `cumsum`. An exclusive scan starts with -inf.

    Integers give float64. The imaginary part of a complex result lies in [-pi, pi].
    """
    return _scan("logcumsumexp", a, out, axis, dtype, reverse, inclusive, reproducible)


def _as_numpy(scan: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None, out=None: scan(a, axis, dtype=dtype, out=out)


NUMPY_FUNCTIONS.update({np.cumsum: _as_numpy(cumsum), np.cumprod: _as_numpy(cumprod)})

"""Reductions of whole arrays to one number, which stays on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from distgpu._arguments import as_flag
from distgpu._errors import BadType, BadValue
from distgpu.array._dist_array import DistArray
from distgpu.array._reduce_plan import Reduction, loaded
from distgpu.backends import (
    Buffer,
    DType,
    check_out,
    refuse_gradients,
    view_in_place,
)
from distgpu.comm import peers_of
from distgpu.kernel import Operator, operator_for, supported
from distgpu.plan import Call, Invocation, Operation, PlanCache, Prepared, Step, model_of, recordable, run

F = TypeVar("F", bound=Callable[..., Any])


@functools.cache
def reducer(call: str, *dtypes: DType) -> Operator:
    if call in ("any", "all"):
        if dtypes[0].kind == "c":
            raise BadType(f"{call} takes no complex numbers: compare them with 0 first")
        return operator_for("max" if call == "any" else "min", dtypes[0], bool)
    if call != "vdot":
        return operator_for(call, dtypes[0])
    first, second = map(supported, dtypes)
    try:
        return operator_for("sum", first, np.result_type(first, second))
    except np.exceptions.DTypePromotionError:
        raise BadType(f"{first} and {second} have no common dtype: convert one of the arrays") from None


def _check_alike(a: Any, b: Any, blocks: list[Buffer]) -> None:
    if isinstance(a, DistArray) != isinstance(b, DistArray):
        other = b if isinstance(a, DistArray) else a
        raise BadType(f"one array is a DistArray, and the other a {type(other).__name__}")
    if not isinstance(a, DistArray):
        if blocks[0].shape != blocks[-1].shape:
            raise BadValue(f"the arrays have the shapes {blocks[0].shape} and {blocks[-1].shape}")
    elif a.comm is not b.comm:
        raise BadValue("the arrays belong to different communicators")
    elif a.cuts != b.cuts:
        raise BadValue(f"the arrays are cut into {a.cuts} and {b.cuts}: make one like= the other")
    if blocks[0].device is not blocks[-1].device:
        raise BadType(f"the arrays lie on {blocks[0].device} and {blocks[-1].device}")


def scalar_result(call: Call, place: int, dtype: DType) -> None:
    """Check the `out` at this place, or see to a new 0-d array like the call's first."""
    first = call.array(0)
    if call.given[place] is None:
        call.result(place, model_of(first.library, first.device, (), dtype))
        return
    result = view_in_place(call.given[place], "out")
    # One element of any shape will do: a kernel takes it through a pointer.
    check_out(result, result.shape if result.size == 1 else (), dtype, first.device)
    if not result.plain:
        raise BadValue("out must be aligned and in native byte order")


def _prepare(call: Call) -> Prepared:
    name, a, last = call.operation.name, call.given[0], len(call.given) - 1
    blocks = [call.array(place) for place in range(last)]
    _check_alike(a, call.given[-2], blocks)
    for block in blocks:
        refuse_gradients(block)
    layout, exact = a._layout if call.ranks else None, as_flag(call.options[0], "reproducible")
    device, operator = blocks[0].device, reducer(name, *(block.dtype for block in blocks))
    if name in ("min", "max") and 0 in (layout or blocks[0]).shape:
        raise BadValue(f"an empty array has no {name}imum")
    scalar_result(call, last, operator.result)
    call.claim.facts = {"dtype": ", ".join(str(block.dtype) for block in blocks), "reproducible": exact}
    if layout is not None:
        call.claim.facts.update(cuts=layout.cuts, route=call.ranks.route(device))
    steps: list[Step] = []
    arrays = [loaded(block, cells, steps) for block, cells in zip(blocks, call.regions, strict=False)]
    reduction = Reduction(
        device, call.ranks and call.ranks.link(device, call.mode), operator, call.regions[last]
    )
    steps += reduction.of_cells(layout, blocks[0].shape, arrays, exact and operator.rounds)
    return call.prepared(device, steps, call.answering(last))


_PLANS = PlanCache()
_NAMES = ("sum", "vdot", "min", "max", "any", "all")
_LOCAL = {name: Operation(name, _prepare, _PLANS, distributed=True) for name in _NAMES}
_DISTRIBUTED = {name: Operation(name, _prepare, distributed=True) for name in _NAMES}


def _reduction(name: str, arrays: tuple[Any, ...]) -> tuple[Operation, Any]:
    whole = arrays[0] if isinstance(arrays[0], DistArray) else arrays[-2]
    return (
        (_DISTRIBUTED[name], peers_of(whole.comm)) if isinstance(whole, DistArray) else (_LOCAL[name], None)
    )


def _reduce(name: str, reproducible: Any, *arrays: Any) -> Any:
    operation, peers = _reduction(name, arrays)
    return run(operation, peers, (reproducible,), arrays)


def _recorded(function: F) -> F:
    def describe(state: object, out: Any, reproducible: Any = False, **inputs: Any) -> Invocation:
        arrays = (*inputs.values(), out)
        return Invocation(*_reduction(function.__name__, arrays), (reproducible,), arrays)

    return recordable(describe)(function)


@_recorded
def sum(a: Any, *, out: Any = None, reproducible: bool = False) -> Any:
    """The sum of all owned cells, as a 0-d array on their device. Collective if `a` is a `DistArray`.

    Every rank gets the same bits. The dtype is NumPy's; 16-bit floats accumulate in float32. `out` is an
    array of one element. With `reproducible=True` the result is the last of `cumsum`, whatever the ranks,
    split and backend.
    """
    return _reduce("sum", reproducible, a, out)


@_recorded
def vdot(a: Any, b: Any, *, out: Any = None, reproducible: bool = False) -> Any:
    """The `sum` of `conj(a) * b`, in one pass. The arrays have one shape and cuts, and any ghost cells."""
    return _reduce("vdot", reproducible, a, b, out)


@_recorded
def min(a: Any, *, out: Any = None, reproducible: bool = False) -> Any:
    """The least owned cell, or NaN if there is one; see `sum`. It does not depend on the split."""
    return _reduce("min", reproducible, a, out)


@_recorded
def max(a: Any, *, out: Any = None, reproducible: bool = False) -> Any:
    """The greatest owned cell, or NaN if there is one; see `sum`. It does not depend on the split."""
    return _reduce("max", reproducible, a, out)


@_recorded
def any(a: Any, *, out: Any = None) -> Any:
    """Whether an owned cell is not zero, as a 0-d array of bool; see `sum`. It takes no complex numbers."""
    return _reduce("any", False, a, out)


@_recorded
def all(a: Any, *, out: Any = None) -> Any:
    """Whether no owned cell is zero; see `any`."""
    return _reduce("all", False, a, out)

"""Reductions of whole arrays to one number, which stays on the device."""

from __future__ import annotations

import functools
from contextlib import nullcontext
from typing import Any

import numpy as np

from distgpu._errors import BadType, BadValue, named
from distgpu.array._dist_array import DistArray
from distgpu.array._reduce_plan import loadable, reduction_plan
from distgpu.backends._arrays import check_out, view, view_in_place
from distgpu.backends._buffer import Buffer, mark_written, ordered
from distgpu.backends._dtypes import DType
from distgpu.backends._torch import refuse_gradients
from distgpu.comm._agreement import checked
from distgpu.comm._options import as_flag
from distgpu.kernel._operators import Operator, operator_for, supported
from distgpu.plan._cache import PlanCache
from distgpu.plan._plan import Plan
from distgpu.plan._region import Bound

_plans = PlanCache(256)


@functools.cache
def _operator(call: str, *dtypes: DType) -> Operator:
    if call in ("any", "all"):
        return operator_for("max" if call == "any" else "min", dtypes[0], bool)
    if call != "vdot":
        return operator_for(call, dtypes[0])
    first, second = map(supported, dtypes)
    try:
        return operator_for("sum", first, np.result_type(first, second))
    except np.exceptions.DTypePromotionError:
        raise BadType(f"{first} and {second} have no common dtype: convert one of the arrays") from None


def _blocks(arrays: tuple[Any, ...], whole: DistArray | None) -> list[Buffer]:
    if whole is None:
        blocks = [view(array) for array in arrays]
        if blocks[0].shape != blocks[-1].shape:
            raise BadValue(f"the arrays have the shapes {blocks[0].shape} and {blocks[-1].shape}")
    else:
        for array in arrays:
            if not isinstance(array, DistArray):
                raise BadType(f"one array is a DistArray, and the other a {type(array).__name__}")
            if array.comm is not whole.comm:
                raise BadValue("the arrays belong to different communicators")
            if array.cuts != whole.cuts:
                raise BadValue(
                    f"the arrays are cut into {whole.cuts} and {array.cuts}: make one like= the other"
                )
        blocks = [array._buffer for array in arrays]
    if blocks[0].device is not blocks[-1].device:
        raise BadType(f"the arrays lie on {blocks[0].device} and {blocks[-1].device}")
    for block in blocks:
        refuse_gradients(block)
    return blocks


def _prepare(
    call: str,
    arrays: tuple[Any, ...],
    whole: DistArray | None,
    out: Any,
    reproducible: Any,
    facts: dict[str, Any],
) -> tuple[Plan, Bound, list[Buffer]]:
    """The bound plan, and the arrays that it works on, the result last."""
    blocks = _blocks(arrays, whole)
    first, exact = blocks[0], as_flag(reproducible, "reproducible")
    device, operator = first.device, _operator(call, *(block.dtype for block in blocks))
    if call in ("min", "max") and not (first if whole is None else whole).size:
        raise BadValue(f"an empty array has no {call}imum")
    if out is None:
        result = first.library.empty(device, (), operator.result)
    else:
        result = view_in_place(out, "out")
        # One element of any shape will do: a kernel takes it through a pointer.
        check_out(result, result.shape if result.size == 1 else (), operator.result, device)
        if not result.plain:
            raise BadValue("out must be aligned and in native byte order")

    plans = _plans if whole is None else whole.comm._plans
    forms = ((block.dtype, block.contiguous or block.strides, loadable(block)) for block in blocks)
    key = (call, exact, device, first.shape if whole is None else whole.cuts, *forms)
    with ordered(*blocks, result):
        if (known := plans.get(key)) is None:
            terms: dict[str, Any] = {
                "dtype": ", ".join(str(block.dtype) for block in blocks),
                "reproducible": exact,
            }
            if whole is not None:
                terms.update(cuts=whole.cuts, route=whole.comm._peers.route(device))
            known = plans[key] = reduction_plan(operator, blocks, whole, exact and operator.rounds), terms
        plan, terms = known
        facts.update(terms)
        return plan, plan.bind(*(block.address for block in blocks), result.address), [*blocks, result]


def _reduce(call: str, out: Any, reproducible: Any, *arrays: Any) -> Any:
    whole = next((array for array in arrays if isinstance(array, DistArray)), None)
    with nullcontext() if whole is None else whole.comm._peers:
        with nullcontext({}) if whole is None else checked(whole.comm, call) as facts, named(call):
            plan, bound, buffers = _prepare(call, arrays, whole, out, reproducible, facts)
        with ordered(*buffers) as stream:
            plan.execute(bound, stream)
    if out is not None:
        mark_written(buffers[-1])
    return buffers[0].library.answer(buffers[-1]) if out is None else out


def sum(a: Any, *, out: Any = None, reproducible: bool = False) -> Any:
    """The sum of all owned cells, as a 0-d array on their device. Collective if `a` is a `DistArray`.

    Every rank gets the same bits. The dtype is NumPy's; 16-bit floats accumulate in float32. `out` is an
    array of one element. With `reproducible=True` the result is the last of `cumsum`, whatever the ranks,
    split and backend.
    """
    return _reduce("sum", out, reproducible, a)


def vdot(a: Any, b: Any, *, out: Any = None, reproducible: bool = False) -> Any:
    """The `sum` of `conj(a) * b`, in one pass. The arrays have one shape and cuts, and any ghost cells."""
    return _reduce("vdot", out, reproducible, a, b)


def min(a: Any, *, out: Any = None, reproducible: bool = False) -> Any:
    """The least owned cell, or NaN if there is one; see `sum`. It does not depend on the split."""
    return _reduce("min", out, reproducible, a)


def max(a: Any, *, out: Any = None, reproducible: bool = False) -> Any:
    """The greatest owned cell, or NaN if there is one; see `sum`. It does not depend on the split."""
    return _reduce("max", out, reproducible, a)


def any(a: Any, *, out: Any = None) -> Any:
    """Whether an owned cell is not zero, as a 0-d array of bool; see `sum`. It takes no complex numbers."""
    return _reduce("any", out, False, a)


def all(a: Any, *, out: Any = None) -> Any:
    """Whether no owned cell is zero; see `any`."""
    return _reduce("all", out, False, a)

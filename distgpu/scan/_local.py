"""Scanning a plain array where it lies."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from distgpu.backends._arrays import view, view_in_place
from distgpu.backends._buffer import Buffer, mark_written, ordered
from distgpu.backends._dtypes import DType
from distgpu.backends._torch import refuse_gradients
from distgpu.plan._cache import PlanCache
from distgpu.plan._plan import Plan
from distgpu.scan._kernels import scan_steps
from distgpu.scan._request import Scan, check_result
from distgpu.scan._strided import dense_plan, memory_order, plan_key, transposed

_plans = PlanCache(256)
_calls = PlanCache(256)
"""By `_call_key`: the plan, and the shape and dtype of its result."""

# The libraries whose result can share its input's memory order, and the method that permutes their axes.
_TRANSPOSE = {"numpy": "transpose", "cupy": "transpose", "torch": "permute"}


def _empty_like(x: Buffer, dtype: DType) -> Buffer:
    method = None if x.contiguous else _TRANSPOSE.get(x.library.name)
    if method is None or (order := memory_order(x)) is None:
        return x.library.empty(x.device, x.shape, dtype)
    dense = x.library.empty(x.device, transposed(x, order).shape, dtype)
    return view(getattr(dense.owner, method)(*map(order.index, range(len(order)))))


def _plan(scan: Scan, x: Buffer, out: Buffer) -> Plan:
    if scan.axis is not None and (order := memory_order(out)) is not None:
        x, out = transposed(x, order), transposed(out, order)
        scan = scan._replace(axis=order.index(scan.axis))
    steps = functools.partial(scan_steps, x.device, scan.operator, scan.lines(x.shape))
    return dense_plan(scan.operator, x, out, steps)


def _prepare(scan: Scan, x: Buffer, out: Any) -> tuple[Plan, Buffer]:
    dtype, flat = scan.operator.result, scan.axis is None and len(x.shape) != 1
    shape = (x.size,) if flat else x.shape
    if out is not None:
        result = view_in_place(out, "out")
        check_result(result, shape, dtype, x.device)
    else:
        result = x.library.empty(x.device, shape, dtype) if flat else _empty_like(x, dtype)
    key = (scan, *plan_key(x, result))
    plan = _plans.get(key)
    if plan is None:
        plan = _plans[key] = _plan(scan, x, result)
    return plan, result


def _form(array: Buffer) -> tuple[Any, ...]:
    return array.device, array.shape, array.dtype, array.writable, array.address % 16


def _call_key(name: str, options: tuple[Any, ...], x: Buffer, out: Buffer | None) -> tuple[Any, ...] | None:
    """All that the checks and the plan depend on, if the arrays are dense and the options are literals."""
    axis, dtype, reverse, inclusive, reproducible = options
    if not (
        x.contiguous
        and (axis is None or type(axis) is int)
        and (dtype is None or isinstance(dtype, (str, type, np.dtype)))
        and type(reverse) is type(inclusive) is type(reproducible) is bool
    ):
        return None
    if out is None:
        return name, options, x.device.units, _form(x)
    gap = out.address - x.address
    if not out.contiguous or (gap and -out.nbytes < gap < x.nbytes):
        return None
    return name, options, x.device.units, _form(x), _form(out), not gap


def scan_local(name: str, options: tuple[Any, ...], a: Any, out: Any) -> Any:
    """`options` are those of `Scan.checked`. A small scan takes less time than its checks, so a call that
    repeats an earlier one skips them."""
    x = view(a)
    refuse_gradients(x)
    result = None if out is None else view(out)
    key = _call_key(name, options, x, result)
    if (known := _calls.get(key)) is None:
        plan, result = _prepare(Scan.checked(name, x.dtype, len(x.shape), *options), x, out)
        if key is not None:
            _calls[key] = plan, result.shape, result.dtype
    else:
        plan, shape, dtype = known
        result = result or x.library.empty(x.device, shape, dtype)
    with ordered(x, result) as stream:
        plan.execute(plan.bind(x.address, result.address), stream)
    if out is None:
        return x.library.answer(result)
    mark_written(result)
    return out

"""Scanning a plain array where it lies."""

from __future__ import annotations

import functools
import operator

from distgpu.backends import Buffer, Shape, refuse_gradients
from distgpu.plan import Call, Prepared, densely, model_of
from distgpu.scan._kernels import scan_steps
from distgpu.scan._request import Scan, check_result

# The libraries whose result can share its input's memory order, and the method that permutes their axes.
_TRANSPOSE = {"numpy": "transpose", "cupy": "transpose", "torch": "permute"}


def _memory_order(buffer: Buffer) -> Shape | None:
    """The permutation of its axes that makes a transposed array C-contiguous, if there is one."""
    order = tuple(sorted(range(len(buffer.shape)), key=lambda axis: -buffer.strides[axis]))
    return order if _transposed(buffer, order).contiguous else None


def _transposed(buffer: Buffer, order: Shape) -> Buffer:
    shape, strides = buffer.shape, buffer.strides
    return buffer.restride(tuple(shape[axis] for axis in order), tuple(strides[axis] for axis in order))


def prepare_local(name: str, call: Call) -> Prepared:
    """`name` is the operator's."""
    refuse_gradients(x := call.array(0))
    scan = Scan.checked(name, x.dtype, len(x.shape), *call.options[:-1])
    dtype, flat = scan.operator.result, scan.axis is None and len(x.shape) != 1
    shape, method, order = (x.size,) if flat else x.shape, _TRANSPOSE.get(x.library.name), None
    if call.given[1] is not None:
        check_result(out := call.written(1), shape, dtype, x.device)
        if not flat and (order := _memory_order(out)):
            call.arrays[1] = _transposed(out, order)
    else:
        order = _memory_order(x) if method and not (flat or x.contiguous) else None
        call.result(1, model_of(x.library, x.device, _transposed(x, order).shape if order else shape, dtype))
    answer = call.answering(1)
    if order:
        call.arrays[0], scan = (x := _transposed(x, order)), scan._replace(axis=order.index(scan.axis or 0))
        if method and call.given[1] is None:
            back = operator.methodcaller(method, *map(order.index, range(len(order))))
            answer = lambda arrays: back(arrays[1])  # noqa: E731
    build = functools.partial(scan_steps, x.device, scan.operator, scan.lines(x.shape))
    return call.prepared(x.device, densely(call, [0], [1], build, in_place=True), answer)

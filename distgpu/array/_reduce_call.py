"""From the arguments of `dg.sum` and its kin to a prepared call."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from distgpu._arguments import as_axis, as_flag
from distgpu._errors import BadType, BadValue
from distgpu.array._axis_plan import AxisReduction, Boxes, boxes_of
from distgpu.array._dist_array import DistArray, allocate
from distgpu.array._flatten import lies_flat
from distgpu.array._keywords import make_layout
from distgpu.array._layout import Layout, lengths
from distgpu.array._reduce_plan import Reduction, loaded, of_nothing
from distgpu.backends import Buffer, DType, Shape, check_out, number_kind, refuse_gradients, view_in_place
from distgpu.kernel import STATISTICS, Operator, operator_for, statistic_for, supported
from distgpu.plan import Call, Prepared, Rearrange, Step, model_of, scratch

_NEED_A_TERM = {"min": "minimum", "max": "maximum", "argmin": "minimum", "argmax": "maximum"}


@functools.cache
def reducer(call: str, *dtypes: DType) -> Operator:
    if call in ("any", "all"):
        if dtypes[0].kind == "c":
            raise BadType(f"{call} takes no complex numbers: compare them with 0 first")
        return operator_for("max" if call == "any" else "min", dtypes[0], bool)
    if call in STATISTICS:
        return statistic_for(call, dtypes[0])
    if call == "mean":
        return operator_for("sum", dtypes[0], None if number_kind(dtypes[0]) in "fc" else np.float64)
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


def _axes(given: Sequence[Any] | None, ndim: int) -> tuple[int, ...]:
    if given is None:
        return tuple(range(ndim))
    for axis in given:
        if isinstance(axis, bool | list):
            raise BadType(f"axis must be an integer, a tuple of integers or None, not {axis!r:.40}")
    axes = sorted(as_axis(axis, ndim) for axis in given)
    if len(set(axes)) < len(axes):
        raise BadValue(f"axis={tuple(given)!r:.40} names an axis twice")
    return tuple(axes)


def _ddof(ddof: Any) -> float:
    if not isinstance(ddof, numbers.Real):
        raise BadType(f"ddof must be a number, not {ddof!r:.40}")
    if not math.isfinite(ddof):
        raise BadValue(f"ddof must be finite, not {ddof}")
    return float(ddof)


def scalar_result(call: Call, place: int, dtype: DType) -> None:
    """Check the `out` at this place, or see to a new 0-d array like the call's first."""
    first = call.array(0)
    if call.given[place] is None:
        call.result(place, model_of(first.library, first.device, (), dtype))
        return
    if isinstance(call.given[place], DistArray):
        raise BadType("the result is one number, so out must be a plain array such as comm.zeros((), dtype)")
    result = view_in_place(call.given[place], "out")
    # One element of any shape will do: a kernel takes it through a pointer.
    check_out(result, result.shape if result.size == 1 else (), dtype, first.device)
    if not result.plain:
        raise BadValue("out must be aligned and in native byte order")


def _plain_result(call: Call, shape: Shape, dtype: DType) -> None:
    first = call.array(0)
    if call.given[1] is None:
        call.result(1, model_of(first.library, first.device, shape, dtype))
    elif isinstance(call.given[1], DistArray):
        raise BadType("out is a DistArray, and the input is not")
    else:
        check_out(call.written(1), shape, dtype, first.device)


def _distributed_result(call: Call, axes: Shape, keepdims: bool, shape: Shape, dtype: DType) -> Layout:
    (a, out), device, library = call.given, call.array(0).device, call.array(0).library
    if out is not None:
        if not isinstance(out, DistArray):
            raise BadType(f"out must be a DistArray, as the result is, not {type(out).__name__}")
        if out.comm is not a.comm:
            raise BadValue("out belongs to another communicator than the input")
        if out.shape != shape:
            raise BadValue(f"out has shape {out.shape}, and the result has {shape}")
        check_out(call.written(1), call.array(1).shape, dtype, device)
        return out._layout
    keywords = {}
    if all(a.grid[axis] == 1 for axis in axes):
        left = [axis for axis in range(a.ndim) if keepdims or axis not in axes]
        keywords = {
            "cuts": [(1,) if axis in axes else a.cuts[axis] for axis in left],
            "periodic": [a.periodic[axis] and axis not in axes for axis in left],
        }
    layout = make_layout(shape, a.comm.rank, a.comm.size, keywords)

    def make(arrays: list[Any]) -> tuple[DistArray, int]:
        made = allocate(arrays[0].comm, layout, dtype, device, library)
        return made, made._padded_buffer.address

    call.result(1, model_of(library, device, lengths(layout.box), dtype), make)
    return layout


def _result(call: Call, axes: Shape, keepdims: bool, shape: Shape, dtype: DType) -> Boxes:
    """See to the result, of `shape` with its reduced axes in it. Returns each rank's part of that."""
    final = tuple(length for axis, length in enumerate(shape) if keepdims or axis not in axes)
    if not final:
        scalar_result(call, len(call.given) - 1, dtype)
    elif not call.ranks:
        _plain_result(call, final, dtype)
    else:
        layout = _distributed_result(call, axes, keepdims, final, dtype)
        call.claim.facts["cuts of the result"] = layout.cuts
        blocks = list(layout.blocks)
        for axis in () if keepdims else axes:
            blocks.insert(axis, (range(1),))
        return list(itertools.product(*blocks))
    return [tuple(map(range, shape))] * (call.given[0].comm.size if call.ranks else 1)


def prepare(call: Call) -> Prepared:
    """The options are `reproducible`; and unless they are the defaults, `keepdims`, `ddof`, whether any axes
    are named, and those. The arrays end with `out`."""
    name, a, last = call.operation.name, call.given[0], len(call.given) - 1
    blocks = [call.array(place) for place in range(last)]
    _check_alike(a, call.given[-2], blocks)
    for block in blocks:
        refuse_gradients(block)
    layout, device = a._layout if call.ranks else None, blocks[0].device
    shape, operator = (layout or blocks[0]).shape, reducer(name, *(block.dtype for block in blocks))
    reproducible, keepdims, ddof, named, *given = (*call.options, False, 0, False)[
        : max(len(call.options), 4)
    ]
    axes = _axes(given if named else None, len(shape))
    facts = call.claim.facts = {
        "dtype": ", ".join(str(block.dtype) for block in blocks),
        "reproducible": as_flag(reproducible, "reproducible"),
    }
    if layout is not None:
        facts.update(cuts=layout.cuts, route=call.ranks.route(device))
    facts.update(axis=axes, keepdims=as_flag(keepdims, "keepdims"), ddof=_ddof(ddof))
    terms = math.prod(shape[axis] for axis in axes)
    if name in _NEED_A_TERM and not terms:
        raise BadValue(
            f"an empty {'array' if len(axes) == len(shape) else 'axis'} has no {_NEED_A_TERM[name]}"
        )
    divisor = max(terms - float(ddof), 0) if name in ("mean", "var", "std") else 1
    if name in ("mean", "var", "std", "prod"):
        operator = operator.dividing_by(divisor)
    reduced = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    wanted = _result(call, axes, bool(keepdims), reduced, operator.result)

    link, exact = call.ranks and call.ranks.link(device, call.mode), bool(reproducible) and operator.rounds
    result, out = call.array(last), call.regions[last]
    # Only the last step of a whole array's reduction writes, but each group along an axis does.
    whole = len(axes) == len(shape) and (not name.startswith("arg") or not layout or lies_flat(layout))
    direct = result.size == 1 if whole else result.fillable and not call.overlap(0, last)
    target = out if direct and result.plain else scratch(1 if whole else result.size, operator.result)
    steps: list[Step] = []
    arrays = [loaded(block, cells, steps) for block, cells in zip(blocks, call.regions, strict=False)]
    if 0 in shape:
        steps += of_nothing(device, operator, target, divisor)
    elif whole:
        steps += Reduction(device, link, operator, target).of_cells(layout, blocks[0].shape, arrays, exact)
    else:
        held = boxes_of(layout) if layout else [tuple(map(range, shape))]
        steps += AxisReduction(device, link, operator, exact, wanted, target).steps(arrays[0], held, axes)
    if target is not out and result.size:
        steps.append(Rearrange(result.shape, (out, result.strides), (target, None)))
    call.outputs.add(last)
    return call.prepared(device, steps, call.answering(last))

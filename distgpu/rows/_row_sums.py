"""The owner's half of `IndexHalo.accumulate`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from distgpu._errors import BadType
from distgpu.backends import Device, DType, number_kind
from distgpu.kernel import Kernel, c_name, computable
from distgpu.plan import Region, Step
from distgpu.rows._buckets import sort_order

# For each element: what it is added in, and the conversions there and back. Integers are unsigned, to wrap.
_ARITHMETIC = {
    "float": ("float", "", "dg_canonicalf"),
    "double": ("double", "", "dg_canonical"),
    "dg_float16": ("float", "dg_from_float16", "dg_to_float16"),
    "dg_bfloat16": ("float", "dg_from_bfloat16", "dg_to_bfloat16"),
    "bool": ("int64_t", "", "0 != "),
    **{f"uint{bits}_t": (f"uint{bits}_t", "", "") for bits in (8, 16, 32, 64)},
}


@functools.cache
def row_sums(element: str) -> Kernel:
    names = ("DG_SUM", "DG_WIDEN", "DG_NARROW")
    return Kernel(
        "int64_t count, const int64_t* order, const int64_t* rows, int64_t columns,"
        "const DG_ELEMENT* arrivals, DG_ELEMENT* x",
        "const int64_t at = columns == 1 ? i : i / columns, column = i - at * columns;"
        "if (order) dg_add_run(at, count, order, rows, columns, arrivals + column, x + column);"
        "else dg_add_in_turn(count, rows, columns, arrivals, x);",
        name="row_sums",
        preamble='#include "rows/row_sums.h"',
        defines={"DG_ELEMENT": element, **dict(zip(names, _ARITHMETIC[element], strict=True))},
    )


def element_of(dtype: DType) -> tuple[str, int]:
    """The C type in which a dtype is added, and its size: a complex number is two of them."""
    kind = number_kind(dtype)
    if kind in ("i", "u", "b"):
        return "bool" if kind == "b" else f"uint{8 * dtype.itemsize}_t", dtype.itemsize
    if not computable(dtype):
        raise BadType(f"cannot add values of dtype {dtype}")
    part = np.dtype(f"f{dtype.itemsize // 2}") if kind == "c" else dtype
    return c_name(part), part.itemsize


def add_rows(
    device: Device, fields: Sequence[Region], arrivals: Sequence[Region], rows: Region, owned: int
) -> list[Step]:
    """For each field `x` of `owned` rows, `x[rows[k]] += arrivals[k]` for each k in turn."""
    steps: list[Step] = []
    order = None
    for x, terms in zip(fields, arrivals, strict=True):
        element, size = element_of(x.dtype)
        columns = x.nbytes // size // max(owned, 1)
        if not columns * rows.size:
            continue
        operands = (rows, columns, terms, x)
        # One core is fastest with no sort at all, but then has nowhere to keep a 16-bit float's wider sum.
        if device.is_host and element not in ("dg_float16", "dg_bfloat16"):
            steps.append(row_sums(element)._step(device, 1, rows.size, 0, *operands))
            continue
        if order is None:
            order = sort_order(stream := device.stream(), rows, owned)
            stream.synchronize()  # The plan may run on other streams.
        steps.append(row_sums(element)._step(device, rows.size * columns, rows.size, order, *operands))
    return steps

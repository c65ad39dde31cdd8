"""The user's arrays of rows, checked for index halos and migration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from distgpu._errors import BadValue
from distgpu.array import DistArray
from distgpu.backends import Buffer, Shape, as_dtype, check_in_place, check_one_device, refuse_gradients, view
from distgpu.kernel import warn_of_other_cuts


def row_fields(arrays: Sequence[Any], rows: Shape, why: str, written: str = "") -> list[Buffer]:
    """Arrays on one device whose shapes start with `rows`. `written` names them if the call writes them."""
    if not arrays:
        raise BadValue("pass at least one array")
    warn_of_other_cuts(
        "rows", {f"array {n}": x._layout for n, x in enumerate(arrays) if isinstance(x, DistArray)}
    )
    fields = [array._buffer if isinstance(array, DistArray) else view(array) for array in arrays]
    for number, field in enumerate(fields):
        refuse_gradients(check_in_place(field, written, arrays[number]) if written else field)
        if field.shape[: len(rows)] != rows:
            which = f"array {number}" if len(arrays) > 1 else "the array"
            count = " x ".join(map(str, rows))
            raise BadValue(f"{which} has shape {field.shape}, but needs {count} rows, {why}")
    check_one_device(fields)
    return fields


def describe(fields: Sequence[Buffer]) -> str:
    """What the ranks' fields must have in common, such as `float32[3], int64[]`."""
    return ", ".join(f"{as_dtype(field.dtype)}{list(field.shape[1:])}" for field in fields)

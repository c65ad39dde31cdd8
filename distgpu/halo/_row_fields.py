"""The user's arrays of rows, for index halos and migration: checking them, and answering in kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from distgpu._errors import BadType, BadValue
from distgpu.array._dist_array import DistArray
from distgpu.backends._arrays import view, view_in_place
from distgpu.backends._buffer import Buffer
from distgpu.backends._dtypes import Shape, as_dtype
from distgpu.backends._torch import refuse_gradients
from distgpu.kernel._mistakes import warn_of_other_cuts

if TYPE_CHECKING:
    from distgpu.comm import Communicator


def row_fields(call: str, arrays: Sequence[Any], rows: Shape, why: str, written: str = "") -> list[Buffer]:
    """Arrays on one device whose shapes start with `rows`. `written` names them if the call writes them."""
    if not arrays:
        raise BadValue(f"{call}: pass at least one array")
    fields = []
    warn_of_other_cuts(
        call, {f"array {n}": x._layout for n, x in enumerate(arrays) if isinstance(x, DistArray)}
    )
    for number, array in enumerate(arrays):
        if isinstance(array, DistArray):
            array = array.local
        field = view_in_place(array, f"{call}: {written}") if written else view(array)
        refuse_gradients(field)
        if field.shape[: len(rows)] != rows:
            which = f"array {number}" if len(arrays) > 1 else "the array"
            count = " x ".join(map(str, rows))
            raise BadValue(f"{call}: {which} has shape {field.shape}, but needs {count} rows, {why}")
        fields.append(field)
    check_one_device(call, fields)
    return fields


def check_one_device(call: str, fields: Sequence[Buffer]) -> None:
    for field in fields:
        if field.device is not fields[0].device:
            raise BadType(f"{call}: the arrays lie on both {fields[0].device} and {field.device}")


def describe(fields: Sequence[Buffer]) -> str:
    """What the ranks' fields must have in common, such as `float32[3], int64[]`."""
    return ", ".join(f"{as_dtype(field.dtype)}{list(field.shape[1:])}" for field in fields)


def answers(comm: Communicator, given: Sequence[Buffer], results: Sequence[Buffer]) -> Any:
    """Each result in the kind of its input: one array, or a tuple of several."""
    arrays = tuple(x.library.answer(result, comm._device) for x, result in zip(given, results, strict=True))
    return arrays if len(arrays) > 1 else arrays[0]

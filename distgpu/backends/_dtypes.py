"""The element types that arrays may have."""

from __future__ import annotations

import functools
import importlib
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu._errors import BadType

DType = np.dtype[Any]
Shape = tuple[int, ...]

BYTE: DType = np.dtype(np.uint8)

_SMALL_TYPE = re.compile(r"b?(float|complex)\d|u?int\d")


def load_dtype(name: Any) -> None:
    """Teach NumPy a name such as "bfloat16". That takes up to a second, so only those who use one pay it."""
    if isinstance(name, str) and name not in np.sctypeDict and _SMALL_TYPE.match(name):
        importlib.import_module("ml_dtypes")


def as_dtype(dtype: Any) -> DType:
    """`dtype` in native byte order. It may be anything NumPy takes, "bfloat16" or a torch dtype."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    load_dtype(dtype)
    try:
        result: DType = np.dtype(dtype)
    except (TypeError, ValueError):
        raise BadType(f"{dtype!r} is not a dtype") from None
    if result.hasobject:
        raise BadType(f"arrays of dtype {result} hold Python objects, which cannot be sent or computed on")
    return result if result.isnative else result.newbyteorder("=")


def number_kind(dtype: DType) -> str:
    """NumPy's kind letter (b, i, u, f or c) with bfloat16 as a float, or "" if it is no number."""
    if dtype.type.__name__ == "bfloat16":
        return "f"
    return dtype.kind if dtype.kind in "biufc" and dtype.isbuiltin != 2 else ""


def word_size(*byte_counts: int) -> int:
    """The widest power of two up to 8 that divides all of these sizes, strides and addresses."""
    bits = 8
    for count in byte_counts:
        bits |= count
    return bits & -bits


def _field_bytes(dtype: DType) -> NDArray[np.bool_]:
    if dtype.fields is None:
        return (
            np.tile(_field_bytes(dtype.base), math.prod(dtype.shape))
            if dtype.shape
            else np.ones(dtype.itemsize, bool)
        )
    used = np.zeros(dtype.itemsize, bool)
    for field, offset, *_ in dtype.fields.values():
        used[offset : offset + field.itemsize] |= _field_bytes(field)
    return used


@functools.lru_cache(64)
def field_runs(dtype: DType) -> list[tuple[int, DType]]:
    """The runs of bytes that an element's fields take, each as its offset and a dtype of its size."""
    edges = np.flatnonzero(np.diff(_field_bytes(dtype), prepend=False, append=False)).tolist()
    return [
        (start, np.dtype(f"V{stop - start}")) for start, stop in zip(edges[::2], edges[1::2], strict=True)
    ]


def has_gaps(dtype: DType) -> bool:
    """In a view such as `rows[["x", "v"]]`, the gaps of a structured dtype hold the other fields."""
    return dtype.names is not None and sum(run.itemsize for _, run in field_runs(dtype)) < dtype.itemsize

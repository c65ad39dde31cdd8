"""Python's plain values and NumPy's as JSON. They come back with their types, and loading runs no code.

What JSON lacks is an object with the single key `$tuple`, `$dict`, `$float`, `$bytes`, `$array` or `$scalar`.
"""

from __future__ import annotations

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

import numpy as np

from distgpu._errors import BadType, BadValue
from distgpu.files._stored_dtypes import describe, described


def meta_to_json(meta: Any, call: str) -> Any:
    try:
        return to_json(meta, f"{call}: meta")
    except RecursionError:
        raise BadValue(f"{call}: meta contains itself, or is nested too deeply") from None


def check_same_meta(mine: Any, stored: Any, call: str) -> None:
    """Both come from `meta_to_json`, and `stored` is rank 0's."""
    if mine is not None and json.dumps(mine, sort_keys=True) != json.dumps(stored, sort_keys=True):
        raise BadValue(f"{call}: ranks disagree on meta; only rank 0's is saved, so pass None elsewhere")


def to_json(value: Any, where: str) -> Any:
    """What `json.dumps` takes. `where` is the call and the value's name, for an error."""
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.ma.MaskedArray):
        array = np.asarray(value)
        parts = [dtype_to_json(array.dtype, where), array.shape, b64encode(array.tobytes()).decode()]
        return {"$array" if isinstance(value, np.ndarray) else "$scalar": parts}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return {"$bytes": b64encode(value).decode()}
    if isinstance(value, list | tuple):
        items = [to_json(item, f"{where}[{number}]") for number, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, Mapping):
        pairs = [(to_json(key, where), to_json(item, f"{where}[{key!r}]")) for key, item in value.items()]
        is_object = all(isinstance(key, str) and not key.startswith("$") for key, _ in pairs)
        return dict(pairs) if is_object else {"$dict": pairs}
    raise BadType(
        f"{where} is a {type(value).__name__}; convert it to numbers, strings, bytes,"
        " lists, tuples, dicts or NumPy arrays"
    )


def from_json(value: Any) -> Any:
    """The inverse of `to_json`."""
    match value:
        case list():
            return [from_json(item) for item in value]
        case {"$tuple": items}:
            return tuple(from_json(items))
        case {"$dict": pairs}:
            return dict(from_json(pairs))
        case {"$float": text}:
            return float(text)
        case {"$bytes": text}:
            return b64decode(text)
        case {"$array": [dtype, shape, text]}:
            return np.frombuffer(b64decode(text), dtype_from_json(dtype)).reshape(shape).copy()
        case {"$scalar": [dtype, _, text]}:
            return np.frombuffer(b64decode(text), dtype_from_json(dtype))[0]
        case dict():
            return {key: from_json(item) for key, item in value.items()}
    return value


def dtype_to_json(dtype: np.dtype[Any], where: str) -> Any:
    return to_json(describe(dtype, where), where)


def dtype_from_json(value: Any) -> np.dtype[Any]:
    dtype = described(from_json(value))
    if dtype.hasobject or dtype.shape or not dtype.itemsize:
        raise ValueError(f"no stored array has dtype {dtype}")
    return dtype

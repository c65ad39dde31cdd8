"""How a field of the user's own is cut into glTF attributes, which have few types and up to 4 components."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgpu.gaussians._files._fields import Field

_ALLOWED = ("int8", "uint8", "int16", "uint16", "float32")


class Slice(NamedTuple):
    attribute: str
    columns: slice
    """Of `components`."""

    @property
    def width(self) -> int:
        return int(self.columns.stop - self.columns.start)


def component_type(field: Field) -> np.dtype[Any]:
    """Other types travel as their bits."""
    if field.dtype.name in _ALLOWED:
        return field.dtype
    return np.dtype("uint8" if field.dtype.itemsize == 1 else "uint16")


def components(field: Field, rows: NDArray[Any]) -> NDArray[Any]:
    """A view of C-contiguous `rows`."""
    return rows.reshape(len(rows), math.prod(field.shape)).view(component_type(field))


def slices(field: Field) -> Iterator[Slice]:
    count = math.prod(field.shape) * field.dtype.itemsize // component_type(field).itemsize
    for start in range(0, count, 4):
        name = f"_{field.name}" if count <= 4 else f"_{field.name}_{start // 4}"
        yield Slice(name, slice(start, min(start + 4, count)))

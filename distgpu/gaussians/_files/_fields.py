"""Which PLY properties hold which field of a scene."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import HOST, as_dtype
from distgpu.gaussians._files._ply_header import TYPE_NAMES

Arrays = dict[str, NDArray[Any]]

FLOAT32 = np.dtype("float32")
# Coefficients per colour in `shN`, for spherical harmonics of degree 0 to 4.
SH_COUNTS = (0, 3, 8, 15, 24)
WIDTH_LIMIT = 1 << 14

# PLY lacks these types. Some fit into a wider one exactly, and the others are cut in two.
_WIDENED: dict[str, np.dtype[Any]] = {"bool": np.dtype("uint8"), "float16": FLOAT32, "bfloat16": FLOAT32}
_HALVED: dict[np.dtype[Any], tuple[np.dtype[Any], tuple[str, str]]] = {
    np.dtype("int64"): (np.dtype("uint32"), ("_lo", "_hi")),
    np.dtype("uint64"): (np.dtype("uint32"), ("_lo", "_hi")),
    np.dtype("complex64"): (FLOAT32, ("_re", "_im")),
    np.dtype("complex128"): (np.dtype("float64"), ("_re", "_im")),
}
STORABLE = {*_WIDENED, *(dtype.name for dtype in (*TYPE_NAMES, *_HALVED))}

_NOTE = re.compile(r"comment distgpu field (\S+) (\w+)((?: [0-9]{1,5}){0,16})")


@dataclass(frozen=True)
class Field:
    """An array of `dtype` with rows of `shape`, whose values in C order go to `properties`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    properties: tuple[str, ...]

    @property
    def stored(self) -> np.dtype[Any]:
        """The type of the properties."""
        if self.dtype in _HALVED:
            return _HALVED[self.dtype][0]
        return _WIDENED.get(self.dtype.name, self.dtype)

    def columns(self, rows: NDArray[Any]) -> NDArray[Any]:
        """A view of C-contiguous `rows` with one column for each property."""
        flat = rows.reshape(len(rows), math.prod(self.shape))
        return flat.view(self.stored) if self.dtype in _HALVED and len(self.properties) > 1 else flat


def _numbered(prefix: str, numbers: Iterable[int]) -> tuple[str, ...]:
    return tuple(f"{prefix}_{number}" for number in numbers)


MEANS = Field("means", FLOAT32, (3,), ("x", "y", "z"))
LOG_SCALES = Field("log_scales", FLOAT32, (3,), _numbered("scale", range(3)))
FLAT_LOG_SCALES = Field("log_scales", FLOAT32, (2,), _numbered("scale", range(2)))
QUATS = Field("quats", FLOAT32, (4,), _numbered("rot", range(4)))
LOGIT_OPACITIES = Field("logit_opacities", FLOAT32, (), ("opacity",))
SH0 = Field("sh0", FLOAT32, (1, 3), _numbered("f_dc", range(3)))
MAIN_FIELDS = (MEANS, LOG_SCALES, QUATS, LOGIT_OPACITIES)

# The order in which the original trainer writes, which some viewers rely on.
USUAL_ORDER = (
    *MEANS.properties,
    *("nx", "ny", "nz"),
    *SH0.properties,
    *_numbered("f_rest", range(3 * SH_COUNTS[-1])),
    *LOGIT_OPACITIES.properties,
    *LOG_SCALES.properties,
    *QUATS.properties,
)


def sh_rest(count: int) -> Field:
    """`shN` of `count` coefficients. The file has all of red's, then green's, then blue's."""
    numbers = (colour * count + k for k in range(count) for colour in range(3))
    return Field("shN", FLOAT32, (count, 3), _numbered("f_rest", numbers))


def extra_field(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Field:
    """How a field of the user's own is saved. `dtype` is in STORABLE."""
    names = _numbered(name, range(math.prod(shape))) if shape else (name,)
    halves = _HALVED[dtype][1] if dtype in _HALVED else ("",)
    return Field(name, dtype, shape, tuple(name + half for name in names for half in halves))


def fits(shape: tuple[int, ...]) -> bool:
    return len(shape) <= 16 and math.prod(max(1, length) for length in shape) <= WIDTH_LIMIT


def compose_note(field: Field) -> str | None:
    """The comment from which a load learns an extra field's dtype and shape, where PLY cannot say them."""
    if field.dtype in TYPE_NAMES and not field.shape:
        return None
    return " ".join(["comment distgpu field", field.name, field.dtype.name, *map(str, field.shape)])


def parse_note(comment: str, properties: Mapping[str, np.dtype[Any]]) -> Field | None:
    """The field that a comment describes, if `properties` still hold it: other programs edit files."""
    note = _NOTE.fullmatch(comment)
    if not note or note[2] not in STORABLE:
        return None
    shape = tuple(map(int, note[3].split()))
    if not fits(shape) or math.prod(shape) > len(properties):
        return None
    field = extra_field(note[1], as_dtype(note[2]), shape)
    intact = all(name in properties and properties[name] == field.stored for name in field.properties)
    return field if intact else None


def is_note(comment: str) -> bool:
    return _NOTE.fullmatch(comment) is not None


def allocate(fields: Iterable[Field], count: int) -> Arrays:
    return {field.name: HOST.array((count, *field.shape), field.dtype) for field in fields}

"""How the arrays of a scene are stored in a file. What would not load back is refused."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from distgpu._errors import BadType, BadValue
from distgpu.backends import Buffer, as_dtype, number_kind
from distgpu.gaussians._files import _fields
from distgpu.gaussians._files._fields import MAIN_FIELDS, SH0, SH_COUNTS, USUAL_ORDER, Field
from distgpu.gaussians._files._origin import Origin

_STANDARD = {field.name: field for field in (*MAIN_FIELDS, SH0)}
# What a load would take for part of a standard field, or for the mark of a compressed file.
_RESERVED = re.compile(r"[xyz]|opacity|scale_[0-2]|rot_[0-3]|f_dc_[0-2]|f_rest_[0-9]+|packed_position")
_CURE = "or use save_checkpoint, which holds any field"


def standard_layout(buffers: Mapping[str, Buffer]) -> list[Field]:
    """The fields that viewers know, with `shN` last if there is one."""
    if "shN" in buffers and "sh0" not in buffers:
        raise BadValue("save: the scene has shN and lacks sh0")
    return [_standard(name, buffers[name]) for name in (*_STANDARD, "shN") if name in buffers]


def extra_layout(buffers: Mapping[str, Buffer], origin: Origin) -> list[Field]:
    """The other fields, by name."""
    return [_extra(name, buffers[name], origin) for name in sorted(buffers.keys() - {*_STANDARD, "shN"})]


def property_types(layout: list[Field], origin: Origin) -> dict[str, np.dtype[Any]]:
    """Every property's type: in the loaded file's order, then in the usual one, then by field name."""
    owners: dict[str, Field] = {}
    for field in layout:
        for name in field.properties:
            if (other := owners.setdefault(name, field)) is not field:
                raise BadValue(f"save: {other.name!r} and {field.name!r} both need the property {name}")
    return {name: owners[name].stored for name in (*origin.order, *USUAL_ORDER, *owners) if name in owners}


def _standard(name: str, buffer: Buffer) -> Field:
    shape = buffer.shape[1:]
    if number_kind(buffer.dtype) != "f":
        raise BadType(f"save: {name} must hold floats, not {buffer.dtype}")
    if name == "shN":
        if shape not in [(count, 3) for count in SH_COUNTS]:
            raise BadValue(f"save: shN must have rows of shape (K, 3) with K in {SH_COUNTS}, not {shape}")
        return _fields.sh_rest(shape[0])
    field = _fields.FLAT_LOG_SCALES if (name, shape) == ("log_scales", (2,)) else _STANDARD[name]
    if [length for length in shape if length != 1] != [length for length in field.shape if length != 1]:
        raise BadValue(f"save: {name} must have rows of shape {field.shape}, not {shape}")
    return field


def _extra(name: str, buffer: Buffer, origin: Origin) -> Field:
    dtype, shape = buffer.dtype, buffer.shape[1:]
    if dtype.name not in _fields.STORABLE:
        raise BadType(f"save: scene files cannot hold the field {name!r} of {dtype}; convert it, {_CURE}")
    if not _fields.fits(shape):
        raise BadValue(f"save: rows of shape {shape} make the field {name!r} too wide; split it, {_CURE}")
    if not re.fullmatch("[!-~]+", name) and name not in origin.order:
        raise BadValue(f"save: names in files are ASCII without spaces; rename the field {name!r}, {_CURE}")
    field = _fields.extra_field(name, as_dtype(dtype.name), shape)
    if clash := next(filter(_RESERVED.fullmatch, field.properties), None):
        raise BadValue(f"save: the property {clash} has its own meaning; rename the field {name!r}, {_CURE}")
    return field

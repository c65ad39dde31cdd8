"""Plain PLY: one property for each value of a row."""

from __future__ import annotations

import re
from collections.abc import Iterable

from distgpu.files import Source
from distgpu.gaussians._files import _fields
from distgpu.gaussians._files._fields import FLAT_LOG_SCALES, LOG_SCALES, MAIN_FIELDS, SH0, SH_COUNTS, Field
from distgpu.gaussians._files._ply_header import Element, Header


def plain_fields(source: Source, header: Header) -> list[Field]:
    """The fields that the vertex element holds. Raises if they make no scene."""
    vertex = header.elements["vertex"]
    fields = list(MAIN_FIELDS)
    if "scale_2" not in vertex.properties and not _missing([FLAT_LOG_SCALES], vertex):
        fields[fields.index(LOG_SCALES)] = FLAT_LOG_SCALES
    rest = rest_field(source, vertex)
    missing = _missing(fields, vertex)
    # A scene may have no colours at all, as one made from bare arrays does.
    if missing or rest.properties or any(name in vertex.properties for name in SH0.properties):
        fields += [SH0, rest]
        missing = _missing(fields, vertex)
    if missing:
        is_cloud = "scale_0" in missing and "x" not in missing
        what = "a point cloud, not a Gaussian scene" if is_cloud else "not a Gaussian scene"
        cure = "; Gaussians.from_points makes a scene of it" * is_cloud
        raise source.error(f"{what}: it lacks the properties {', '.join(missing)}{cure}")
    for field in fields:
        for name in field.properties:
            if (dtype := vertex.properties[name]).kind != "f":
                raise source.error(f"the property {name} is {dtype.name}; it must be float or double")
    used = {name for field in fields for name in field.properties}
    return fields + other_fields(source, header, used)


def rest_field(source: Source, element: Element) -> Field:
    """`shN`, as long as the element's `f_rest_*` properties make it."""
    count = sum(1 for name in element.properties if re.fullmatch("f_rest_[0-9]+", name))
    if count % 3 or count // 3 not in SH_COUNTS:
        allowed = ", ".join(str(3 * k) for k in SH_COUNTS)
        raise source.error(f"{count} f_rest properties fit no degree of colour; there must be {allowed}")
    return _fields.sh_rest(count // 3)


def other_fields(source: Source, header: Header, used: Iterable[str]) -> list[Field]:
    """A field for each property of the vertex element that is not `used`, or for each group that we saved."""
    left = {name: dtype.newbyteorder("=") for name, dtype in header.elements["vertex"].properties.items()}
    for name in used:
        del left[name]
    fields = []
    for comment in header.comments:
        if field := _fields.parse_note(comment, left):
            fields.append(field)
            for name in field.properties:
                del left[name]
    fields += [Field(name, dtype, (), (name,)) for name, dtype in left.items()]
    taken = {"sh0", "shN", *(field.name for field in MAIN_FIELDS)}
    for field in fields:
        if field.name in taken:
            raise source.error(f"the property {field.name} has the name of another field; rename it")
        taken.add(field.name)
    return fields


def _missing(fields: Iterable[Field], vertex: Element) -> list[str]:
    return [name for field in fields for name in field.properties if name not in vertex.properties]

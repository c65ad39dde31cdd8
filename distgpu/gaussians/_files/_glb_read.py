"""Loading a GLB file: the rows of all its primitives of KHR_gaussian_splatting, one after another."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from distgpu._errors import FormatError, warn
from distgpu.backends import Device, as_dtype
from distgpu.comm import Communicator, collectively, device_of, even_share
from distgpu.files import Source
from distgpu.gaussians._files._exp_log import exp_or_log
from distgpu.gaussians._files._fields import (
    MAIN_FIELDS,
    SH0,
    SH_COUNTS,
    STORABLE,
    Arrays,
    Field,
    allocate,
    fits,
    sh_rest,
)
from distgpu.gaussians._files._glb_accessors import EXTENSION, Accessor, GlbFile, natural, standard_attributes
from distgpu.gaussians._files._glb_extras import component_type, components, slices
from distgpu.gaussians._files._glb_nodes import Placement, placed_meshes
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._pieces import pieces
from distgpu.gaussians._files._recentre import WIDE_MEANS

# Nodes and accessors can name the same bytes again and again.
_PRIMITIVE_LIMIT, _ATTRIBUTE_LIMIT = 1 << 12, 1 << 18
_RATIO_LIMIT, _SMALL_BYTES = 64, 64 << 20
_UNDERSTOOD = (EXTENSION, "KHR_mesh_quantization", "KHR_materials_unlit")
_STANDARD = {"shN", *(field.name for field in (*MAIN_FIELDS, SH0))}
_COMMENT = re.compile("(comment|obj_info)([ \t][^\n\r\ud800-\udc7f\udd00-\udfff]*)?")


class _Primitive(NamedTuple):
    standard: list[Accessor]
    """In the order of `standard_attributes`."""

    own: dict[str, Accessor]

    @property
    def rows(self) -> int:
        return self.standard[0].rows

    @property
    def sh_count(self) -> int:
        return len(self.standard) - len(standard_attributes(0))


_Placed = tuple[_Primitive, Placement | None]


def read_glb(comm: Communicator, source: Source, means: Field) -> tuple[Arrays, Origin]:
    with collectively(comm, "load"), np.errstate(all="ignore"):
        try:
            file = GlbFile(source)
            placed = _placed_primitives(file)
            extra, origin = _extra_fields(file, [primitive for primitive, _ in placed]), _origin(file)
        except FormatError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise source.error(f"damaged: its JSON describes no scene: {error!a:.200}") from None
        if any(placement for _, placement in placed):
            means = WIDE_MEANS
        rest = sh_rest(max(primitive.sh_count for primitive, _ in placed))
        fields, total = [means, *MAIN_FIELDS[1:], SH0, rest, *extra], sum(p.rows for p, _ in placed)
        width = sum(math.prod(field.shape) * field.dtype.itemsize for field in fields)
        if total * width > max(_SMALL_BYTES, _RATIO_LIMIT * source.size):
            raise source.error(
                f"oversized: {source.size:,} bytes claim {total:,} rows; a file may unpack to "
                f"{_SMALL_BYTES >> 20} MiB or {_RATIO_LIMIT} times its length"
            )
        mine, first = even_share(total, comm.rank, comm.size), 0
        out = allocate(fields, len(mine))
        for primitive, placement in placed:
            rows = range(primitive.rows)[max(0, mine.start - first) : max(0, mine.stop - first)]
            for place in pieces(len(rows), width):
                start = first + rows[place].start - mine.start
                piece = {name: array[start : start + len(rows[place])] for name, array in out.items()}
                _read_standard(device_of(comm), source, primitive, placement, rows[place], piece)
                for field in extra:
                    for part in slices(field):
                        values = primitive.own[part.attribute].read(source, rows[place])
                        components(field, piece[field.name])[:, part.columns] = values
            first += primitive.rows
    return out, origin


def _read_standard(
    device: Device,
    source: Source,
    primitive: _Primitive,
    placement: Placement | None,
    rows: range,
    out: Arrays,
) -> None:
    means, scales, quats, opacities, sh0, *rest = (each.floats(source, rows) for each in primitive.standard)
    plain = opacities.astype(np.float64).clip(0, 1)
    sizes = np.abs(scales) * np.float64(placement.scale if placement else 1)
    logs = exp_or_log(device, np.hstack([sizes, plain / (1 - plain)]), to_log=True)
    out["log_scales"][...], out["logit_opacities"][...] = logs[:, :3], logs[:, 3]
    out["means"][...], out["quats"][...], out["sh0"][:, 0] = means, quats[:, [3, 0, 1, 2]], sh0
    for number, coefficient in enumerate(rest):
        out["shN"].view("V12")[:, number] = coefficient.view("V12")
    out["shN"][:, len(rest) :] = 0
    if placement:
        placement.place(out)


def _placed_primitives(file: GlbFile) -> list[_Placed]:
    error = file.source.error
    for name in file.tree.get("extensionsRequired", []):
        if name not in _UNDERSTOOD:
            raise error(f"it needs the extension {name!a:.80}, which is not read; save it uncompressed")

    @functools.cache
    def primitives(mesh: int) -> list[_Primitive]:
        every = file.item("meshes", mesh)["primitives"]
        return [_primitive(file, each) for each in every if EXTENSION in each.get("extensions", ())]

    placed: list[_Placed] = []
    attributes = 0
    for mesh, affine in placed_meshes(file):
        for primitive in primitives(mesh):
            placed.append((primitive, None if affine is None else Placement(file, affine)))
            attributes += len(primitive.standard) + len(primitive.own)
            if len(placed) > _PRIMITIVE_LIMIT or attributes > _ATTRIBUTE_LIMIT:
                most = f"{_PRIMITIVE_LIMIT:,} primitives, with {_ATTRIBUTE_LIMIT:,} attributes in all"
                raise error(f"oversized: a file's nodes may show {most}")
    if not placed:
        raise error(f"not a Gaussian scene: it shows no primitive of {EXTENSION}")
    return placed


def _primitive(file: GlbFile, primitive: Any) -> _Primitive:
    error, indices = file.source.error, primitive["attributes"]
    settings = primitive["extensions"][EXTENSION]
    for name in (*primitive["extensions"], *settings.get("extensions", ())):
        if "compression" in name:
            raise error(f"it is compressed with {name!a:.80}, which is not read; save it uncompressed")
    if f"{EXTENSION}:ROTATION" not in indices and indices.keys() & {"_ROTATION", "_SCALE"}:
        raise error(f"_ROTATION and _SCALE are of an early draft of {EXTENSION}; export the scene again")
    if primitive.get("mode", 0) != 0 or "indices" in primitive:
        raise error("its Gaussians have indices, or a mode other than 0; only plain points are read")
    for key, usual in (("kernel", "ellipse"), ("colorSpace", "srgb_rec709_display")):
        if settings.get(key, usual) != usual:
            raise error(f"its {key} is {settings[key]!a:.80}, and only {usual!r} is read")
    colours = sum(name.startswith(f"{EXTENSION}:SH_DEGREE_") for name in indices) - 1
    if colours > SH_COUNTS[-1]:
        raise error(f"its colours have a degree above {len(SH_COUNTS) - 1}")
    wanted = standard_attributes(next(count for count in SH_COUNTS if count >= colours))
    if missing := [name for name in wanted if name not in indices]:
        raise error(f"not a Gaussian scene: it lacks the attributes {', '.join(missing)}")
    own = [name for name in indices if name.startswith("_")]
    found = {name: file.accessor(name, indices[name]) for name in (*wanted, *own)}
    rows = found["POSITION"].rows
    for name, accessor in found.items():
        if (accessor.rows, accessor.width) != (rows, width := wanted.get(name, accessor.width)):
            shapes = f"{accessor.rows:,} rows of {accessor.width}, and should have {rows:,} of {width}"
            raise error(f"damaged: {name!a:.80} has {shapes}")
    return _Primitive([found[name] for name in wanted], {name: found[name] for name in own})


def _notes(file: GlbFile, kind: str) -> Any:
    extras = file.tree.get("extras")
    return extras.get("distgpu", {}).get(kind, []) if isinstance(extras, dict) else []


def _extra_fields(file: GlbFile, primitives: list[_Primitive]) -> list[Field]:
    """Those that we saved, where the attributes still hold them, and one for each other attribute."""
    types = [{name: (each.dtype, each.width) for name, each in p.own.items()} for p in primitives]
    left = {name: kind for name, kind in types[0].items() if all(t.get(name) == kind for t in types)}
    fields: dict[str, Field] = {}
    notes = {note["name"]: note for note in _notes(file, "fields")}
    if len(notes) * len(primitives) > _ATTRIBUTE_LIMIT:
        raise file.source.error(f"oversized: {len(primitives):,} primitives have {len(notes):,} fields each")

    def candidates() -> Iterator[Field]:
        for name, note in notes.items():
            shape = tuple(map(natural, note["shape"]))
            if isinstance(name, str) and note["dtype"] in STORABLE and fits(shape):
                yield Field(name, as_dtype(note["dtype"]), shape, ())
        for name, (dtype, width) in list(left.items()):
            yield Field(name[1:], dtype, (width,) if width > 1 else (), ())

    for field in candidates():
        held = all(left.get(part.attribute) == (component_type(field), part.width) for part in slices(field))
        if held and field.name and field.name not in _STANDARD and field.name not in fields:
            fields[field.name] = field
            for part in slices(field):
                del left[part.attribute]
    loaded = {part.attribute for field in fields.values() for part in slices(field)}
    if skipped := sorted({name for theirs in types for name in theirs} - loaded):
        warn(f"{file.source.path}: skipped the attributes {skipped!a:.200}, which make no field of all rows")
    return list(fields.values())


def _origin(file: GlbFile) -> Origin:
    """Of the comments, only those that can go into a PLY header as they are."""
    origin = Origin(tuple(filter(_COMMENT.fullmatch, _notes(file, "comments"))))
    origin.point()
    return origin

"""Load a scene: the steps that the ranks take together."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from distgpu.comm import allgather_objects, collectively, device_of, even_share
from distgpu.files import Source, shared_source
from distgpu.gaussians._files._columns import Columns
from distgpu.gaussians._files._compressed_read import compressed_fields, decode_compressed, is_compressed
from distgpu.gaussians._files._fields import MEANS, Arrays, Field, allocate, is_note
from distgpu.gaussians._files._formats import input_format
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._ply_binary import BinaryBody
from distgpu.gaussians._files._ply_header import Header, parse_header
from distgpu.gaussians._files._ply_read import plain_fields
from distgpu.gaussians._files._ply_text import TextBody, count_lines
from distgpu.gaussians._files._recentre import WIDE_MEANS, as_wanted, recentre
from distgpu.gaussians._files._splat import read_splat, splat_count

if TYPE_CHECKING:
    from distgpu.comm import Communicator


def read_scene(comm: Communicator, path: str | os.PathLike[str], centre: Any = None) -> tuple[Arrays, Origin]:
    """This rank's rows of a PLY, compressed PLY or .splat file, cut as `numpy.array_split` cuts. Collective.

    The fields are float32 `means` (n, 3), `log_scales` (n, 3), `quats` (n, 4), `logit_opacities` (n,),
    `sh0` (n, 1, 3) and `shN` (n, K, 3), and one for each other property. `centre` is the `origin` of
    `Gaussians.load`.
    """
    with collectively(comm, "load") as facts:
        facts["origin"] = wanted = as_wanted(centre)
    means = MEANS if wanted is None else WIDE_MEANS
    with shared_source(comm, "load", path) as source:
        with collectively(comm, "load"):
            header = parse_header(source) if input_format(source) == "ply" else None
            if header is None:
                rows = even_share(splat_count(source), comm.rank, comm.size)
                arrays, origin = read_splat(device_of(comm), source, rows, means), Origin()
        if header is not None:
            arrays, origin = _read_ply(comm, source, header, means)
    if arrays["means"].dtype != MEANS.dtype:
        origin = recentre(comm, source.path, arrays, origin, wanted)
    return arrays, origin


def _read_ply(comm: Communicator, source: Source, header: Header, means: Field) -> tuple[Arrays, Origin]:
    with collectively(comm, "load"):
        _check_elements(source, header)
        compressed = is_compressed(header)
        fields = (compressed_fields if compressed else plain_fields)(source, header)
        vertex = header.elements["vertex"]
        origin = _origin(source, header, () if compressed else tuple(vertex.properties))
        if not compressed:
            if header.is_text:  # Text may have more digits than the type that it declares.
                vertex.properties |= dict.fromkeys(MEANS.properties, WIDE_MEANS.dtype)
            if any(vertex.properties[name].itemsize > MEANS.dtype.itemsize for name in MEANS.properties):
                means = WIDE_MEANS
        fields = [means if field is MEANS else field for field in fields]
        lines = count_lines(source, header, comm.rank, comm.size) if header.is_text else 0
    counts = allgather_objects(comm, lines) if header.is_text else []

    rows = even_share(vertex.count, comm.rank, comm.size)
    with collectively(comm, "load"):
        body = TextBody(source, header, counts) if header.is_text else BinaryBody(source, header)
        pieces = body.records(vertex, rows)
        arrays = allocate(fields, len(rows))
        if compressed:
            decode_compressed(header, body.records, rows, fields, arrays)
        else:
            columns = Columns(vertex.record, fields)
            for place, records in pieces:
                columns.unpack(records, arrays, place)
    return arrays, origin


def _origin(source: Source, header: Header, order: tuple[str, ...]) -> Origin:
    origin = Origin(tuple(comment for comment in header.comments if not is_note(comment)), order)
    try:
        origin.point()
    except ValueError as error:
        raise source.error(str(error)) from None
    return origin


def _check_elements(source: Source, header: Header) -> None:
    if "vertex" not in header.elements:
        raise source.error("not a Gaussian scene: it has no vertex element")
    for element in header.elements.values():
        if element.lists and element.name in ("vertex", "chunk", "sh"):
            raise source.error(f"the property {element.lists[0]} is a list, which a scene cannot hold")

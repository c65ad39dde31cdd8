"""Loading a PLY file, plain or compressed."""

from __future__ import annotations

from collections.abc import Callable

from distgpu.comm import Communicator, allgather_objects, collectively, even_share
from distgpu.files import Source
from distgpu.gaussians._files._columns import Columns
from distgpu.gaussians._files._compressed_read import compressed_fields, decode_compressed, is_compressed
from distgpu.gaussians._files._fields import MEANS, Arrays, Field, allocate, is_note
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._ply_binary import BinaryBody
from distgpu.gaussians._files._ply_header import Header, parse_header
from distgpu.gaussians._files._ply_read import plain_fields
from distgpu.gaussians._files._ply_text import TextBody, count_lines
from distgpu.gaussians._files._recentre import WIDE_MEANS


def read_ply(
    comm: Communicator,
    source: Source,
    means: Field,
    plain: Callable[[Source, Header], list[Field]] = plain_fields,
) -> tuple[Arrays, Origin]:
    """`plain` chooses the fields, unless the file is compressed."""
    with collectively(comm, "load"):
        _check_elements(source, header := parse_header(source))
        compressed = is_compressed(header)
        fields = (compressed_fields if compressed else plain)(source, header)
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

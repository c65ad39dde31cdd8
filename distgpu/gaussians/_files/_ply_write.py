"""Saving as plain PLY: little-endian binary, with every field."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from distgpu._errors import BadValue
from distgpu.comm import Communicator, collectively
from distgpu.files import Part, warn_of_name
from distgpu.gaussians._files._columns import Columns
from distgpu.gaussians._files._fields import Field, compose_note
from distgpu.gaussians._files._layout import property_types
from distgpu.gaussians._files._ply_header import HEADER_LIMIT, Element, compose_header
from distgpu.gaussians._files._share import Encoded, Save, Share


def encode_plain(comm: Communicator, save: Save) -> Encoded:
    share, layout, origin = save.share, save.layout, save.origin
    with collectively(comm, "save"):
        vertex = Element("vertex", share.total, property_types(layout, origin))
        header = compose_header([*origin.comments, *filter(None, map(compose_note, save.extra))], [vertex])
        if len(header) > HEADER_LIMIT:
            raise BadValue(f"save: {len(vertex.properties):,} properties are too many for a PLY header")
        warn_of_name(save.path, "a PLY scene", ".ply")
    record = vertex.record.newbyteorder("<")
    size = len(header) + share.total * record.itemsize
    return Encoded(header, size, _parts(share, layout, record, len(header)))


def _parts(share: Share, layout: list[Field], record: np.dtype[Any], start: int) -> Iterator[Part]:
    columns = Columns(record, layout)
    for rows, arrays in share.pieces(layout):
        records = np.empty(len(rows), record)
        columns.pack(arrays, records)
        yield start + rows.start * record.itemsize, records

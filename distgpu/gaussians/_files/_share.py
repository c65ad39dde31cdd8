"""This rank's part of a scene that is being saved, brought to the host a piece at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgpu._errors import BadValue
from distgpu.backends import Buffer, on_host, view
from distgpu.comm import Communicator, allgather_objects
from distgpu.files import Part
from distgpu.gaussians._files._fields import MAIN_FIELDS, Arrays, Field
from distgpu.gaussians._files._frames import TURNED, half_turn
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._pieces import pieces

# Each copy from a device waits for it, so they are larger than the pieces that are then worked on.
FETCH_BYTES = 1 << 24


def field_buffers(fields: Mapping[str, Any]) -> dict[str, Buffer]:
    """The memory of a scene's arrays. Raises unless they have the main fields, and rows in common."""
    if missing := [field.name for field in MAIN_FIELDS if field.name not in fields]:
        raise BadValue(f"save: the scene lacks {', '.join(missing)}")
    buffers = {name: view(array) for name, array in fields.items()}
    count = buffers["means"].shape[0]
    for name, buffer in buffers.items():
        if buffer.shape[:1] != (count,):
            raise BadValue(f"save: {name} has shape {buffer.shape}, and means has {count} rows")
    return buffers


class Encoded(NamedTuple):
    """A scene in some format: the file's header and length, and this rank's parts of the rest."""

    header: bytes
    size: int
    parts: Iterator[Part]


@dataclass(frozen=True)
class Share:
    buffers: Mapping[str, Buffer]
    rows: range
    """Where its rows go among the file's."""

    total: int
    axis: str | None = None
    """Pieces come turned about it, into the file's frame."""

    def pieces(self, layout: Sequence[Field]) -> Iterator[tuple[range, Arrays]]:
        """Runs of rows with their numbers in the file, C-contiguous and typed and shaped as in `layout`."""
        width = sum(len(field.properties) * field.stored.itemsize for field in layout)
        for block in pieces(len(self.rows), width, FETCH_BYTES):
            rows = self.rows[block]
            fetched = [(field, on_host(self.buffers[field.name][block])) for field in layout]
            for place in pieces(len(rows), width):
                arrays = {field.name: _typed(array[place], field) for field, array in fetched}
                if self.axis:
                    arrays |= {name: arrays[name].copy() for name in arrays.keys() & TURNED}
                    half_turn(arrays, self.axis)
                yield rows[place], arrays


def share_of(comm: Communicator, buffers: Mapping[str, Buffer], axis: str | None = None) -> Share:
    """With the rows in rank order. Collective."""
    counts = allgather_objects(comm, buffers["means"].shape[0])
    rows = range(sum(counts[: comm.rank]), sum(counts[: comm.rank + 1]))
    return Share(buffers, rows, sum(counts), axis)


def _typed(array: NDArray[Any], field: Field) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.ascontiguousarray(array, field.dtype).reshape(len(array), *field.shape)


class Save(NamedTuple):
    """What a format is to encode."""

    path: str
    share: Share
    layout: list[Field]
    extra: list[Field]
    """Those of the layout that are not standard."""

    origin: Origin
    sorted: bool
    version: int | None
    clamped: Counter[str]
    """For the format to fill: in how many of this rank's rows it clamped "the scales", for example."""

"""Copying chosen rows of several fields at once: the gather and scatter under all row traffic."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from distgpu._errors import BadValue
from distgpu.backends import Buffer, Device, Stream
from distgpu.kernel import skeleton
from distgpu.plan import Entry, Launch, Region, Step

FIELDS = 8
"""Fields in one launch: DG_ROWS_PARAMETERS in rows.h."""

SIGNATURE = "qiii" + "RqI" * 2 + "RWI" * FIELDS
_PROGRAM = skeleton("rows/rows")
_THREADS = 128
_BATCH_BYTES = 8192
"""What one set of lanes copies of the widest field. More would leave a short copy too few threads."""


class Rows(NamedTuple):
    """One end of a copy, whose row `i` is row `places[first + i]` of each field, or else row `first + i`.

    The rows of a field follow one another, unless they are interleaved in records of `record` bytes.
    A source's negative place gives a row of zeros. In a plan that runs once, an array may be a bare address.
    """

    fields: Sequence[Region | int]
    places: Region | int | None = None
    first: int = 0
    record: int = 0


ZEROS = Rows(())


def row_bytes(buffer: Buffer) -> int:
    width = math.prod(buffer.shape[1:]) * buffer.dtype.itemsize
    if width >> 31:
        raise BadValue(f"rows of shape {buffer.shape[1:]} take 2 GiB or more: make them more and shorter")
    return width


def copy_rows(device: Device, widths: Sequence[int], count: int, target: Rows, source: Rows) -> list[Step]:
    """Copy `count` rows of fields whose rows take `widths` bytes."""
    launches = _launches(device, widths, count, target, source)
    return [
        Launch(rows_entry(device), groups, threads, *arguments) for groups, threads, arguments in launches
    ]


def queue_rows(stream: Stream, widths: Sequence[int], count: int, target: Rows, source: Rows) -> None:
    """`copy_rows` at once, between bare addresses."""
    for groups, threads, arguments in _launches(stream.device, widths, count, target, source):
        rows_entry(stream.device).function(stream, (groups, 1, 1), (threads, 1, 1), arguments)


def rows_entry(device: Device) -> Entry:
    return _PROGRAM.entry(device, "dg_copy_rows", SIGNATURE)


def launch_arguments(
    count: int, batch: int, lane_bits: int, target: Rows, source: Rows, fields: Sequence[tuple[Any, Any, int]]
) -> list[Any]:
    """DG_ROWS_PARAMETERS, for fields given as (source, target, width)."""
    sides = (source.places or 0, source.first, source.record, target.places or 0, target.first, target.record)
    unused = [0] * 3 * (FIELDS - len(fields))
    return [count, batch, lane_bits, len(fields), *sides, *itertools.chain.from_iterable(fields), *unused]


def _launches(
    device: Device, widths: Sequence[int], count: int, target: Rows, source: Rows
) -> Iterator[tuple[int, int, list[Any]]]:
    sources = source.fields or [0] * len(widths)
    fields = [field for field in zip(sources, target.fields, widths, strict=True) if field[2]]
    if count and fields:
        groups, threads, batch, lane_bits = _shape(device.dialect, count, max(widths))
        for start in range(0, len(fields), FIELDS):
            some = fields[start : start + FIELDS]
            yield groups, threads, launch_arguments(count, batch, lane_bits, target, source, some)


def _shape(dialect: str, count: int, widest: int) -> tuple[int, int, int, int]:
    """Groups, threads, the rows in a batch, and log2 of the lanes that share it."""
    if dialect == "c":
        batch = min(max(4 * _BATCH_BYTES // widest, 1), 256)
        return -(-count // batch), batch * -(-widest // 4), batch, 0
    batch = min(max(_BATCH_BYTES // widest, 1), 128)
    lane_bits = 5 + (widest // _BATCH_BYTES).bit_length()
    return -(-(-(-count // batch) << lane_bits) // _THREADS), _THREADS, batch, lane_bits

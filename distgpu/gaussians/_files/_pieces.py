"""Working through many rows a bounded piece at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.files import Source

# Rows are taken apart column by column, which is fast only while they stay in the processor's cache.
PIECE_BYTES = 1 << 20

# Runs of records, each with the place that it takes among the rows that were asked for.
Pieces = Iterator[tuple[slice, NDArray[Any]]]


def pieces(count: int, row_bytes: int, piece_bytes: int | None = None) -> Iterator[slice]:
    """Cut `count` rows into runs of about `piece_bytes`, by default PIECE_BYTES."""
    step = max(1, (piece_bytes or PIECE_BYTES) // max(1, row_bytes))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def read_records(source: Source, offset: int, dtype: np.dtype[Any], rows: range) -> Pieces:
    """Some rows of the table of `dtype` that starts at byte `offset`."""
    width = dtype.itemsize
    first = offset + rows.start * width
    for place in pieces(len(rows), width):
        data = np.empty((place.stop - place.start) * width, np.uint8)
        source.read_into(first + place.start * width, data.data)
        yield place, data.view(dtype)

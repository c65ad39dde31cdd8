"""The rows of an ASCII PLY file: one to a line, so they are found by counting lines."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.files import Source
from distgpu.gaussians._files._pieces import PIECE_BYTES, Pieces
from distgpu.gaussians._files._ply_header import Element, Header

_LINE_LIMIT = 1 << 20
_LINE_END = re.compile(rb"[\r\n]")


def count_lines(source: Source, header: Header, segment: int, segments: int) -> int:
    """How many rows start in one of `segments` equal parts of the body."""
    start, stop = (_segment_start(source, header, k, segments) for k in (segment, segment + 1))
    return sum(map(len, _lines(source, start, stop)))


class TextBody:
    """`counts` holds `count_lines` of every segment. Construction checks the header against them."""

    def __init__(self, source: Source, header: Header, counts: Sequence[int]) -> None:
        self._source, self._header = source, header
        self._segment_lines = [0, *accumulate(counts)]
        starts = [0, *accumulate(element.count for element in header.elements.values())]
        self._element_lines = dict(zip(header.elements, starts, strict=False))
        promised, found = starts[-1], self._segment_lines[-1]
        if found != promised:
            fault = "truncated" if found < promised else "more rows than declared"
            raise source.error(f"{fault}: the header promises {promised:,} lines, and the file has {found:,}")
        # Every value takes a digit and a separator.
        least = sum(2 * element.count * len(element.properties) for element in header.elements.values()) - 1
        if source.size - header.size < least:
            raise source.error("the lines are too short for the properties that the header declares")

    def records(self, element: Element, rows: range) -> Pieces:
        if not rows:
            return
        first = self._element_lines[element.name] + rows.start
        segment = bisect_right(self._segment_lines, first) - 1
        start = _segment_start(self._source, self._header, segment, len(self._segment_lines) - 1)
        skip, done = first - self._segment_lines[segment], 0
        for lines in _lines(self._source, start, self._source.size):
            wanted = lines[skip : skip + len(rows) - done]
            skip = max(0, skip - len(lines))
            if wanted:
                yield slice(done, done + len(wanted)), self._parse(wanted, element, rows.start + done)
                done += len(wanted)
            if done == len(rows):
                return
        raise self._source.changed()

    def _parse(self, lines: list[bytes], element: Element, first_row: int) -> NDArray[Any]:
        try:
            records = _numbers(lines, element.record)
        except ValueError:
            faults = (
                f"{element.name} row {row:,} {fault}"
                for row, line in enumerate(lines, first_row + 1)
                if (fault := _fault(line, element))
            )
            raise self._source.error(next(faults, "a row is not a line of numbers")) from None
        for name, dtype in element.properties.items():
            if dtype.kind == "f":
                records[name][np.isnan(records[name])] = np.nan
        return records


def _numbers(lines: list[bytes], dtype: np.dtype[Any]) -> NDArray[Any]:
    records = np.loadtxt((line.decode("ascii") for line in lines), dtype, comments=None, ndmin=1)
    if len(records) != len(lines):
        raise ValueError("a line holds only control characters")
    return records


def _fault(line: bytes, element: Element) -> str | None:
    """What keeps a line from being a row of `element`, if anything."""
    words = line.split()
    if len(words) != len(element.properties):
        return f"has {len(words)} values, and the header declares {len(element.properties)}"
    try:
        _numbers([line], element.record)
    except ValueError:
        for word, (name, dtype) in zip(words, element.properties.items(), strict=True):
            try:
                _numbers([word], dtype)
            except ValueError:
                return f"has {word[:30].decode('latin-1')!a} for {name}, which is not a valid {dtype.name}"
    return None


def _segment_start(source: Source, header: Header, segment: int, segments: int) -> int:
    return _line_start(source, header.size + (source.size - header.size) * segment // segments)


def _line_start(source: Source, offset: int) -> int:
    """The first offset from `offset` on at which a line starts or the file ends."""
    for window in (4096, _LINE_LIMIT):
        if found := _LINE_END.search(source.read(offset - 1, offset + window)):
            return offset + found.start()
        if offset + window >= source.size:
            return source.size
    raise source.error(f"the line at byte {offset:,} is longer than {_LINE_LIMIT:,} bytes")


def _lines(source: Source, start: int, stop: int) -> Iterator[list[bytes]]:
    """The lines between two line starts, a piece at a time, without the blank ones."""
    while start < stop:
        end = _line_start(source, min(start + PIECE_BYTES, stop))
        yield [line for line in source.read(start, end).splitlines() if line.strip()]
        start = end

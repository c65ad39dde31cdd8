"""The rows of a binary PLY file."""

from __future__ import annotations

from distgpu.files import Source
from distgpu.gaussians._files._pieces import Pieces, read_records
from distgpu.gaussians._files._ply_header import Element, Header


class BinaryBody:
    """Construction checks the header against the file's length, so that no count in it is a lie."""

    def __init__(self, source: Source, header: Header) -> None:
        self._source = source
        self._offsets: dict[str, int] = {}
        end, complete = header.size, True
        for element in header.elements.values():
            if element.lists and element.count:
                complete = False  # Lists have no fixed length, so nothing after them can be located.
                break
            self._offsets[element.name] = end
            end += element.count * element.record.itemsize
        lengths = f"the header promises {end:,} bytes, and the file has {source.size:,}"
        if source.size < end:
            raise source.error(f"truncated: {lengths}")
        # A stray line ending is harmless; a whole row more means that the count is wrong.
        if complete and source.size - end >= max(1, header.elements["vertex"].record.itemsize):
            raise source.error(f"more rows than declared: {lengths}")

    def records(self, element: Element, rows: range) -> Pieces:
        if element.name not in self._offsets:
            raise self._source.error(f"the {element.name} element follows one with lists; put it first")
        return read_records(self._source, self._offsets[element.name], element.record, rows)

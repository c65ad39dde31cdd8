"""The header of a PLY file, parsed and composed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from distgpu.files import Source

HEADER_LIMIT = 1 << 20

TYPE_NAMES: dict[np.dtype[Any], str] = {
    np.dtype("int8"): "char",
    np.dtype("uint8"): "uchar",
    np.dtype("int16"): "short",
    np.dtype("uint16"): "ushort",
    np.dtype("int32"): "int",
    np.dtype("uint32"): "uint",
    np.dtype("float32"): "float",
    np.dtype("float64"): "double",
}
_TYPES = {name: dtype for dtype, classic in TYPE_NAMES.items() for name in (classic, dtype.name)}
# Not in the standard, but point-cloud programs write them.
_TYPES |= {name: np.dtype(name) for name in ("int64", "uint64")}
_BYTE_ORDERS: dict[str, Literal["=", "<", ">"]] = {
    "ascii": "=",
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}


@dataclass
class Element:
    """A table in the file. Its list properties are only named, since no scene uses them."""

    name: str
    count: int
    properties: dict[str, np.dtype[Any]] = field(default_factory=dict)
    lists: list[str] = field(default_factory=list)

    @property
    def record(self) -> np.dtype[Any]:
        return np.dtype(list(self.properties.items()))


@dataclass(frozen=True)
class Header:
    is_text: bool
    comments: tuple[str, ...]  # Whole lines, `comment ...` or `obj_info ...`.
    elements: dict[str, Element]
    size: int


def parse_header(source: Source) -> Header:
    encoding = None
    comments: list[str] = []
    elements: dict[str, Element] = {}
    element = None
    for number, line, end in _lines(source):
        match line.split():
            case []:
                pass
            case ["comment" | "obj_info", *_]:
                comments.append(line.lstrip())
            case ["format", name, _] if name in _BYTE_ORDERS and not encoding:
                encoding = name
            case ["element", name, count] if encoding and re.fullmatch("[0-9]{1,18}", count):
                if name in elements:
                    raise source.error(f"the header declares the element {name} twice")
                element = elements[name] = Element(name, int(count))
            case ["property", "list", _, _, name] if element:
                element.lists.append(name)
            case ["property", kind, name] if element and encoding and kind in _TYPES:
                if name in element.properties:
                    raise source.error(f"the header declares the property {name} twice")
                element.properties[name] = _TYPES[kind].newbyteorder(_BYTE_ORDERS[encoding])
            case ["end_header"] if encoding:
                return Header(encoding == "ascii", tuple(comments), elements, end)
            case _:
                fault = "is not valid PLY" if encoding else "should give one of the formats of PLY"
                raise source.error(f"line {number} of the header {fault}: {line[:60]!a}")
    if source.size > HEADER_LIMIT:
        raise source.error(f"no end_header in the first {HEADER_LIMIT:,} bytes")
    raise source.error(f"truncated: the file ends after {source.size:,} bytes, before end_header")


def compose_header(comments: Iterable[str], elements: Iterable[Element]) -> bytes:
    """The header of a little-endian binary file, which is the only kind that all viewers open.

    Of `comments`, it leaves out those that only a checkpoint can hold.
    """
    lines = ["ply", "format binary_little_endian 1.0"]
    lines += [line for line in comments if line.startswith(("comment", "obj_info"))]
    for element in elements:
        lines.append(f"element {element.name} {element.count}")
        lines += [f"property {TYPE_NAMES[dtype]} {name}" for name, dtype in element.properties.items()]
    return "\n".join([*lines, "end_header\n"]).encode(errors="surrogateescape")


def _lines(source: Source) -> Iterator[tuple[int, str, int]]:
    """Each complete line after `ply`, with its number and the offset of the next."""
    head = source.read(0, HEADER_LIMIT)
    # The first line tells the ending: after a lone CR, an LF would be the first byte of the data.
    ending = b"\r" if re.match(rb"[^\r\n]*\r[^\r\n]", head) else b"\n"
    number, start = 2, head.find(ending) + 1
    while (end := head.find(ending, start)) >= 0:
        yield number, head[start:end].rstrip(b"\r").decode(errors="surrogateescape"), end + 1
        number, start = number + 1, end + 1
    if len(head) == source.size and head[start:].strip() == b"end_header":
        yield number, "end_header", source.size

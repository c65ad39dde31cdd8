"""Calls and C that would run, and mean something else than their author does."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from distgpu._errors import BadValue, warn
from distgpu.backends._buffer import Buffer
from distgpu.kernel._accesses import Access
from distgpu.kernel._c_text import comma_subscripts, statements_only
from distgpu.kernel._parameters import Parameter

_LESS, _GREATER = r"(?<![<>-])<=?(?![<>])", r"(?<![<>-])>=?(?![<>])"
_OPERAND = r"[\w\s.+*/-]{1,40}(?:[(\[][\w\s,+*-]{1,40}[)\]]\s*)?"
_CHAIN = re.compile(
    rf"{_LESS}{_OPERAND}{_LESS}(?![\w\s,]{{1,40}}>)|(?<=[\w\s)\]]){_GREATER}{_OPERAND}{_GREATER}"
)


def check_text(name: str, text: str, parameters: Sequence[Parameter]) -> None:
    for array, indices in comma_subscripts(text):
        axes = next((one.axes for one in parameters if one.name == array and one.is_array), None)
        cure = f"write {array}({indices})" + ("" if axes else f", and declare {array} with [:,:]")
        raise BadValue(
            f"{name}: C reads {array}[{indices}] as its last index alone: "
            f"{'give each index its own brackets' if axes is None else cure}"
        )
    if "template" not in text and (chain := _CHAIN.search(statements_only(text))):
        warn(f"{name}: C does not chain comparisons, as in `{chain[0].strip()}`: join two with &&")


def check_access(access: Access, ranges: Sequence[range], array: Buffer, ghosts: Any) -> Iterator[str]:
    """Raise if a loop that is not empty surely misses its cells, and yield what is only doubtful."""
    if access.flat:
        before, after = ghosts[0] if ghosts and len(ghosts) == 1 else (0, 0)
        valid = range(-before, array.size + after)
    else:
        before, after = ghosts[access.axis] if ghosts else (0, 0)
        valid = range(-before, array.shape[access.axis] + after)
    if not access.scale:
        if access.shift < valid.start:
            yield f"{access.text} lies before the array, since a negative index does not count from the end"
        return
    if access.index >= len(ranges):
        return
    if access.flat and not array.contiguous:
        if access.scale == 1:
            yield f"{access.text} ignores the strides of an array that is not contiguous: index it with (...)"
        return
    for value in (ranges[access.index][0], ranges[access.index][-1]) if access.certain else ():
        if (reached := access.scale * value + access.shift) not in valid:
            has = f"runs from {valid.start} to {valid.stop - 1}" if valid else "is empty"
            raise BadValue(f"{access.text} reaches index {reached}, but the array {has} there")


def other_cuts(call: str, layouts: Mapping[str, Any]) -> Iterator[str]:
    """`layouts` are those of the call's DistArrays, by name."""
    firsts: dict[Any, str] = {}
    for name, layout in layouts.items():
        first = firsts.setdefault(layout.shape, name)
        if layouts[first].cuts != layout.cuts:
            yield (
                f"{call}: {first} and {name} have one shape, but are cut into {layouts[first].cuts} and "
                f"{layout.cuts}, so equal indices name different cells: make one with like= the other"
            )


def warn_of_other_cuts(call: str, layouts: Mapping[str, Any]) -> None:
    for message in other_cuts(call, layouts):
        warn(message)


def negative_stops(
    name: str, extent: Any, accesses: Sequence[Access], arrays: Mapping[int, Buffer]
) -> Iterator[str]:
    """For a loop that is empty. `arrays` are by the number of their parameter."""
    axes = extent if isinstance(extent, tuple | list) else (extent,)
    for index, axis in enumerate(axes):
        if not isinstance(axis, slice) or not axis.stop < 0 or (axis.start or 0) < axis.stop:
            continue
        lengths = [
            arrays[one.parameter].size if one.flat else arrays[one.parameter].shape[one.axis]
            for one in accesses
            if one.scale and one.index == index
        ] or [x.shape[index] if len(x.shape) == len(axes) else x.size for x in arrays.values() if x.size != 1]
        if lengths and all(range(length)[axis] for length in lengths):
            yield (
                f"{name}: the loop over {axis} runs nothing, since a negative index means a ghost cell "
                f"and does not count from the end: write the stop as n - {-axis.stop}"
            )

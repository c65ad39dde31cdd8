"""DISTGPU_DEBUG=1: a kernel whose every index passes through checked.h, and the steps around its launch."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from distgpu._errors import BadIndex, warn
from distgpu.backends import Buffer, Stream
from distgpu.kernel._c_text import closing, edited, statements_only
from distgpu.kernel._parameters import TYPE_WORDS, Declaration, c_name
from distgpu.plan import Bound, HostStep, Region, Step, Wrote, ghosts_at, table

if TYPE_CHECKING:
    from distgpu.kernel._launching import Loop
    from distgpu.kernel._source import Source

_WATCH = Declaration("dg_watch", np.dtype(np.int64), False, True, 0)

# As in checked.h.
_READS, _WRITES = 1, 2
_NOTE_WORDS, _REGIONS = 35, 27
_FIRST_ENTRY = 2 * _NOTE_WORDS + 58

_SETTING = re.compile(r"\s*(?:\.\s*\w+\s*)?(?:(=)(?!=)|(?:[-+*/%&|^]|<<|>>)=|\+\+|--)")
_BEFORE_UPDATE = re.compile(r"(?:\+\+|--|[(,=]\s*&)\s*\Z")


class _Entry(NamedTuple):
    """Of one way to index an array: with brackets, or by its axes."""

    at: int
    number: int
    flat: bool
    count: int  # type: ignore[assignment]


def _entries(parameters: Sequence[Declaration]) -> Iterator[_Entry]:
    at = _FIRST_ENTRY
    for number, parameter in enumerate(parameters):
        if parameter.is_array and (parameter.label or not parameter.name.startswith("dg_")):
            for flat, count in [(True, 1), *[(False, parameter.axes)] * bool(parameter.axes)]:
                yield _Entry(at, number, flat, count)
                at += 1 + _REGIONS + 4 * count


def checked_accessors(parameters: Sequence[Declaration]) -> Iterator[str]:
    entries = list(_entries(parameters))
    for count in sorted({entry.count for entry in entries}):
        indices = [f"dg_{axis}" for axis in range(count)]
        yield (
            f"DG_FN char* dg_at{count}(int64_t* dg_table, int32_t dg_entry, int32_t dg_line, int32_t dg_use, "
            f"const void* dg_start, int64_t {', int64_t '.join(indices)}) {{\n"
            f"    const int64_t dg_all[] = {{{', '.join(indices)}}};\n"
            f"    return dg_checked(dg_table, dg_entry, dg_line, dg_use, dg_start, dg_all, {count});\n}}\n"
        )
    for at, number, flat, count in entries:
        name, const = parameters[number].name, "const " * parameters[number].const
        listed, macro = (
            ", ".join(f"dg_{axis}" for axis in range(count)),
            f"dg_{'flat' if flat else 'cell'}_{name}",
        )
        yield (
            f"#define {macro}(dg_use, {listed}) (*({const}{c_name(parameters[number].dtype)}*)"
            f"dg_at{count}(dg_watch, {at}, __LINE__, dg_use, {name}, {listed}))\n"
        )
        if not flat:  # For the user's own macros.
            yield f"#undef {name}\n#define {name}(...) {macro}({_READS}, __VA_ARGS__)\n"


def with_checks(body: str, parameters: Sequence[Declaration]) -> str:
    """`x[n]` and `u(i, j)` become the accessors, which are told whether the cell is read or written."""
    code, edits = statements_only(body), []
    ends, known = closing(code), {(parameters[one.number].name, one.flat) for one in _entries(parameters)}
    hidden = re.findall(rf"\b(?:{'|'.join(TYPE_WORDS)})[\s*]+(?:const\s+)?(\w+)\s*[=\[;,]", code)
    for use in re.finditer(r"(?<![\w.])(?<!->)(\w+)\s*([(\[])", code):
        name, flat, end = use[1], use[2] == "[", ends.get(use.end() - 1)
        if (name, flat) not in known or name in hidden or end is None:
            continue
        setting = _SETTING.match(code, end + 1)
        updates = setting or _BEFORE_UPDATE.search(code, max(use.start() - 40, 0), use.start())
        how = _WRITES if setting and setting[1] else _READS | _WRITES if updates else _READS
        edits.append(
            (*use.span(), f"dg_{'flat' if flat else 'cell'}_{name}({how}, " + "\n" * use[0].count("\n"))
        )
        edits.append((end, end + 1, ")"))
    return edited(body, edits)


def _axes(entry: _Entry, x: Buffer, memory: Buffer, ghosts: Any) -> list[tuple[int, int, int, int]]:
    """The facts of checked.h."""
    size, widths = x.dtype.itemsize, ghosts or [(0, 0)] * len(x.shape)
    if not entry.flat:
        return [(n, *width, step) for n, width, step in zip(x.shape, widths, x.strides, strict=True)]  # type: ignore[misc]
    low, high = ((end - x.address) // size for end in memory.span())
    length = x.size if x.contiguous else high
    return [(length, -low, high - length, size)]


class _OnHost(HostStep):
    def __init__(self, action: Callable[[Bound, Stream], None], watch: Region) -> None:
        self._action, self.writes = action, [watch]

    def run(self, bound: Bound, stream: Stream) -> None:
        self._action(bound, stream)


class _Watch:
    def __init__(self, loop: Loop, source: Source) -> None:
        self._source, self._entries = source, {one.at: one for one in _entries(source.parameters)}
        self._ranks = loop.call.ranks
        self._shapes = {number: x.shape for number, x in loop.arrays.items()}
        self._widths = {number: layout.widths for number, layout in loop.layouts.items()}
        places, words = {number: place for place, number in enumerate(loop.arrays)}, [0] * _FIRST_ENTRY
        self._tracked: list[tuple[int, Region]] = []
        for entry in self._entries.values():
            x, place = loop.arrays[entry.number], places[entry.number]
            axes = _axes(entry, x, loop.call.memory[place] or x, self._widths.get(entry.number))
            words += [0] * (1 + _REGIONS) + [fact for axis in axes for fact in axis]
            if entry.number in self._widths and entry.count == len(x.shape) <= 3:
                self._tracked.append((entry.at, loop.call.regions[place]))
        self._words = np.array(words, np.int64)
        self.region = table(loop.device, self._words)
        self._address: int = self.region.slot.buffer.address  # type: ignore[union-attr]
        followed = [region for _, region in self._tracked]
        written = (
            loop.call.regions[at] for number, at in places.items() if not source.parameters[number].const
        )
        self.others = [region for region in written if region not in followed]

    def arm(self, bound: Bound, stream: Stream) -> None:
        words = self._words.copy()
        for at, region in self._tracked:
            words[at] = max((ghosts.stale for ghosts in ghosts_at(bound[region.slot])), default=0)
        stream.copy(self._address, words.ctypes.data, words.nbytes)
        stream.synchronize()

    def inspect(self, bound: Bound, stream: Stream) -> None:
        words = np.empty_like(self._words)
        stream.copy(words.ctypes.data, self._address, words.nbytes)
        stream.synchronize()
        for at, region in self._tracked:
            for ghosts in ghosts_at(bound[region.slot]):
                ghosts.wrote(sum(1 << int(one) for one in np.flatnonzero(words[at + 1 :][:_REGIONS])))
        if words[0]:
            number, cell, place = self._noted(words)
            ghosts_note = f" and the halo {self._widths[number]}" if number in self._widths else ""
            shape = f"the shape {self._shapes[number]}{ghosts_note}"
            raise BadIndex(
                f"{self._source.name}: {cell} lies outside the array, which has {shape}\n  {place}"
            )
        if words[_NOTE_WORDS]:
            number, _, place = self._noted(words[_NOTE_WORDS:])
            warn(
                f"{self._source.name} reads a ghost cell of {self._source.parameters[number].shown} that "
                f"has not been exchanged since the owned cells were written: call exchange first, with "
                f"corners=True if the stencil has diagonals\n  {place}"
            )

    def inspect_together(self, bound: Bound, stream: Stream) -> None:
        """In a collective call, before any rank has begun its communication."""
        try:
            with self._ranks.all_or_none(self._source.name):
                self.inspect(bound, stream)
        except Exception as error:
            error.on_every_rank = True  # type: ignore[attr-defined]
            raise

    def _noted(self, note: np.ndarray[Any, Any]) -> tuple[int, str, str]:
        _, number, flat, count = self._entries[note[1]]
        parameter, indices = self._source.parameters[number], ", ".join(map(str, note[3:][:count]))
        cell = f"[{indices}]" if flat or parameter.label else f"({indices})"
        return number, parameter.shown + cell, self._source.place(int(note[2]))


def checked(source: Source) -> Source:
    return source.derived(
        "checked", lambda: replace(source, parameters=(*source.parameters, _WATCH), checked=True)
    )


def checked_steps(loop: Loop, source: Source, box: Sequence[int], operands: list[Any]) -> list[Step]:
    watch, loop.call.minds_ghosts = _Watch(loop, source), True
    launch = checked(source).step(loop.device, box, [*operands, watch.region])
    return [
        _OnHost(watch.arm, watch.region),
        launch,
        _OnHost(watch.inspect_together if loop.call.ranks else watch.inspect, watch.region),
        Wrote(watch.others),
    ]

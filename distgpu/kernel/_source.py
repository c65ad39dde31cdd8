"""`Source`: a `Kernel`'s text, and the programs that are compiled from it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from distgpu._errors import BadValue
from distgpu.backends import Device, DType
from distgpu.kernel._accesses import Access, find_accesses
from distgpu.kernel._c_text import code_only
from distgpu.kernel._loop import loop_source
from distgpu.kernel._parameters import INDICES, Declaration
from distgpu.kernel._program import Program
from distgpu.kernel._variant import Tile, Variant, loop_shape, tile_for
from distgpu.plan import Entry, Launch, Slot

_COUNTED = re.compile(r"\bfor\s*\([\w\s]+=\s*-?\d+\s*;\s*\w+\s*<=?\s*\d\s*;")
_ONE_CELL = re.compile(r'\b(for|while|asm|__\w+|(thread|block|grid)(Idx|Dim))\b|include\s*"(?!\w+\.h")')
"""Text that may be too long to repeat, or may count on which thread runs it."""

_LONGEST_REPEATED = 2000
"""Tokens."""


class Total(NamedTuple):
    """One member of a partial that each group leaves. See totals.h."""

    stored: str
    name: str
    combine: str
    identity: str
    parameter: int
    pitch: int
    place: int

    def type_on(self, dialect: str) -> str:
        """A host's group adds thousands of terms in a row."""
        return "double" if dialect == "c" and self.stored == "float" else self.stored

    def entry(self, dialect: str) -> str:
        where = f"{self.stored}, dg_argument{self.parameter}, {self.pitch}, {self.place}"
        return f"X({self.type_on(dialect)}, {self.name}, {self.combine}, {self.identity}, {where})"


@dataclass(eq=False)
class Source:
    """Plans refer to this and not to their kernel, so that a dropped kernel is unloaded at once."""

    name: str
    parameters: tuple[Declaration, ...]
    body: str
    preamble: str
    defines: Mapping[str, Any]
    results: tuple[DType, ...] = ()
    """Of what the body returns. It gives the members of a tuple by `dg_give0(x)`, `dg_give1(y)` and so on."""

    returns_tuple: bool = False
    known_accesses: Sequence[Access] | None = None
    places: Sequence[str] = ()
    """If the body was translated, where each of its lines came from."""

    axes: int | None = None
    """Of the loop, if the body says."""

    checked: bool = False
    """Whether every index is checked. It then has one more parameter: see _checked.py."""

    gives: tuple[str, ...] = ()
    prologue: str = ""
    totals: tuple[Total, ...] = ()
    _made: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @functools.cached_property
    def accesses(self) -> list[Access]:
        found = (
            find_accesses(self.body, self.parameters) if self.known_accesses is None else self.known_accesses
        )
        return sorted(found, key=lambda one: one.parameter)

    @property
    def text(self) -> str:
        return "\n".join([self.preamble, self.body, *map(str, self.defines.values())])

    @functools.cached_property
    def tile(self) -> Tile | None:
        """None unless a thread may take several cells."""
        code = code_only(self.text)
        long = len(re.findall(r"\w+|\S", code)) > _LONGEST_REPEATED
        if long or self.checked or _ONE_CELL.search(_COUNTED.sub("", self.text)):
            return None
        uses = re.findall(r"(\w+)\s*[(\[]", code)
        return tile_for(
            max(uses.count(one.name) for one in self.parameters) * 3 ** len(_COUNTED.findall(code))
        )

    def place(self, line: int) -> str:
        """A line of the body, in the user's own words."""
        lines = self.places or [
            f"line {at}: {text.strip()}" for at, text in enumerate(self.body.split("\n"), 1)
        ]
        return lines[min(line, len(lines)) - 1]

    def derived(self, key: Hashable, make: Callable[[], Source]) -> Source:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]  # type: ignore[no-any-return]

    def program(self, variant: Variant, parameters: tuple[Declaration, ...]) -> Program:
        if (key := (variant, parameters)) not in self._made:
            if clash := {parameter.name for parameter in parameters} & set(INDICES[: variant.axes]):
                raise BadValue(f"{min(clash)} is an index of this loop, so it cannot be a parameter too")
            quoted = {"body": "\n".join(self.places) or self.body, "preamble": self.preamble}
            # Of a copy, since a cycle would keep the modules loaded.
            text = functools.partial(loop_source, replace(self), variant, parameters)
            self._made[key] = Program(self.name, text, quoted)
        return self._made[key]  # type: ignore[no-any-return]

    def has_unit_strides(self, operands: Sequence[Any]) -> bool:
        return all(x[1][-1] == 1 for one, x in zip(self.parameters, operands, strict=False) if one.axes)

    def step(
        self,
        device: Device,
        box: Sequence[int],
        operands: Sequence[Any],
        tile: Tile | None = None,
        **memory: Any,
    ) -> Launch:
        """`box` has the start and the length of each axis."""
        unit = self.has_unit_strides(operands)
        variant, *shape = loop_shape(device, tuple(box[1::2]), unit, tile, bool(self.totals))
        entry = functools.partial(self.entry, device, variant, operands)
        launch = Launch(entry({}), *shape, *self.arguments(box, operands), **memory)
        launch.loading = entry
        return launch

    def arguments(self, box: Sequence[int], operands: Sequence[Any]) -> list[Any]:
        found = [*(0, 1) * (len(INDICES) - len(box) // 2), *box]
        for parameter, operand in zip(self.parameters, operands, strict=True):
            found += [operand[0], *operand[1]] if parameter.axes else [operand]
        return found

    def entry(
        self, device: Device, variant: Variant, operands: Sequence[Any], stored: Mapping[Slot, DType]
    ) -> Entry:
        parameters = tuple(
            replace(parameter, stored=stored[x]) if type(x) is Slot and x in stored else parameter
            for parameter, x in zip(self.parameters, operands, strict=True)
        )
        signature = "qqqqqq" + "".join(parameter.code for parameter in parameters)
        return self.program(variant, parameters).entry(device, f"dg_kernel_{self.name}", signature)

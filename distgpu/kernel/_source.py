"""`Source`: a `Kernel`'s text, and the programs that are compiled from it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from distgpu._errors import BadValue
from distgpu.backends import Device, DType
from distgpu.kernel._accesses import Access, find_accesses
from distgpu.kernel._loop import loop_shape, loop_source
from distgpu.kernel._parameters import INDICES, Declaration
from distgpu.kernel._program import Program
from distgpu.plan import Entry, Launch, Slot


@dataclass
class Source:
    """Plans refer to this and not to their kernel, so that a dropped kernel is unloaded at once."""

    name: str
    parameters: tuple[Declaration, ...]
    body: str
    preamble: str
    defines: Mapping[str, Any]
    _programs: dict[Any, Program] = field(default_factory=dict)

    @functools.cached_property
    def accesses(self) -> list[Access]:
        return sorted(find_accesses(self.body, self.parameters), key=lambda one: one.parameter)

    def program(self, axes: int, parameters: tuple[Declaration, ...]) -> Program:
        if (axes, parameters) not in self._programs:
            if clash := {parameter.name for parameter in parameters} & set(INDICES[:axes]):
                raise BadValue(f"{min(clash)} is an index of this loop, so it cannot be a parameter too")
            texts = {"body": self.body, "preamble": self.preamble}
            source = functools.partial(
                loop_source, name=self.name, parameters=parameters, defines=self.defines, axes=axes, **texts
            )
            self._programs[axes, parameters] = Program(self.name, source, texts)
        return self._programs[axes, parameters]

    def step(self, device: Device, box: Sequence[int], operands: Sequence[Any], **memory: Any) -> Launch:
        """`box` has the start and the length of each axis."""
        entry = functools.partial(self.entry, device, len(box) // 2, operands)
        arguments = self.arguments(box, operands)
        launch = Launch(entry({}), *loop_shape(device, tuple(arguments[1:6:2])), *arguments, **memory)
        launch.loading = entry
        return launch

    def arguments(self, box: Sequence[int], operands: Sequence[Any]) -> list[Any]:
        found = [*(0, 1) * (len(INDICES) - len(box) // 2), *box]
        for parameter, operand in zip(self.parameters, operands, strict=True):
            found += [operand[0], *operand[1]] if parameter.axes else [operand]
        return found

    def entry(
        self, device: Device, axes: int, operands: Sequence[Any], stored: Mapping[Slot, DType]
    ) -> Entry:
        parameters = tuple(
            replace(parameter, stored=stored[x]) if type(x) is Slot and x in stored else parameter
            for parameter, x in zip(self.parameters, operands, strict=True)
        )
        signature = "qqqqqq" + "".join(parameter.code for parameter in parameters)
        return self.program(axes, parameters).entry(device, f"dg_kernel_{self.name}", signature)

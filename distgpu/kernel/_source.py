"""`Source`: a `Kernel`'s text, and the programs that are compiled from it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from distgpu._errors import BadValue
from distgpu.backends._device import Device
from distgpu.backends._dtypes import DType
from distgpu.kernel._loop import loop_source
from distgpu.kernel._parameters import INDICES, Parameter
from distgpu.kernel._program import Program
from distgpu.plan._region import Slot
from distgpu.plan._steps import Entry


@dataclass
class Source:
    """Plans refer to this and not to their kernel, so that a dropped kernel is unloaded at once."""

    name: str
    parameters: tuple[Parameter, ...]
    body: str
    preamble: str
    defines: Mapping[str, Any]
    _programs: dict[Any, Program] = field(default_factory=dict)

    def program(self, axes: int, parameters: tuple[Parameter, ...]) -> Program:
        if (axes, parameters) not in self._programs:
            if clash := {parameter.name for parameter in parameters} & set(INDICES[:axes]):
                raise BadValue(f"{min(clash)} is an index of this loop, so it cannot be a parameter too")
            texts = {"body": self.body, "preamble": self.preamble}
            source = functools.partial(
                loop_source, name=self.name, parameters=parameters, defines=self.defines, axes=axes, **texts
            )
            self._programs[axes, parameters] = Program(self.name, source, texts)
        return self._programs[axes, parameters]

    def entry(
        self, device: Device, axes: int, operands: Sequence[Any], stored: Mapping[Slot, DType]
    ) -> Entry:
        parameters = tuple(
            replace(parameter, stored=stored[x]) if type(x) is Slot and x in stored else parameter
            for parameter, x in zip(self.parameters, operands, strict=True)
        )
        signature = "qqqqqq" + "".join(parameter.code for parameter in parameters)
        return self.program(axes, parameters).entry(device, f"dg_kernel_{self.name}", signature)

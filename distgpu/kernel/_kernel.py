"""`Kernel`: one loop body in C, run on whichever device holds its arrays."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distgpu._errors import BadType, BadValue, warn
from distgpu.backends import Device
from distgpu.kernel._launching import as_box, prepare_loop
from distgpu.kernel._mistakes import check_text
from distgpu.kernel._parameters import Declaration, parse_parameters
from distgpu.kernel._program import Program
from distgpu.kernel._source import Source
from distgpu.plan import Invocation, Launch, Number, Operation, PlanCache, Region, repeat, run


class Kernel:
    """A loop whose body is C, compiled on first use for the device that holds the arrays.

        axpy = dg.Kernel("float a, const float* x, float* y", "y[i] += a * x[i];")
        axpy(n, 2.0, x, y)

    `parameters` declares scalars, pointers (`float* x`: a C-contiguous array of exactly that dtype) and
    strided arrays (`float[:,:] u`, indexed as `u(i, j)`). `const` marks what is only read. `preamble`
    holds functions, each declared `DG_FN`; `defines` become macros, and may name a parameter's type.
    Iterations are unordered; `atomic_add(&x[n], value)` is safe among them. Not collective.
    """

    def __init__(
        self,
        parameters: str,
        body: str,
        *,
        name: str = "kernel",
        preamble: str = "",
        defines: Mapping[str, Any] | None = None,
    ) -> None:
        if not all(isinstance(text, str) for text in (parameters, body, name, preamble)):
            raise BadType("a kernel's parameters, body, name and preamble are strings")
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadValue(f"a kernel's name must be a C identifier, and {name!r} is not")
        self.name, defines = name, dict(defines or {})
        declared = parse_parameters(parameters, defines)
        if not any(parameter.is_array for parameter in declared):
            raise BadValue("a kernel needs an array parameter, which decides where it runs")
        check_text(name, body, declared)
        check_text(name, preamble, ())
        self._define(Source(name, declared, body, preamble, defines))

    def _define(self, source: Source) -> None:
        self._source, self._parameters = source, source.parameters
        self._scalars = [
            (at, one.converter()) for at, one in enumerate(source.parameters) if not one.is_array
        ]
        self._arrays = [at for at, one in enumerate(source.parameters) if one.is_array]
        self._readers = [*((at, None) for at in self._arrays), *self._scalars]
        prepare = functools.partial(prepare_loop, source)
        self._operation = Operation(source.name, prepare, PlanCache(), distributed=True)

    def __getstate__(self) -> dict[str, Any]:
        """Its text, and nothing that was compiled."""
        parts = ("parameters", "body", "preamble", "defines")
        return {"name": self.name, **{f"_{part}": getattr(self._source, part) for part in parts}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.name = state["name"]
        self._define(
            Source(*(state[key] for key in ("name", "_parameters", "_body", "_preamble", "_defines")))
        )

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(parameter.name for parameter in self._parameters)})>"

    def __call__(self, extent: Any, *arguments: Any) -> None:
        """Run the body for each `i` (`j`, `k`; int64, the last fastest) of up to three lengths or slices.

        The call is ordered on the arrays' current stream, and does not wait for it.
        """
        if len(arguments) != len(self._parameters):
            raise self._miscounted(arguments)
        if type(extent) is int and repeat(self._operation, self._readers, arguments, extent):
            return
        try:
            numbers = [convert(arguments[at]) for at, convert in self._scalars]
        except (BadType, BadValue) as error:
            raise type(error)(f"{self.name}: {error}") from None
        axes = (len(extent),) if isinstance(extent, (tuple, list)) else ()
        run(self._operation, None, axes, [arguments[at] for at in self._arrays], [*numbers, extent])

    def _miscounted(self, arguments: Sequence[Any]) -> BadType:
        names = ", ".join(parameter.name for parameter in self._parameters)
        return BadType(
            f"{self.name}: expected the loop's extent and then ({names}), "
            f"but got {len(arguments)} after the extent"
        )

    def _describe(self, state: object, extent: Any, arguments: Sequence[Any]) -> Invocation:
        if len(arguments) != len(self._parameters):
            raise self._miscounted(arguments)
        axes = extent if isinstance(extent, tuple | list) else [extent]
        ends = (
            end for axis in axes for end in ((axis.start, axis.stop) if isinstance(axis, slice) else (axis,))
        )
        if any(hasattr(end, "shape") and not isinstance(end, np.generic) for end in ends):
            warn(f"{self.name}: a graph reads the loop's extent now, and not in each run: pass int(extent)")
        numbers = [Number(arguments[at], convert, self._parameters[at]) for at, convert in self._scalars]
        return Invocation(self._operation, None, (extent,), [arguments[at] for at in self._arrays], numbers)

    def _program(self, axes: int, parameters: tuple[Declaration, ...] = ()) -> Program:
        return self._source.program(axes, parameters or self._parameters)

    def _step(self, device: Device, extent: Any, *operands: Any, **memory: Sequence[Region]) -> Launch:
        """This kernel as a step of a larger plan. `memory` is a launch's `reads` and `writes`.

        A pointer's operand is a `Region`, a strided array's is `(region, strides in elements)`, and a
        scalar's is a constant or a scalar `Slot`.
        """
        return self._source.step(device, as_box(extent), operands, **memory)

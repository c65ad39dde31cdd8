"""`Kernel`: one loop body in C, run on whichever device holds its arrays."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

from distgpu._errors import BadType, BadValue, Error, warn
from distgpu.backends._arrays import LIBRARIES, view
from distgpu.backends._buffer import Buffer, mark_written, ordered
from distgpu.backends._device import Device
from distgpu.kernel._accesses import find_accesses
from distgpu.kernel._loop import loop_shape
from distgpu.kernel._mistakes import check_access, check_text, negative_stops, other_cuts
from distgpu.kernel._parameters import INDICES, Parameter, parse_parameters
from distgpu.kernel._program import Program
from distgpu.kernel._source import Source
from distgpu.plan._cache import PlanCache
from distgpu.plan._plan import Plan
from distgpu.plan._recording import recordings
from distgpu.plan._region import Region, Slot, argument, scalar
from distgpu.plan._steps import Launch

_PLANS_KEPT = 64


def _ranges(extent: Any) -> tuple[range, ...]:
    axes = extent if isinstance(extent, tuple | list) else (extent,)
    if not 1 <= len(axes) <= len(INDICES):
        raise BadValue(f"a loop has one to three axes, not {len(axes)}")
    ranges = []
    for axis in axes:
        if type(axis) is int and axis >= 0:
            ranges.append(range(axis))
            continue
        try:
            if not isinstance(axis, slice | range):
                if operator.index(axis) < 0:
                    raise BadValue(f"the loop's length is {axis}")
                axis = range(axis)
            elif axis.step not in (None, 1):
                raise BadValue(f"a loop's slice has no step, but got {axis}")
            ranges.append(range(axis.start or 0, axis.stop))
        except TypeError:
            raise BadType(
                f"the first argument gives the loop's lengths or slices with a stop, not {axis!r}"
            ) from None
    return tuple(ranges)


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
        self._define(Source(name, parse_parameters(parameters, defines), body, preamble, defines))
        if not self._arrays:
            raise BadValue("a kernel needs an array parameter, which decides where it runs")
        check_text(name, body, self._parameters)
        check_text(name, preamble, ())

    def _define(self, source: Source) -> None:
        self._source, self._parameters = source, source.parameters
        self._arrays = [pair for pair in enumerate(self._parameters) if pair[1].is_array]
        self._scalars = [pair for pair in enumerate(self._parameters) if not pair[1].is_array]
        self._written = [place for place, (_, one) in enumerate(self._arrays) if not one.const]
        self._accesses = sorted(find_accesses(source.body, self._parameters), key=lambda one: one.parameter)
        self._plans = PlanCache(_PLANS_KEPT)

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
        try:
            plan, values, buffers = self._prepare(extent, arguments)
        except (BadType, BadValue) as error:
            raise type(error)(f"{self.name}: {error}") from None
        first = buffers[0]
        mark_written(*[buffers[place] for place in self._written])
        if first.device.is_host and not recordings:
            plan.run(first.device.stream(), *values)
        else:
            with ordered(*buffers) as stream:
                plan.run(stream, *values)

    def _prepare(self, extent: Any, arguments: Sequence[Any]) -> tuple[Plan, list[Any], list[Buffer]]:
        """The plan for these arguments, the values to run it with, and the arrays among them."""
        if len(arguments) != len(self._parameters):
            names = ", ".join(parameter.name for parameter in self._parameters)
            raise BadType(
                f"expected the loop's extent and then ({names}), but got {len(arguments)} after the extent"
            )
        # The key holds all that `_plan` checks, so that a repeated call checks nothing again.
        key: list[Any] = [extent if type(extent) is int else _ranges(extent)]
        values, buffers, layouts = list(arguments), [], {}
        for number, parameter in self._scalars:
            values[number] = parameter.number(values[number])
        for number, parameter in self._arrays:
            given = values[number]
            try:
                if library := LIBRARIES.get(type(given)):
                    x = library.view(given)
                elif hasattr(given, "_kernel_cells"):
                    x, layouts[number] = given._kernel_cells()
                    key += number, layouts[number]
                else:
                    x = view(given)
            except Error as error:
                raise type(error)(f"{parameter.name}: {error}") from None
            values[number] = x.address
            buffers.append(x)
            key += x.device, x.dtype, x.shape, x._strides, x.writable, x.address % parameter.dtype.alignment
        if (known := self._plans.get(tuple(key))) is None:
            arrays = dict(zip((number for number, _ in self._arrays), buffers, strict=True))
            known = self._plans[tuple(key)] = self._plan(_ranges(extent), arrays, layouts)
        plan, doubts, empty = known
        if empty:
            arrays = dict(zip((number for number, _ in self._arrays), buffers, strict=True))
            doubts = [*doubts, *negative_stops(self.name, extent, self._accesses, arrays)]
        for doubt in doubts:
            warn(doubt)
        return plan, values, buffers

    def _plan(
        self, ranges: Sequence[range], arrays: dict[int, Buffer], layouts: dict[int, Any]
    ) -> tuple[Plan, list[str], bool]:
        """The plan, what to warn of, and whether the loop is empty."""
        if any(max(abs(axis.start), abs(axis.stop)) >> 62 for axis in ranges):
            raise BadValue("the loop's indices do not fit in 64 bits")
        slots: list[Region | Slot] = [scalar() for _ in self._parameters]
        operands: list[Any] = list(slots)
        device = arrays[self._arrays[0][0]].device
        doubts = list(other_cuts(self.name, {self._parameters[at].name: one for at, one in layouts.items()}))
        for number, parameter in self._arrays:
            parameter.check_array(buffer := arrays[number])
            if buffer.device is not device:
                first = self._arrays[0][1].name
                raise BadType(f"{first} lies on {device} and {parameter.name} on {buffer.device}")
            slots[number] = operands[number] = argument(buffer.size, buffer.dtype)
            if parameter.axes:
                operands[number] = (slots[number], [step // buffer.dtype.itemsize for step in buffer.strides])
        for access in self._accesses if all(ranges) else ():
            layout = layouts.get(access.parameter)
            doubts += check_access(access, ranges, arrays[access.parameter], layout and layout.widths)
        return Plan(device, slots, [self._step(device, tuple(ranges), *operands)]), doubts, not all(ranges)

    def _program(self, axes: int, parameters: tuple[Parameter, ...] = ()) -> Program:
        return self._source.program(axes, parameters or self._parameters)

    def _step(
        self,
        device: Device,
        extent: Any,
        *operands: Any,
        reads: Sequence[Region] = (),
        writes: Sequence[Region] = (),
    ) -> Launch:
        """This kernel as a step of a larger plan.

        A pointer's operand is a `Region`, a strided array's is `(region, strides in elements)`, and a
        scalar's is a constant or a scalar `Slot`.
        """
        ranges = _ranges(extent)
        entry = functools.partial(self._source.entry, device, len(ranges), operands)
        padded = [range(1)] * (len(INDICES) - len(ranges)) + list(ranges)
        arguments: list[Any] = [number for axis in padded for number in (axis.start, len(axis))]
        for parameter, operand in zip(self._parameters, operands, strict=True):
            arguments += [operand[0], *operand[1]] if parameter.axes else [operand]
        groups, threads = loop_shape(device, [len(axis) for axis in padded])
        launch = Launch(entry({}), groups, threads, *arguments, reads=reads, writes=writes)
        launch.loading = entry
        return launch

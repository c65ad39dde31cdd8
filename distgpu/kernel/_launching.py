"""A `Kernel`'s prepared call. The loop's extent is a value of each run, and no part of the key."""

from __future__ import annotations

import operator
from typing import Any

from distgpu._errors import BadType, BadValue, warn
from distgpu.backends import Buffer, Device, Stream
from distgpu.kernel._loop import line_shape, loop_shape
from distgpu.kernel._mistakes import doubts_about, negative_stops, other_cuts, valid_indices
from distgpu.kernel._parameters import INDICES
from distgpu.kernel._source import Source
from distgpu.plan import Bound, Call, Prepared, Region, Shortcut, Slot, Step, scalar

_FURTHEST = 1 << 62


def as_box(extent: Any) -> list[int]:
    """The start and the length of each axis."""
    axes = extent if isinstance(extent, tuple | list) else (extent,)
    if not 1 <= len(axes) <= len(INDICES):
        raise BadValue(f"a loop has one to three axes, not {len(axes)}")
    box: list[int] = []
    for axis in axes:
        if type(axis) is int and axis >= 0:
            box += 0, axis
            continue
        try:
            if not isinstance(axis, slice | range):
                if operator.index(axis) < 0:
                    raise BadValue(f"the loop's length is {axis}")
                axis = range(axis)
            elif axis.step not in (None, 1):
                raise BadValue(f"a loop's slice has no step, but got {axis}")
            start = operator.index(axis.start or 0)
            box += start, max(operator.index(axis.stop) - start, 0)
        except TypeError:
            raise BadType(
                f"the first argument gives the loop's lengths or slices with a stop, not {axis!r}"
            ) from None
    return box


class _Bounds:
    """How far a loop may run over its arrays, and what to warn of."""

    def __init__(self, source: Source, axes: int, arrays: dict[int, Buffer], layouts: dict[int, Any]) -> None:
        self._source, self._shapes = source, {number: x.shape for number, x in arrays.items()}
        self.doubts = list(
            other_cuts(source.name, {source.parameters[at].name: x for at, x in layouts.items()})
        )
        self.limits = [(-_FURTHEST + 1, _FURTHEST - 1)] * axes
        self._certain = []
        for access in source.accesses:
            array, layout = arrays[access.parameter], layouts.get(access.parameter)
            valid = valid_indices(access, array, layout and layout.widths)
            self.doubts += doubts_about(access, array, valid)
            if (
                access.certain
                and access.scale
                and access.index < axes
                and (array.contiguous or not access.flat)
            ):
                low, high = self.limits[access.index]
                first, stop = (-((access.shift - end) // access.scale) for end in (valid.start, valid.stop))
                self.limits[access.index] = max(low, first), min(high, stop)
                self._certain.append((access, valid))

    def checked(self, extent: Any) -> list[int]:
        box, at = as_box(extent), 0
        for low, high in self.limits:
            if not low <= box[at] < box[at] + box[at + 1] <= high:
                self._object(extent, box)
                break
            at += 2
        for doubt in self.doubts:
            warn(doubt)
        return box

    def _object(self, extent: Any, box: list[int]) -> None:
        if any(
            abs(start) >= _FURTHEST or start + length >= _FURTHEST
            for start, length in zip(box[::2], box[1::2], strict=True)
        ):
            raise BadValue("the loop's indices do not fit in 64 bits")
        if 0 in box[1::2]:
            for doubt in negative_stops(self._source.name, extent, self._source.accesses, self._shapes):
                warn(doubt)
            return
        for access, valid in self._certain:
            start, length = box[2 * access.index : 2 * access.index + 2]
            for index in (start, start + length - 1):
                if (reached := access.scale * index + access.shift) not in valid:
                    has = f"runs from {valid.start} to {valid.stop - 1}" if valid else "is empty"
                    raise BadValue(f"{access.text} reaches index {reached}, but the array {has} there")


class _Loop(Step):
    """A launch whose plan takes the arrays, the scalars and then the extent."""

    def __init__(
        self, source: Source, device: Device, bounds: _Bounds, operands: list[Any], slots: list[Slot]
    ) -> None:
        self._name, self._device, self._bounds, self._slots = source.name, device, bounds, slots
        axes = len(bounds.limits)
        arguments = source.arguments([0] * 2 * axes, operands)
        regions = [(at, x) for at, x in enumerate(arguments) if isinstance(x, Region)]
        scalars = [at for at, x in enumerate(arguments) if isinstance(x, Slot)]
        entry = source.entry(device, axes, operands, {})
        self.writes = [x for at, x in regions if entry.signature[at] == "W"]
        self._offsets = [(place, x.offset) for place, (_, x) in enumerate(regions) if x.offset]
        constants = [0 if isinstance(x, Region | Slot) else x for x in arguments]
        varying = (*(at for at, _ in regions), *scalars)
        self._over_box = entry.pack(constants, (*varying, *range(6 - 2 * axes, 6)))
        self._from_zero = entry.pack(constants, (*varying, 5))

    def run(self, bound: Bound, stream: Stream) -> None:
        self.shortcut(self._slots)([bound[slot] for slot in self._slots], stream)

    def shortcut(self, arguments: list[Slot]) -> Shortcut:
        device, bounds, offsets, from_zero = self._device, self._bounds, self._offsets, self._from_zero
        (run, longest), (low, high) = line_shape(device), bounds.limits[0]
        threads, ones = (run, 1, 1), (1,) * (len(INDICES) - len(bounds.limits))
        longest = min(longest, high) if low <= 0 and not bounds.doubts else 0

        def loop(values: list[Any], stream: Stream) -> None:
            if offsets:
                for place, offset in offsets:
                    values[place] += offset
            if type(extent := values[-1]) is int and 0 < extent <= longest:
                from_zero(
                    stream, ((extent - 1) // run + 1, 1, 1) if extent > run else (1, 1, 1), threads, values
                )
                return
            try:
                box = bounds.checked(values.pop())
            except (BadType, BadValue) as error:
                raise type(error)(f"{self._name}: {error}") from None
            if 0 not in (lengths := (*ones, *box[1::2])):
                self._over_box(stream, *loop_shape(device, lengths), values + box)

        return loop


def prepare_loop(source: Source, call: Call) -> Prepared:
    """The option is the number of axes, if the extent is no plain length. A graph's is the extent itself."""
    numbers = [number for number, parameter in enumerate(source.parameters) if parameter.is_array]
    operands: list[Any] = [None if parameter.is_array else scalar() for parameter in source.parameters]
    scalars, arrays = [slot for slot in operands if slot], dict[int, Buffer]()
    for place, number in enumerate(numbers):
        parameter, region = source.parameters[number], call.regions[place]
        if (x := call.arrays[place]) is None:
            raise BadType(f"{parameter.name}: expected an array, and got None")
        parameter.check_array(arrays.setdefault(number, x))
        if x.device is not (device := call.array(0).device):
            first = source.parameters[numbers[0]].name
            raise BadType(f"{first} lies on {device} and {parameter.name} on {x.device}")
        operands[number] = (
            (region, [step // x.dtype.itemsize for step in x.strides]) if parameter.axes else region
        )
    layouts = {number: x._layout for number, x in zip(numbers, call.given, strict=True) if hasattr(x, "_see")}
    (option,) = call.options or (1,)
    axes = len(as_box(option if call.mode == "record" else [0] * option)) // 2
    bounds = _Bounds(source, axes, arrays, layouts)
    if call.mode == "record":
        return call.prepared(device, [source.step(device, bounds.checked(option), operands)], scalars=scalars)
    scalars.append(scalar())
    loop = _Loop(source, device, bounds, operands, [*(region.slot for region in call.regions), *scalars])
    return call.prepared(device, [loop], scalars=scalars)

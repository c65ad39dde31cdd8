"""Scans on the host and in OpenCL: the totals of chunks, a scan of those, and then the chunks themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence

from distgpu.backends import Device
from distgpu.kernel import Operator, Program, skeleton
from distgpu.plan import Launch, Region, Step, scratch
from distgpu.scan import _tuning
from distgpu.scan._lines import Lines

# The flags of sweep.h.
_REVERSE, _EXCLUSIVE, _TOTALS, _PARTIALS = 1, 2, 4, 8


def program(operator: Operator) -> Program:
    return skeleton(
        "scan/sweep",
        *operator.headers,
        **operator.defines,
        DG_TILE=_tuning.HOST_TILE // _tuning.HOST_RUN,
        DG_RUN=_tuning.HOST_RUN,
        DG_PLANE=_tuning.HOST_PLANE,
        DG_WIDE=_tuning.HOST_WIDE,
        DG_STRIP=_tuning.HOST_STRIP,
        DG_THREADS=_tuning.OPENCL_THREADS,
        DG_ITEMS=_tuning.OPENCL_ITEMS,
    )


class Sweeps:
    """The launches over one array: the input, or with `_PARTIALS` the chunk totals of the level below."""

    def __init__(self, device: Device, operator: Operator, lines: Lines, flags: int = 0) -> None:
        self._device, self._operator, self._lines = device, operator, lines
        self._flags = flags | _REVERSE * lines.reverse
        if device.dialect == "c":
            self._tile = _tuning.host_tile(lines, 1 if flags & _PARTIALS else device.units)
            self._threads = min(math.prod(self._tile), 1 << 30)
        else:
            self._tile, self._threads = _tuning.opencl_tile(lines), _tuning.OPENCL_THREADS
        self._chunks = self._tile.counts(lines)[1]

    def _launch(
        self,
        flags: int,
        x: Sequence[Region],
        out: Sequence[Region],
        carry: Region | None = None,
        bounds: Region | None = None,
    ) -> Launch:
        lines, tile = self._lines, self._tile
        inputs, outputs = len(self._operator.inputs), len(self._operator.outputs)
        signature = "Rqqq" * inputs + "W" * outputs + "RRqqqqqqqi"
        entry = program(self._operator).entry(self._device, "dg_sweep", signature)
        arrays = [*lines.arguments(x), *[0] * 4 * (inputs - len(x)), *out, *[0] * (outputs - len(out))]
        sizes = (lines.outer, lines.length, lines.inner, lines.pitch, *tile)
        groups = math.prod(tile.counts(lines))
        return Launch(
            entry, groups, self._threads, *arrays, carry or 0, bounds or 0, *sizes, self._flags | flags
        )

    def _above(self) -> tuple[Sweeps, Region]:
        lines = Lines.along((self._lines.outer, self._chunks, self._lines.inner), 1)
        totals = scratch(lines.count * lines.length, self._operator.partial)
        return Sweeps(self._device, self._operator, lines, _PARTIALS), totals

    def scan(self, x: Sequence[Region], out: Sequence[Region], carry: Region | None) -> list[Step]:
        flags = _EXCLUSIVE * self._lines.exclusive
        if self._chunks == 1:
            return [self._launch(flags, x, out, carry)]
        above, bounds = self._above()
        return [
            self._launch(_TOTALS, x, [bounds]),
            *above.scan([bounds], [bounds], carry),
            self._launch(flags, x, out, carry, bounds),
        ]

    def total(self, x: Sequence[Region], out: Region) -> list[Step]:
        if self._chunks == 1:
            return [self._launch(_TOTALS, x, [out])]
        above, totals = self._above()
        return [self._launch(_TOTALS, x, [totals]), *above.total([totals], out)]

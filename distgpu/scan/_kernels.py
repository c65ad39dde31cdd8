"""The two things that every backend's skeleton does with `Lines`, in the order of tree.h."""

from __future__ import annotations

from collections.abc import Sequence

from distgpu.backends import Device
from distgpu.kernel import Operator
from distgpu.plan import Region, Step
from distgpu.scan._lines import Lines
from distgpu.scan._single_pass import SinglePass
from distgpu.scan._sweeps import Sweeps


def _skeleton(device: Device, operator: Operator, lines: Lines) -> SinglePass | Sweeps:
    return (SinglePass if device.dialect == "cu" else Sweeps)(device, operator, lines)


def scan_steps(
    device: Device,
    operator: Operator,
    lines: Lines,
    x: Sequence[Region],
    out: Sequence[Region],
    carry: Region | None = None,
) -> list[Step]:
    """Scan `x` into `out`, which may be `x`. `carry` holds a partial for each line, which comes before it."""
    return _skeleton(device, operator, lines).scan(x, out, carry) if lines.count * lines.length else []


def total_steps(
    device: Device, operator: Operator, lines: Lines, x: Sequence[Region], totals: Region
) -> list[Step]:
    """The partial of each whole line: a node of the tree if the length is a power of two."""
    return _skeleton(device, operator, lines).total(x, totals) if lines.count * lines.length else []

"""The launches of axis.h, which reduce one rank's block along some of its axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distgpu.array._reduce_launches import PARTIALS, RESULT, THREADS, program
from distgpu.backends import Device
from distgpu.kernel import Operator, Program
from distgpu.plan import Launch, Region, Step, scratch, table

# The host.
_TILE_BYTES = 1 << 13  # of one row of totals: several rows fit the first cache
_MOST_LINES = 1024  # side by side: a page of float32
_GROUP_TERMS = 1 << 16  # worth waking a thread for
_ACROSS_TERMS = 512  # of a line in one group, so that a tall array has groups for all threads
_DEPTH = 13  # rows: two of the heap, and a stack for either of those two counts
_FEW_LINES = 8  # fill no vector, so each is taken alone
_LONG_LINE = 32  # from here a line's own loop beats gathering one term of each

# A GPU.
_LOAD_BYTES, _LOAD_ITEMS = 16, 4  # the widest load; more items would cost registers
_WIDE_LOADS, _LOADS = 8, 16  # in flight for each thread, of several items or of one
_HEAVY_LOADS = 4  # where a term has more than 8 bytes
_ROW_BYTES = (
    256  # that a group reads of each row of neighbouring lines: whole cache lines, ghost cells or not
)
_MOST_ROUNDS = 16  # a thread adds them one by one, so the rounding error grows with them
_GROUPS_PER_UNIT = 16  # a few waves, so that the last one matters little


class Axis(NamedTuple):
    """Strides count elements."""

    length: int
    stride: int
    out_stride: int = 0


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """From the fastest to the slowest, with neighbours that lie as one axis made one. At least one is left."""
    found: list[Axis] = []
    for axis in axes:
        if found and axis[1:] == tuple(found[-1].length * stride for stride in found[-1][1:]):
            found[-1] = found[-1]._replace(length=found[-1].length * axis.length)
        elif axis.length > 1:
            found.append(axis)
    return found or [Axis(1, 0)]


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def host_program(operator: Operator) -> Program:
    return program(operator, None, "c", stem="array/axis", DG_TILE=_tile(operator), DG_DEPTH=_DEPTH)


def _tile(operator: Operator) -> int:
    return min(_TILE_BYTES // _power_of_two(operator.partial.itemsize), _MOST_LINES)


def group_program(operator: Operator, of_partials: bool, run: int, columns: int) -> Program:
    item, wide = operator.partial if of_partials else operator.source, run * columns
    return program(
        operator.of_partials if of_partials else operator,
        None,
        "cu",
        stem="array/axis",
        DG_OF_PARTIALS=of_partials,
        DG_RUN=run,
        DG_COLUMNS=columns,
        DG_LOADS=_loads(operator, wide),
        DG_LOAD_ALIGNMENT=wide * item.itemsize if wide > 1 else item.alignment,
    )


def _loads(operator: Operator, wide: int) -> int:
    return _HEAVY_LOADS if operator.partial.itemsize > 8 else _WIDE_LOADS if wide > 1 else _LOADS


class _Shape(NamedTuple):
    """Of a launch. `rest` are the entry point's last arguments."""

    program: Program
    kept: list[Axis]
    span: int
    width: int
    threads: int
    rest: tuple[int, ...]


def _is_fastest(axis: Axis, kept: list[Axis]) -> bool:
    return kept[0].length == 1 or abs(axis.stride) < abs(kept[0].stride)


def _on_host(operator: Operator, axis: Axis, kept: list[Axis]) -> _Shape:
    fastest, width = _is_fastest(axis, kept), _tile(operator)
    along = axis.length >= _LONG_LINE and (fastest or kept[0].length < _FEW_LINES)
    span = min(_GROUP_TERMS if along else _ACROSS_TERMS, axis.length)
    if along and fastest:
        width = min(width, _GROUP_TERMS // span) if span <= width else 1
    return _Shape(host_program(operator), kept, span, width, span * width, (along,))


def _in_groups(
    device: Device, operator: Operator, x: Region, axis: Axis, kept: list[Axis], exact: bool
) -> _Shape:
    fastest, of_partials = _is_fastest(axis, kept), x.dtype == operator.partial
    dense, *others = (axis, *kept) if fastest else (kept[0], axis, *kept[1:])
    wide = (
        1
        if of_partials or operator.partial.itemsize > 8
        else min(_LOAD_BYTES // x.dtype.itemsize, _LOAD_ITEMS)
    )
    places = (dense.length, x.offset // x.dtype.itemsize, *(one.stride for one in others))
    if dense.stride != 1 or any(place % wide for place in places):
        wide = 1
    run, columns = (wide, 1) if fastest else (1, wide)
    kept = [Axis(kept[0].length // columns, *(stride * columns for stride in kept[0][1:])), *kept[1:]]

    lines, batch = math.prod(one.length for one in kept), run * _loads(operator, wide)
    batches = -(-axis.length // batch)
    least_width = 1 if fastest else min(_ROW_BYTES // (wide * x.dtype.itemsize), lines)
    along = min(_power_of_two(batches), max(THREADS // _power_of_two(least_width), 1))
    width, all_rounds = THREADS // along, -(-batches // along)
    strips = -(-lines // width)
    # Two rounds added one by one are still the tree.
    rounds = 2 if exact else _MOST_ROUNDS
    while rounds > 1 and strips * -(-all_rounds // rounds) < _GROUPS_PER_UNIT * device.units:
        rounds //= 2
    rounds = -(-all_rounds // -(-all_rounds // rounds))
    bits = (0, along.bit_length() - 1) if fastest else (width.bit_length() - 1, 0)
    own, gap = (run, along * run) if operator.commutes and not exact else (rounds * batch, run)
    rest = along, *bits, own, gap, rounds, strips
    kernel = group_program(operator, of_partials, run, columns)
    return _Shape(kernel, kept, along * rounds * batch, width, THREADS, rest)


def _launch(
    device: Device,
    operator: Operator,
    x: Region,
    axis: Axis,
    kept: list[Axis],
    out: Region | None,
    exact: bool,
) -> tuple[Step, Region, int]:
    """Returns its target too, which is `out` if one chunk was enough, and the number of chunks."""
    size, kept = math.prod(one.length for one in kept), merged(sorted(kept, key=lambda one: abs(one.stride)))
    if device.dialect == "c":
        shape = _on_host(operator, axis, kept)
    else:
        shape = _in_groups(device, operator, x, axis, kept, exact)
    lines, chunks = math.prod(one.length for one in shape.kept), -(-axis.length // shape.span)
    target = out if out and chunks == 1 else scratch(chunks * size, operator.partial)
    rows = [(n, (2**64 - 1) // n, a % 2**64, b) for n, a, b in shape.kept]
    axes = table(device, np.array(rows, np.uint64))
    flags = PARTIALS * (x.dtype == operator.partial) | RESULT * (target.dtype == operator.result)
    arguments = len(kept), lines, axis.length, axis.stride, shape.span, shape.width, flags, operator.divisor
    entry = shape.program.entry(device, "dg_axis", "RWRiqqqqiiq" + "i" * len(shape.rest))
    groups = chunks * -(-lines // shape.width)
    return Launch(entry, groups, shape.threads, x, target, axes, *arguments, *shape.rest), target, chunks


def axis_steps(
    device: Device,
    operator: Operator,
    x: Region,
    reduced: Sequence[Axis],
    kept: Sequence[Axis],
    out: Region,
    exact: bool,
) -> list[Step]:
    """Reduce elements or partials into `out`, which is dense, and has partials or results. No axis is empty.

    Both lists run from the last axis to the first. If `exact`, there is one reduced axis: a node of the tree.
    """
    if operator.commutes:
        # The longest goes first, since it leaves the fewest partials.
        reduced = merged(sorted(reduced, key=lambda one: abs(one.stride)))
        axis, *later = sorted(reduced, key=lambda one: -one.length)
    else:
        axis, *later = merged(reduced)
    left, size = list[Axis](), 1
    for one in (*kept, *later):
        left.append(Axis(one.length, one.stride, size))
        size *= one.length
    launch, target, chunks = _launch(device, operator, x, axis, left, None if later else out, exact)
    if target is out:
        return [launch]
    dense = [Axis(one.length, one.out_stride) for one in left]
    rest = [Axis(chunks, size), *dense[len(kept) :]]
    return [launch, *axis_steps(device, operator, target, rest, dense[: len(kept)], out, exact)]

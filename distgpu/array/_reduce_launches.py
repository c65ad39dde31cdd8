"""The launches of reduce.h that turn ranges of one rank's elements into partials."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from distgpu.backends import Device, DType, Shape
from distgpu.kernel import Operator, Program, element_form, element_type, skeleton
from distgpu.plan import Launch, Region, Step, Strided, scratch, table

_THREADS = 256
_CHUNKS = {
    "c": 1 << 16,  # worth waking a thread for
    "cl": 16 * _THREADS,  # a cache line of float32 for each work-item
    "cu": 32 * _THREADS,  # eight vector loads in flight for each thread
}
_PARTIALS, _RESULT = 1, 2


def program(operator: Operator, other: DType | None, dialect: str) -> Program:
    """`other` is the dtype of a dot product's second array."""
    second = operator.source if other is None else other
    return skeleton(
        "array/reduce",
        **operator.defines,
        DG_DOT=other is not None,
        DG_OTHER=element_type(second),
        DG_OTHER_FORM=element_form(second),
        DG_THREADS=_THREADS,
        DG_CHUNK=_CHUNKS[dialect],
    )


def _axes(shape: Shape, arrays: Sequence[Strided]) -> list[tuple[int, int, int, int]]:
    """The table `axes`, in which neighbours that lie as one axis in both arrays are one."""
    found: list[tuple[int, int, int]] = []
    dense = 1
    for axis in reversed(range(len(shape))):
        a, b = (dense if strides is None else strides[axis] // x.dtype.itemsize for x, strides in arrays)
        dense *= shape[axis]
        if found and (a, b) == (found[-1][0] * found[-1][1], found[-1][0] * found[-1][2]):
            found[-1] = (found[-1][0] * shape[axis], *found[-1][1:])
        elif shape[axis] > 1:
            found.append((shape[axis], a, b))
    return [] if found == [(dense, 1, 1)] else [(n, (2**64 - 1) // n, a, b) for n, a, b in found]


def reduce_steps(
    device: Device,
    operator: Operator,
    shape: Shape,
    arrays: Sequence[Strided],
    parts: Sequence[range],
    out: Region,
) -> list[Step]:
    """Reduce each of `parts` of one flattened array, or of the products of two.

    `out` gets a partial for each; or, if it has the result's dtype, the result of the only one.
    """
    if not parts:
        return []
    other = arrays[1][0].dtype if len(arrays) > 1 else None
    entry = program(operator, other, device.dialect).entry(device, "dg_reduce", "RRWRiRii")
    chunk = _CHUNKS[device.dialect]
    (a, _), (b, _) = both = arrays[0], arrays[-1]
    axes, flags = _axes(shape, both), 0
    steps: list[Step] = []
    while True:
        firsts = list(itertools.accumulate((-(-len(part) // chunk) for part in parts), initial=0))
        groups, last = firsts[-1], firsts[-1] == len(parts)
        target = out if last else scratch(groups, operator.partial)
        flags |= _RESULT if last and out.dtype == operator.result else 0
        rows = [(first, part.start, len(part)) for first, part in zip(firsts, parts, strict=False)]
        tables = table(device, np.array(rows, np.int64)), len(rows)
        strides = table(device, np.array(axes, np.int64)) if axes else 0, len(axes)
        threads = chunk if device.dialect == "c" else _THREADS
        steps.append(Launch(entry, groups, threads, a, b, target, *tables, *strides, flags))
        if last:
            return steps
        a = b = target
        parts, axes, flags = list(itertools.starmap(range, itertools.pairwise(firsts))), [], _PARTIALS

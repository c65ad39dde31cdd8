"""Finding the rank that owns each of many cells, where the indices lie."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from distgpu._errors import BadType, BadValue
from distgpu.array._layout import Layout
from distgpu.backends import Buffer, Device, DType, dense, ordered, to_numpy, view
from distgpu.kernel import Kernel, c_name
from distgpu.plan import Plan, Step, Zero, fixed, table

_INT64 = np.dtype(np.int64)


@functools.cache
def owner_kernel(dtype: DType) -> Kernel:
    """Appends one axis's grid coordinate to each rank, and counts the indices that have no owner."""
    return Kernel(
        "const Index[:] index, const int64* ends, int64 blocks, int64 before, int64 after, bool periodic,"
        "int64* rank, int64* strays",
        """
        const int64_t block = dg_owner(index(i), index(i) > 0, ends, blocks, before, after, periodic);
        if (block < 0) atomic_add(strays, (int64_t)1);
        rank[i] = rank[i] * blocks + block;
        """,
        name="owner",
        preamble='#include "array/owner.h"',
        defines={"Index": c_name(dtype)},
    )


def _columns(indices: Any, ndim: int) -> list[Buffer]:
    """The indices along each axis, as arrays of one shape with one axis or none."""
    if isinstance(indices, tuple) and len(indices) == ndim:
        columns = [view(column) for column in indices]
    else:
        rows = view(indices)
        if ndim == 1 and len(rows.shape) < 2:
            columns = [rows]
        elif rows.shape[-1:] == (ndim,):
            shape, (*strides, step) = rows.shape[:-1], rows.strides
            columns = [rows.restride(shape, tuple(strides), axis * step) for axis in range(ndim)]
        else:
            raise BadValue(f"owner: indices must have the shape (n, {ndim}), not {rows.shape}")
    for column in columns:
        if column.dtype.kind not in "iu" and column.size:
            raise BadType(f"owner: indices must be integers, not {column.dtype}")
        if (column.shape, column.device) != (columns[0].shape, columns[0].device) or len(column.shape) > 1:
            raise BadValue(
                f"owner: pass an array of shape (n, {ndim}), or {ndim} of shape (n,) on one device"
            )
    return columns


def owners(layout: Layout, indices: Any, home: Device) -> Any:
    columns = _columns(indices, len(layout.shape))
    device, library, count = columns[0].device, columns[0].library, columns[0].size
    with ordered(*columns) as stream:
        ranks, strays = library.empty(device, columns[0].shape, _INT64), device.empty((len(columns),), _INT64)
        if count:
            steps: list[Step] = [Zero(fixed(ranks)), Zero(fixed(strays))]
            for axis, column in enumerate(columns):
                if not column.plain:
                    column = dense(stream, column)
                index = fixed(column), [column.strides[0] // column.dtype.itemsize if column.shape else 0]
                ends = table(device, np.cumsum(layout.cuts[axis], dtype=_INT64))
                facts = layout.grid[axis], *layout.widths[axis], layout.periodic[axis]
                results = fixed(ranks), fixed(strays)[axis:]
                steps.append(owner_kernel(column.dtype)._step(device, count, index, ends, *facts, *results))
            Plan(device, [], steps).run(stream)
            for axis, number in enumerate(to_numpy(strays.owner)):
                if number:
                    length = layout.shape[axis]
                    raise BadValue(
                        f"owner: {number} of the indices are out of range for axis {axis}, of length {length}"
                    )
    return library.answer(ranks, home) if ranks.shape else int(to_numpy(ranks.owner))

"""Folding rows in rank order: by a kernel on a device, and on the host by NumPy, which needs no compiler."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from distgpu.backends import Device, DType, Stream, number_kind
from distgpu.comm._mpi import MPI
from distgpu.kernel import OPERATORS, Kernel, fold_defines, identity
from distgpu.plan import Bound, HostStep, Region, Step

Array = np.ndarray[Any, Any]

_TILE = 1 << 15
"""Elements at a time on the host, so that the running totals stay in the cache."""


@functools.cache
def fold_kernel(dtype: DType) -> Kernel:
    return Kernel(
        "int op, const ELEMENT* own, const ELEMENT* others, ELEMENT* out, "
        "int64_t length, int rows, int mine, bool prefixes",
        "fold_rows(i, op, own, others, out, length, rows, mine, prefixes);",
        name="fold",
        preamble='#include "comm/fold.h"',
        defines=fold_defines(dtype),
    )


def _exactly(op: str, a: Array, b: Array) -> Array:
    """As fold.h. NumPy's own loops fuse complex products, and choose between 0 and -0 by processor."""
    if op == "prod" and a.dtype.kind == "c":
        product = np.empty_like(a)
        product.real, product.imag = a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real
        return product
    if op in ("min", "max"):
        return np.where(np.isnan(a) | (~np.isnan(b) & (a <= b if op == "min" else a >= b)), a, b)
    return OPERATORS[op].ufunc(a, b)  # type: ignore[no-any-return]


class _HostFold(HostStep):
    def __init__(self, op: str, rows: list[Region], outs: list[Region], exact: bool) -> None:
        self.reads, self.writes, self._op = rows, outs, op
        dtype, kind = outs[0].dtype, number_kind(outs[0].dtype)
        self._exact = exact and kind in "fc"
        self._widens = kind == "f" and dtype.itemsize == 2
        self._logical = op in ("land", "lor", "lxor")

    def run(self, bound: Bound, stream: Stream) -> None:
        memory: Any = MPI.buffer.fromaddress
        rows, outs = (
            [np.frombuffer(memory(bound[r.slot] + r.offset, r.nbytes), r.dtype) for r in regions]
            for regions in (self.reads, self.writes)
        )
        if not rows:
            outs[0][:] = identity(self._op, outs[0].dtype)
            return
        with np.errstate(all="ignore"):
            if len(outs[0]) <= _TILE:
                self._fold(rows, outs)
                return
            for start in range(0, len(outs[0]), _TILE):
                tile = slice(start, start + _TILE)
                self._fold([row[tile] for row in rows], [out[tile] for out in outs])

    def _fold(self, rows: list[Array], outs: list[Array]) -> None:
        """The last totals go to `outs`: one of them, or one for each row."""
        if self._widens or self._logical:
            rows = [row.astype(np.float32 if self._widens else bool) for row in rows]
        total = rows[0]
        for place, row in enumerate(rows, len(outs) - len(rows)):
            if row is not rows[0]:
                total = (
                    _exactly(self._op, total, row) if self._exact else OPERATORS[self._op].ufunc(total, row)
                )
            if place >= 0:
                outs[place][:] = total
                if self._exact:
                    parts = outs[place].view(outs[place].real.dtype)
                    parts[np.isnan(parts)] = np.nan


def fold(
    device: Device,
    op: str,
    out: Region,
    others: Region,
    own: Region | None = None,
    mine: int = 0,
    *,
    exact: bool,
) -> list[Step]:
    """Reduce the rows in `others`, with `own` put in at place `mine`. No rows give the identity.

    `out` may be one of the rows. With `exact`, floats get the same bits on every backend.
    """
    if not out.size:
        return []
    rows = others.pieces(out.size)
    if own is not None:
        rows.insert(mine, own)
    if device.is_host:
        return [_HostFold(op, rows, [out], exact)]
    arguments = (own or 0, others if others.size else 0, out, out.size, len(rows), mine if own else len(rows))
    return [fold_kernel(out.dtype)._step(device, out.size, list(OPERATORS).index(op), *arguments, 0)]


def fold_prefixes(device: Device, op: str, rows: Region, count: int, *, exact: bool) -> list[Step]:
    """Replace each of `count` rows by the reduction of the rows up to it."""
    length = rows.size // count
    if not length:
        return []
    if device.is_host:
        return [_HostFold(op, rows.pieces(length), rows.pieces(length), exact)]
    arguments = (list(OPERATORS).index(op), 0, rows, rows, length, count, count, 1)
    return [fold_kernel(rows.dtype)._step(device, length, *arguments)]

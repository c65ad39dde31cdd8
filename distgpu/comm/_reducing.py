"""allreduce, reduce, scan, exscan and reduce_scatter.

Composed, they fold the ranks' values from the first rank to the last, however the work is cut. That order
is what `reproducible=True` promises. Without it, an allreduce on many ranks works in groups.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any

from distgpu.backends._device import Device
from distgpu.backends._foreign import PYTHON_SCALAR
from distgpu.backends._host import HOST
from distgpu.comm import _groups
from distgpu.comm._collective import Collective, Form
from distgpu.comm._direct import Direct, Operand
from distgpu.comm._fold import fold, fold_prefixes
from distgpu.comm._nccl import Nccl
from distgpu.comm._operators import in_mpi, operator_on
from distgpu.comm._options import Counts
from distgpu.comm._shares import even_counts
from distgpu.plan._region import Region, scratch
from distgpu.plan._steps import Step

SCRATCH_BYTES = 128 << 20
"""Longer arrays go in pieces. Each piece costs a round, and this much keeps that cost a few percent."""

SMALL_BYTES = 8 << 10
"""Up to here every rank gets every row, in O(log P) rounds. Beyond, each folds one slice of all rows."""

_DIRECT_PIECE = 1 << 30
_PYTHON_FOLDS = {"sum": ("bool", "int64", "uint64"), "prod": ("int64", "uint64")}


class Reduction(Collective):
    options: tuple[str, ...] = ("op", "reproducible")

    def configure(self, *options: Any) -> None:
        op, reproducible = options[:2]
        x = self.array()
        self.op = operator_on(op, x.dtype)
        # Integers come out the same in any order.
        self.exact = reproducible and x.dtype.kind not in "biu"
        self.facts.update(
            shape=x.shape, dtype=str(x.dtype), memory=x.device.backend, op=op, reproducible=reproducible
        )
        self.facts["route"] = self.route(x)

    def mpi_can(self, whole: Form, on_device: bool) -> bool:
        # Open MPI 5 reads device pointers on the host in non-blocking reductions.
        if self.exact or (on_device and not self.blocking and not whole.device.host_readable):
            return False
        return in_mpi(self.op, whole.dtype) is not None

    def in_place(self, copies_input: bool) -> bool:
        # MPI_IN_PLACE would have to be passed by all ranks or by none.
        return copies_input

    def by_mpi(self, name: str, x: Region, out: Region, *after_op: Any) -> list[Step]:
        pair = in_mpi(self.op, x.dtype)
        assert pair is not None
        length, details = _DIRECT_PIECE // x.dtype.itemsize, pair[:1]
        steps: list[Step] = []
        for start in range(0, x.size, length):
            source, target = (Operand(side[start : start + length], details) for side in (x, out))
            steps.append(Direct(self.peers, name, source, target if out.size else None, pair[1], *after_op))
        return steps

    def nccl_reduces(self, nccl: Nccl, name: str, x: Region, out: Region, *more: int) -> list[Step] | None:
        pair = None if self.exact else nccl.reduction(self.op, x.dtype)
        count = out.size if name == "reduceScatter" else x.size
        return None if pair is None else nccl.call(name, x, out, count, *pair, *more)

    def fold(
        self, out: Region, others: Region, own: Region | None = None, device: Device | None = None
    ) -> list[Step]:
        return fold(device or self.device, self.op, out, others, own, self.rank, exact=self.exact)

    def others(self) -> list[int]:
        return [rank for rank in range(self.size) if rank != self.rank]

    def fold_slices(self, slices: list[Region], out: Region, spare: Region) -> list[Step]:
        """Every rank sends `slices[r]` to rank r, which reduces them into `out`."""
        rows = spare[: out.size * (self.size - 1)]
        receives = list(zip(self.others(), rows.split([out.size] * (self.size - 1)), strict=True))
        sends = [(rank, slices[rank]) for rank in self.others()]
        return [*self.exchange(sends, receives), *self.fold(out, rows, slices[self.rank])]


class Elementwise(Reduction):
    """The result has the shape of the input."""

    def configure(self, *options: Any) -> None:
        x = self.array()
        # Python's integers never wrap and its bools count, so every rank gets every number. Another rank
        # may pass NumPy's integer or bool, which must therefore travel the same way.
        self.gathers = not x.shape and x.device.is_host and x.dtype.name in _PYTHON_FOLDS.get(options[0], ())
        self.in_python = self.gathers and x.library is PYTHON_SCALAR and self.out is None
        super().configure(*options)

    def mpi_can(self, whole: Form, on_device: bool) -> bool:
        return not self.gathers and super().mpi_can(whole, on_device)

    def settle(self, terms: Any) -> tuple[Form, Form | None]:
        x = self.array()
        if self.depth(self.rank) is None:
            return x, None
        return x, x._replace(shape=(self.size,), library=HOST.library) if self.in_python else x

    def answer(self, array: Any, terms: Any) -> Any:
        if not self.in_python:
            return array
        return (math.prod if self.op == "prod" else sum)(array.tolist()[: self.depth(self.rank)])

    @abstractmethod
    def depth(self, rank: int) -> int | None:
        """How many of the first ranks' values `rank` gets the reduction of; None if it gets nothing."""

    @abstractmethod
    def sliced(self, x: Region, out: Region, counts: Counts, spare: Region) -> list[Step]:
        """Rank r reduces the `counts[r]` elements of its slice, for everyone."""

    def composed(self, x: Region, out: Region, terms: Any) -> list[Step]:
        if self.in_python and out.size:
            return self.allgather(x, out)
        if self.gathers or (self.size > 2 and x.nbytes <= SMALL_BYTES):
            rows, depth = scratch(self.size * x.size, x.dtype), self.depth(self.rank)
            return [
                *self.allgather(x, rows),
                *self.fold(out, rows[: (depth or 0) * x.size]),
            ]
        length = max(min(x.size, SCRATCH_BYTES // x.dtype.itemsize), 1)
        spare = scratch(-(-length // self.size) * self.size if self.size > 1 else 0, x.dtype)
        steps: list[Step] = []
        for start in range(0, x.size, length):
            piece, target = x[start : start + length], out[start : start + length]
            if self.size > 2:
                steps += self.sliced(piece, target, even_counts(piece.size, self.size), spare)
            else:
                steps += self._paired(piece, target, spare)
        return steps

    def _paired(self, x: Region, out: Region, spare: Region) -> list[Step]:
        """Two ranks move no more by sending all of it, and need one round."""
        depth = self.depth(self.rank) or 0
        sends = [(rank, x) for rank in self.others() if self.rank < (self.depth(rank) or 0)]
        receives = [(rank, spare[: x.size]) for rank in self.others() if rank < depth]
        own = x if self.rank < depth else None
        return [*self.exchange(sends, receives), *self.fold(out, spare[: x.size * len(receives)], own)]


class Allreduce(Elementwise):
    name = "allreduce"

    def depth(self, rank: int) -> int | None:
        return self.size

    def direct(self, x: Region, out: Region, terms: Any) -> list[Step]:
        return self.by_mpi("Allreduce", x, out)

    def by_nccl(self, nccl: Nccl, x: Region, out: Region, terms: Any) -> list[Step] | None:
        return self.nccl_reduces(nccl, "allReduce", x, out)

    def composed(self, x: Region, out: Region, terms: Any) -> list[Step]:
        if self.exact or self.size <= _groups.GROUP or x.nbytes * self.size <= SMALL_BYTES * _groups.GROUP:
            return super().composed(x, out, terms)
        length = min(x.size, SCRATCH_BYTES // x.dtype.itemsize)
        spare = scratch(length + _groups.GROUP, x.dtype)
        pieces = zip(x.pieces(length), out.pieces(length), strict=True)
        return [step for piece in pieces for step in _groups.allreduce_in_groups(self, *piece, spare)]

    def sliced(self, x: Region, out: Region, counts: Counts, spare: Region) -> list[Step]:
        results, others = out.split(counts), self.others()
        return [
            *self.fold_slices(x.split(counts), results[self.rank], spare),
            *self.exchange([(r, results[self.rank]) for r in others], [(r, results[r]) for r in others]),
        ]


class Reduce(Elementwise):
    name = "reduce"
    options = ("op", "reproducible", "root")

    def configure(self, *options: Any) -> None:
        self.root = self.checked_root(options[2])
        super().configure(*options)

    def depth(self, rank: int) -> int | None:
        return self.size if rank == self.root else None

    def direct(self, x: Region, out: Region, terms: Any) -> list[Step]:
        return self.by_mpi("Reduce", x, out, self.root)

    def by_nccl(self, nccl: Nccl, x: Region, out: Region, terms: Any) -> list[Step] | None:
        return self.nccl_reduces(nccl, "reduce", x, out, self.root)

    def sliced(self, x: Region, out: Region, counts: Counts, spare: Region) -> list[Step]:
        if self.rank == self.root:
            results = out.split(counts)
            collect = self.exchange([], [(rank, results[rank]) for rank in self.others()])
            return [*self.fold_slices(x.split(counts), results[self.rank], spare), *collect]
        result = spare[spare.size - counts[self.rank] :]
        return [*self.fold_slices(x.split(counts), result, spare), *self.exchange([(self.root, result)], [])]


class Scan(Elementwise):
    name = "scan"
    lag = 0

    def depth(self, rank: int) -> int | None:
        return rank + 1 - self.lag

    def direct(self, x: Region, out: Region, terms: Any) -> list[Step]:
        steps = self.by_mpi(self.name.capitalize(), x, out)
        return [*steps, *self._identity(out, HOST if self.staged else self.device)]

    def _identity(self, out: Region, device: Device) -> list[Step]:
        return [] if self.depth(self.rank) else self.fold(out, out[:0], device=device)

    def sliced(self, x: Region, out: Region, counts: Counts, spare: Region) -> list[Step]:
        givers, length = self.size - self.lag, counts[self.rank]
        rows = spare[: givers * length]
        each = rows.split([length] * givers)
        gives, gets = self.rank < givers, self.rank >= self.lag
        return [
            *self.exchange(list(enumerate(x.split(counts))) if gives else [], list(enumerate(each))),
            *fold_prefixes(self.device, self.op, rows, givers, exact=self.exact),
            *self.exchange(
                list(enumerate(each, self.lag)), list(enumerate(out.split(counts))) if gets else []
            ),
            *self._identity(out, self.device),
        ]


class Exscan(Scan):
    name = "exscan"
    lag = 1


class ReduceScatter(Reduction):
    name = "reduce_scatter"
    options = ("op", "reproducible", "counts")

    def configure(self, *options: Any) -> None:
        self.facts["counts"] = self.counts = self.checked_counts(options[2], self.rows_of(self.array()))
        self.lengths = [count * self.array().row for count in self.counts]
        super().configure(*options)

    def settle(self, terms: Any) -> tuple[Form, Form | None]:
        return self.array(), self.array().with_rows(self.counts[self.rank])

    def mpi_can(self, whole: Form, on_device: bool) -> bool:
        # mpi4py frees the counts of Ireduce_scatter while MPI may still read them.
        fits = self.blocking and Collective.mpi_can(self, whole, on_device)
        return fits and super().mpi_can(whole, on_device)

    def in_place(self, copies_input: bool) -> bool:
        return False

    def direct(self, x: Region, out: Region, terms: Any) -> list[Step]:
        pair = in_mpi(self.op, x.dtype)
        assert pair is not None
        operands = Operand(x, pair[:1]), Operand(out, pair[:1])
        return [Direct(self.peers, "Reduce_scatter", *operands, self.lengths, pair[1])] if x.size else []

    def by_nccl(self, nccl: Nccl, x: Region, out: Region, terms: Any) -> list[Step] | None:
        return self.nccl_reduces(nccl, "reduceScatter", x, out) if len(set(self.lengths)) == 1 else None

    def composed(self, x: Region, out: Region, terms: Any) -> list[Step]:
        slices = x.split(self.lengths)
        if self.size > 2 and x.nbytes <= SMALL_BYTES:
            rows = scratch(self.size * x.size, x.dtype)
            total = rows[: x.size]
            mine = total.split(self.lengths)[self.rank]
            gathered = self.allgather(x, rows)
            return [
                *gathered,
                *self.fold(total, rows),
                *self.exchange([(self.rank, mine)], [(self.rank, out)]),
            ]
        length = max(SCRATCH_BYTES // x.dtype.itemsize // max(self.size - 1, 1), 1)
        spare = scratch(min(length, out.size) * (self.size - 1), x.dtype)
        steps: list[Step] = []
        for start in range(0, max(self.lengths), length):
            piece = slice(start, start + length)
            steps += self.fold_slices([one[piece] for one in slices], out[piece], spare)
        return steps

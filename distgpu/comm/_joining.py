"""gather and allgather. Their terms are the ranks' lengths."""

from __future__ import annotations

from typing import Any

from distgpu._errors import BadValue
from distgpu.comm._collective import Collective, Form
from distgpu.comm._direct import Direct, Operand, blocks, raw
from distgpu.comm._mpi import MPI
from distgpu.comm._nccl import Nccl
from distgpu.comm._objects import allgathering_integer
from distgpu.comm._options import Counts
from distgpu.plan._region import Region
from distgpu.plan._steps import Step, Task


class Allgather(Collective):
    name = "allgather"
    options: tuple[str, ...] = ("counts",)

    def configure(self, *options: Any) -> None:
        x = self.array()
        self.rows = x.shape[0] if x.shape else 1
        self.facts.update({"shape of a row": x.shape[1:], "dtype": str(x.dtype), "memory": x.device.backend})
        self.facts["route"] = self.peers.route(x.device)
        self.negotiates = options[0] is None
        self.terms = None if self.negotiates else self.checked_counts(options[0], None)
        if self.terms and self.terms[self.rank] != self.rows:
            raise BadValue(f"counts gives this rank {self.terms[self.rank]} rows, but x has {self.rows}")

    def negotiating(self) -> Task[Any]:
        return allgathering_integer(self.peers.control, self.rows)

    def settle(self, terms: Counts) -> tuple[Form, Form | None]:
        if self.terms not in (None, terms):
            raise BadValue(f"counts is {list(self.terms)}, but the ranks have {list(terms)} rows")
        whole = self.array().with_rows(sum(terms))
        return whole, whole

    def operands(self, x: Region, out: Region, terms: Counts) -> tuple[str, Operand, Operand]:
        """MPI has better algorithms for equal blocks."""
        if len(set(terms)) == 1:
            return self.name.capitalize(), raw(x), raw(out)
        row = self.array().row * x.dtype.itemsize
        return f"{self.name.capitalize()}v", raw(x), blocks(out, [count * row for count in terms])

    def parts(self, out: Region, terms: Counts) -> list[tuple[int, Region]]:
        return list(enumerate(out.split(count * self.array().row for count in terms)))

    def direct(self, x: Region, out: Region, terms: Counts) -> list[Step]:
        name, source, target = self.operands(x, out, terms)
        if name == "Allgatherv" and not self.blocking:
            # mpi4py frees the counts of Iallgatherv while MPI may still read them.
            name, source = "Alltoallv", Operand(x, ([x.nbytes] * self.size, [0] * self.size, MPI.BYTE))
        return [Direct(self.peers, name, source, target)] if out.size else []

    def by_nccl(self, nccl: Nccl, x: Region, out: Region, terms: Counts) -> list[Step] | None:
        return self.allgather(x, out) if self.name == "allgather" and len(set(terms)) == 1 else None

    def composed(self, x: Region, out: Region, terms: Counts) -> list[Step]:
        return self.exchange([(rank, x) for rank in range(self.size)], self.parts(out, terms))


class Gather(Allgather):
    name = "gather"
    options = ("counts", "root")

    def configure(self, *options: Any) -> None:
        self.root = self.checked_root(options[1])
        super().configure(*options)

    def settle(self, terms: Counts) -> tuple[Form, Form | None]:
        whole, _ = super().settle(terms)
        return whole, whole if self.rank == self.root else None

    def direct(self, x: Region, out: Region, terms: Counts) -> list[Step]:
        name, source, target = self.operands(x, out, terms)
        step = Direct(self.peers, name, source, target if self.rank == self.root else None, self.root)
        return [step] if sum(terms) * self.array().row else []

    def composed(self, x: Region, out: Region, terms: Counts) -> list[Step]:
        return self.exchange([(self.root, x)], self.parts(out, terms) if self.rank == self.root else [])

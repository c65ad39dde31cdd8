"""alltoall. Its terms are the rows that this rank receives from each, so they differ from rank to rank."""

from __future__ import annotations

from array import array
from typing import Any

import numpy as np

from distgpu._errors import BadValue, MismatchError
from distgpu.comm._agreement import digest
from distgpu.comm._collective import Collective, Form
from distgpu.comm._direct import THROUGH_HOST_BYTES, Direct, blocks, through_host
from distgpu.comm._exchange import STAGED_CHUNK, Message, on_host
from distgpu.comm._mpi import LARGEST_COUNT
from distgpu.comm._options import Counts
from distgpu.comm._progress import completed
from distgpu.plan._region import Region
from distgpu.plan._steps import Step, Task


class Alltoall(Collective):
    name = "alltoall"
    options = ("counts", "recv_counts", "return_counts")
    one_route = False

    def configure(self, *options: Any) -> None:
        counts, recv_counts, self.return_counts = options
        x = self.array()
        self.facts.update({"shape of a row": x.shape[1:], "dtype": str(x.dtype), "memory": x.device.backend})
        self.facts["route"] = self.peers.route(x.device)
        self.counts = self.checked_counts(counts, self.rows_of(x))
        self.longest = max(self.counts)
        self.negotiates = recv_counts is None
        self.terms = None if self.negotiates else self.checked_counts(recv_counts, None, "recv_counts")

    def negotiating(self) -> Task[Any]:
        received = array("q", self.counts)
        yield from completed(self.peers.control.Ialltoall(array("q", self.counts), received))
        return tuple(received)

    def stake(self, terms: Counts, route: str) -> int:
        """Each message counts once for its sender and once, negated, for its receiver."""
        sent = sum(digest(self.rank, rank, count) for rank, count in enumerate(self.counts) if count)
        return sent - sum(digest(rank, self.rank, count) for rank, count in enumerate(terms) if count)

    def settle(self, terms: Counts) -> tuple[Form, Form | None]:
        if self.terms not in (None, terms):
            raise MismatchError(f"recv_counts is {list(self.terms)}, but the ranks send {list(terms)} rows")
        self.longest = max(*self.counts, *terms)
        return self.array(), self.array().with_rows(sum(terms))

    def mpi_route(self, whole: Form) -> str:
        """No rank knows how much the others send, so none can tell whether MPI's counts would overflow.

        But messages of up to a chunk are the same staged or composed, so there each rank may choose.
        """
        routes, nbytes = self.peers.routes, whole.dtype.itemsize
        route = routes.choose(self.name, whole.device, whole.size * nbytes)
        if routes.forced or routes.staged(whole.device):
            return route
        return (
            "staged"
            if route == "staged" and self.longest * whole.row * nbytes <= STAGED_CHUNK
            else "composed"
        )

    def fits_host(self, whole: Form) -> bool:
        return False

    def direct(self, x: Region, out: Region, terms: Counts) -> list[Step]:
        if max(x.nbytes, out.nbytes) > LARGEST_COUNT:
            raise BadValue("MPI's Alltoallv takes less than 2 GiB: leave DISTGPU_ROUTE unset")
        row = self.array().row * x.dtype.itemsize
        source, target = blocks(x, [n * row for n in self.counts]), blocks(out, [n * row for n in terms])
        return [Direct(self.peers, "Alltoallv", source, target)]

    def composed(self, x: Region, out: Region, terms: Counts) -> list[Step]:
        def messages(side: Region, counts: Counts) -> list[Message]:
            return list(enumerate(side.split(n * self.array().row for n in counts)))

        if self.staged and self.size > 1 and max(x.nbytes, out.nbytes) <= THROUGH_HOST_BYTES:
            return through_host(
                x, out, lambda x, out: on_host(self.peers, messages(x, self.counts), messages(out, terms))
            )
        return self.exchange(messages(x, self.counts), messages(out, terms))

    def answer(self, array: Any, terms: Counts) -> Any:
        return (array, np.array(terms, np.int64)) if self.return_counts else array

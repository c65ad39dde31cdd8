"""What a collective has to say of itself, so that one driver can check, run and start any of them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from distgpu._errors import BadType, BadValue
from distgpu.backends._buffer import Library
from distgpu.backends._device import Device
from distgpu.backends._dtypes import DType, Shape
from distgpu.comm._agreement import fingerprint, stake
from distgpu.comm._direct import THROUGH_HOST_BYTES, through_host
from distgpu.comm._exchange import Message, exchange
from distgpu.comm._mpi import LARGEST_COUNT
from distgpu.comm._nccl import Nccl
from distgpu.comm._options import Counts
from distgpu.comm._peers import Peers
from distgpu.comm._shares import even_counts
from distgpu.plan._plan import Plan
from distgpu.plan._region import Region, argument
from distgpu.plan._steps import Step, Task


class Form(NamedTuple):
    """All of an array but its address."""

    shape: Shape
    dtype: DType
    device: Device
    library: Library

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def row(self) -> int:
        """Elements in one row."""
        return math.prod(self.shape[1:])

    def with_rows(self, rows: int) -> Form:
        return self._replace(shape=(rows, *self.shape[1:]))


class Prepared(NamedTuple):
    """A collective on settled terms. Its plan takes the addresses of the input and the result."""

    terms: Any
    plan: Plan
    route: str
    reads: bool
    result: Form | None
    in_place: bool
    """Whether the result may be the input's own memory."""

    alignment: int
    stake: int
    fingerprint: list[Any]


class Collective(ABC):
    """One collective with its options, for this rank's forms of input and `out`. Made once, and cached.

    Its terms are what no rank can know from its own arguments, such as the others' lengths.
    """

    name: str
    options: tuple[str, ...]
    """The names of what `configure` takes."""

    terms: Any = ()
    """None if this rank has to learn them."""

    negotiates = False
    """Whether the ranks compare terms even with the check off."""

    one_route = True
    """Whether all ranks must take the same route."""

    def __init__(self, peers: Peers, home: Device, x: Form | None, out: Form | None, blocking: bool) -> None:
        self.peers, self.home, self.x, self.out, self.blocking = peers, home, x, out, blocking
        self.rank, self.size = peers.rank, peers.size
        self.call = self.name if blocking else f"i{self.name}"
        self.facts: dict[str, Any] = {}
        self.prepared: Prepared | None = None
        """On the last terms, which are this rank's guess at the next."""

    @abstractmethod
    def configure(self, *options: Any) -> None:
        """Check the options, and note in `facts` what must be equal on all ranks."""

    def negotiating(self) -> Task[Any]:
        """Learn the terms from the other ranks."""
        yield from ()
        return self.terms

    @abstractmethod
    def settle(self, terms: Any) -> tuple[Form, Form | None]:
        """Check the arguments against the terms. Returns the forms of all the data and of our result."""

    def stake(self, terms: Any, route: str) -> int:
        return stake(self.peers, terms, route)

    def mpi_can(self, whole: Form, on_device: bool) -> bool:
        """Whether MPI's own call gives the right answer."""
        return whole.size * whole.dtype.itemsize <= LARGEST_COUNT

    @abstractmethod
    def direct(self, x: Region, out: Region, terms: Any) -> list[Step]:
        """By MPI's call of this name. A region that this rank does not have is empty."""

    @abstractmethod
    def composed(self, x: Region, out: Region, terms: Any) -> list[Step]:
        """By `exchange` and kernels."""

    def by_nccl(self, nccl: Nccl, x: Region, out: Region, terms: Any) -> list[Step] | None:
        """By NCCL's call of this name, if it has one that fits. If not, its messages compose the call."""
        return None

    def in_place(self, copies_input: bool) -> bool:
        return False

    def reads(self) -> bool:
        return True

    def answer(self, array: Any, terms: Any) -> Any:
        return array

    def exchange(self, sends: Sequence[Message], receives: Sequence[Message]) -> list[Step]:
        if self.nccl:
            return self.nccl.exchange(self.rank, sends, receives)
        return exchange(self.peers, sends, receives, 0, self.staged)

    def allgather(self, x: Region, out: Region) -> list[Step]:
        if self.nccl:
            return self.nccl.call("allGather", x, out, x.nbytes, self.nccl.byte)
        return self.peers.allgather_by_mpi(self.device, x, out)

    def route(self, whole: Form) -> str:
        # NCCL's first call to a rank waits for it, which an i-form must not.
        nccl = self.peers.nccl if self.blocking and self.peers.routes.forced in (None, "nccl") else None
        if nccl and whole.device is nccl.device:
            return "nccl"
        return self.mpi_route(whole)

    def mpi_route(self, whole: Form) -> str:
        route = self.peers.routes.choose(self.name, whole.device, whole.size * whole.dtype.itemsize)
        return (
            "composed" if route == "direct" and not self.mpi_can(whole, not whole.device.is_host) else route
        )

    def prepare(self, terms: Any) -> Prepared:
        if self.prepared is None or self.prepared.terms != terms:
            whole, result = self.settle(terms)
            route = self.route(whole)
            self.device, self.staged = whole.device, route == "staged"
            self.nccl = self.peers.nccl if route == "nccl" else None
            x = argument(self.x.size if self.x and self.reads() else 0, whole.dtype)
            out = argument(result.size if result else 0, whole.dtype)
            steps, direct = self._steps(whole, route, x, out, terms)
            stake = self.stake(terms, route)
            self.prepared = Prepared(
                terms,
                Plan(whole.device, [x, out], steps),
                route,
                self.reads(),
                result,
                self.in_place(not direct),
                whole.dtype.alignment,
                stake,
                fingerprint(self.peers, self.call, self.facts, stake),
            )
        return self.prepared

    def _steps(self, whole: Form, route: str, x: Region, out: Region, terms: Any) -> tuple[list[Step], bool]:
        """The steps, and whether they give MPI's own call the caller's memory."""
        if self.nccl and (steps := self.by_nccl(self.nccl, x, out, terms)) is not None:
            return steps, False
        if self.size > 1 and route == "direct":
            return self.direct(x, out, terms), True
        if self.size > 1 and self.staged and self.fits_host(whole):
            return through_host(x, out, lambda x, out: self.direct(x, out, terms)), False
        return self.composed(x, out, terms), False

    def fits_host(self, whole: Form) -> bool:
        return whole.size * whole.dtype.itemsize <= THROUGH_HOST_BYTES and self.mpi_can(whole, False)

    def array(self) -> Form:
        if self.x is None:
            raise BadType("x is None, and must be an array or a number")
        return self.x

    def rows_of(self, x: Form) -> int:
        if not x.shape:
            raise BadValue("x is cut along axis 0, so it cannot be a scalar")
        return x.shape[0]

    def checked_root(self, root: int) -> int:
        if not 0 <= root < self.size:
            raise BadValue(f"root is {root}, but the ranks are 0 to {self.size - 1}")
        self.facts["root"] = root
        return root

    def checked_counts(self, counts: Counts | None, rows: int | None, name: str = "counts") -> Counts:
        """`counts` if they suit `rows` rows; without them, the cut of `numpy.array_split`."""
        if counts is None:
            return even_counts(rows or 0, self.size)
        if len(counts) != self.size or min(counts) < 0:
            raise BadValue(f"{name} must be {self.size} lengths, one for each rank, and is {list(counts)}")
        if rows is not None and sum(counts) != rows:
            raise BadValue(f"{name} add up to {sum(counts)}, but x has {rows} rows")
        return counts

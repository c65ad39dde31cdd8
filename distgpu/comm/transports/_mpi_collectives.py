"""The step that hands memory to one of MPI's own collectives."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from distgpu.backends import Action, Stream
from distgpu.comm._mpi import MPI
from distgpu.comm.control._progress import beside_progress, completed, pending
from distgpu.plan import Bound, Claim, HostStep, Region, Shortcut, Slot, Task

if TYPE_CHECKING:
    from distgpu.comm._peers import Peers


class Operand(NamedTuple):
    """A buffer argument: its memory, and what follows that in mpi4py's list (counts, a datatype)."""

    region: Region
    details: tuple[Any, ...]


def raw(region: Region) -> Operand:
    return Operand(region, (MPI.BYTE,))


def blocks(region: Region, sizes: Sequence[int]) -> Operand:
    """Consecutive blocks of these many bytes, one for each rank."""
    return Operand(region, (list(sizes), list(accumulate(sizes, initial=0))[:-1], MPI.BYTE))


class Direct(HostStep):
    """`name` is mpi4py's method, such as "Allreduce". It writes the argument at place `written`."""

    def __init__(self, peers: Peers, name: str, *arguments: Any, written: int = 1) -> None:
        self._peers, self._arguments = peers, list(arguments)
        self._blocking, self._starting = getattr(peers.mpi, name), getattr(peers.mpi, f"I{name.lower()}")
        operands = [(at, x) for at, x in enumerate(arguments) if isinstance(x, Operand)]
        self.reads = [x.region for _, x in operands]
        self.writes = [x.region for at, x in operands if at == written]
        self._operands = [(at, r.slot, r.offset, r.nbytes, details) for at, (r, details) in operands]
        self._memory = MPI.buffer.fromaddress

    def _bound(self, bound: Bound) -> list[Any]:
        arguments = self._arguments.copy()
        for at, slot, offset, nbytes, details in self._operands:
            arguments[at] = (self._memory(bound[slot] + offset, nbytes), *details)
        return arguments

    def run(self, bound: Bound, stream: Stream) -> None:
        # After an agreement all ranks are here, so blocking is safe.
        if not pending or self._peers.check:
            self._blocking(*self._bound(bound))
            return

        def call() -> None:
            with stream:
                self._blocking(*self._bound(bound))

        beside_progress(call)

    def persistent(self, bound: Bound) -> tuple[Action, Action | None]:
        """MPI's non-blocking call might add in another order, so the ranks meet and make the blocking one."""
        if not self._peers.check:
            return super().persistent(bound)
        claim, arguments = Claim("Graph.launch"), self._bound(bound)

        def run(_: Stream) -> None:
            self._peers.agree(claim)
            self._blocking(*arguments)

        return run, None

    def shortcut(self, arguments: list[Slot]) -> Shortcut | None:
        if not self._peers.check or [operand[0] for operand in self._operands] != [0, 1]:
            return None
        (_, x, x_offset, x_bytes, x_details), (_, out, out_offset, out_bytes, out_details) = self._operands
        if [x, out] != arguments or x_offset or out_offset:
            return None
        call, memory, rest = self._blocking, self._memory, self._arguments[2:]
        addresses, last = list[int](), tuple[Any, ...]()

        def run(values: list[Any], _: Stream) -> None:
            nonlocal addresses, last
            if values != addresses:
                source, target = memory(values[0], x_bytes), memory(values[1], out_bytes)
                addresses, last = [*map(int, values)], ((source, *x_details), (target, *out_details), *rest)
            call(*last)

        return run

    def start(self, bound: Bound, stream: Stream) -> Task[None]:
        return completed(self._starting(*self._bound(bound)))

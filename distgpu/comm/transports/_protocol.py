"""`Transport`: one way in which bytes travel. `Job`: what is asked of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from distgpu.backends import BYTE, Device, DType
from distgpu.plan import Copy, Mode, Region, Step

Message = tuple[int, Region]
"""The other rank, and the memory on this one."""

Piece = tuple[int, Any, int]
"""The other rank, an address on this one, and the bytes."""


class Job(NamedTuple):
    """A collective by its name; or "exchange", or "mailbox" for exchanges between lasting buffers.

    It is the same on every rank, but for the sizes of an alltoall and a mailbox.
    """

    name: str
    device: Device
    mode: Mode
    nbytes: int = 0
    dtype: DType = BYTE
    op: str = ""
    """Of a reduction."""

    exact: bool = False
    """Whether it must be folded in rank order, and so by our own kernels."""

    gathers: bool = False
    """Whether every rank must get all the ranks' values, to fold them as it likes."""

    root: int = 0
    counts: tuple[int, ...] = ()
    """Each rank's elements, where the data is cut or joined. In an alltoall, those that go to it."""

    received: tuple[int, ...] = ()
    complete: Callable[[Region, Device], list[Step]] = lambda *_: []
    """Adds what a library's call leaves undefined in the result, wherever that lies."""

    @property
    def collective(self) -> bool:
        return self.name not in ("exchange", "mailbox")


class Transport(Protocol):
    """Between the ranks of one communicator."""

    route: str
    """Its public name."""

    on_stream: bool
    """Whether its steps are queued on the device, so that the host does not wait."""

    stages: bool
    """Whether what it sends passes through the host."""

    in_place: bool
    """Whether a reduction's result may be its input."""

    def cost(self, job: Job) -> int | None:
        """The cheapest is chosen. None if it cannot serve these peers, this memory or this operation."""

    def exchange(
        self, job: Job, sends: Sequence[Message], receives: Sequence[Message], tag: int, own: list[Copy]
    ) -> list[Step]:
        """Messages to and from other ranks, none of them empty, and in any order with them the `own` copies.

        Two ranks' messages match in list order, and all of them in one call on each side.
        """

    def collective(self, job: Job, x: Region, out: Region) -> list[Step] | None:
        """A call of its own for the whole job, if it has one. A region that this rank lacks is empty."""


PREFERRED = 1
"""The cost of the route that the crossovers name. Only a transport that is always the best costs less."""


def choose(transports: Sequence[Transport], job: Job) -> Transport:
    """Of equals, the one that was added last, which is the more particular."""
    costs = [(cost, -at) for at, one in enumerate(transports) if (cost := one.cost(job)) is not None]
    return transports[-min(costs)[1]]

"""The nccl route: whether the ranks can take it, and its steps, which are queued on the stream."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from distgpu._errors import BadValue, Error
from distgpu.backends._device import Device, Stream
from distgpu.backends._dtypes import DType
from distgpu.comm._awareness import switch
from distgpu.comm._exchange import Message, own_copies
from distgpu.comm._mpi import MPI
from distgpu.plan._region import Bound, Region
from distgpu.plan._steps import Step

if TYPE_CHECKING:
    from distgpu.comm._peers import Peers

_MOST_GROUPS = 8
"""A group holds hundreds of MiB of device memory and lasts as long as the process. Further ones use MPI."""

_groups: dict[tuple[Device, Any], list[tuple[Any, Peers]]] = {}
"""For each set of processes: their groups, each with its latest user."""

ACROSS_NODES = (
    "between nodes it may use TCP where MPI has a faster network: "
    "set DISTGPU_NCCL=1, or let `distgpu doctor --tune` compare them"
)

# Whether a NaN wins a minimum or maximum of floats is NCCL's own choice, so those are composed.
_OPERATORS = {
    **dict.fromkeys(("float32", "float64"), ("sum", "prod")),
    **dict.fromkeys(("int32", "int64", "uint32", "uint64"), ("sum", "prod", "min", "max")),
}


class Nccl(NamedTuple):
    group: Any
    device: Device

    def reduction(self, op: str, dtype: DType) -> tuple[int, int] | None:
        """NCCL's datatype and operator, if they give NumPy's answer."""
        if op not in _OPERATORS.get(dtype.name, ()):
            return None
        return self.group.constant(dtype.name), self.group.constant(op)

    @property
    def byte(self) -> int:
        return int(self.group.constant("uint8"))

    def call(self, name: str, x: Region, out: Region, *numbers: int) -> list[Step]:
        """One of NCCL's collectives. The first number is its count."""
        return [OnStream(self.group, [x], [out], [(name, x, out, *numbers)])] if numbers[0] else []

    def exchange(self, rank: int, sends: Sequence[Message], receives: Sequence[Message]) -> list[Step]:
        copies = own_copies(rank, sends, receives)
        sends, receives = ([m for m in side if m[0] != rank and m[1].size] for side in (sends, receives))
        calls = [
            (name, region, region.nbytes, self.byte, peer)
            for name, messages in (("send", sends), ("recv", receives))
            for peer, region in messages
        ]
        reads, writes = ([region for _, region in side] for side in (sends, receives))
        return [OnStream(self.group, reads, writes, calls), *copies] if calls else list(copies)


class OnStream(Step):
    """NCCL calls that progress together. Each is its name and its arguments, with regions for addresses."""

    communicates = True

    def __init__(self, group: Any, reads: list[Region], writes: list[Region], calls: Sequence[Any]) -> None:
        self.reads, self.writes, self._group, self._calls = reads, writes, group, calls

    def run(self, bound: Bound, stream: Stream) -> None:
        with self._group.together():
            for name, *arguments in self._calls:
                values = (bound[x.slot] + x.offset if isinstance(x, Region) else x for x in arguments)
                self._group.call(stream, name, *values)


def _obstacle(peers: Peers, device: Device, node: MPI.Comm) -> str:
    """Why this rank should not use NCCL."""
    forced, wanted = peers.routes.forced, switch("DISTGPU_NCCL")
    # NCCL takes ranks with different host ids for different machines, which lets one GPU test this route.
    identities = node.allgather((device.identity, os.environ.get("NCCL_HOSTID") if forced else None))
    if forced not in (None, "nccl"):
        return f"DISTGPU_ROUTE is {forced}"
    if wanted is False:
        return "DISTGPU_NCCL=0"
    if peers.size == 1 and not forced:
        return "there is one rank"
    if len(set(identities)) < len(identities) and not device.is_host:
        return "ranks share a device"
    if device.nccl() is None:
        return f"there is no NCCL for the {device.backend} backend"
    trusted = forced or wanted or peers.routes.nccl_across_nodes
    return "" if trusted or node.size == peers.size else ACROSS_NODES


def start(peers: Peers, device: Device, node: MPI.Comm) -> None:
    """Give `peers` its NCCL, or the reason why it has none. Collective, and blocking."""
    peers.no_nccl = peers.mpi.allreduce(_obstacle(peers, device, node), MPI.MAX) or connect(peers, device)
    if peers.no_nccl and peers.routes.forced == "nccl":
        raise BadValue(f"DISTGPU_ROUTE=nccl, but {peers.no_nccl}")


def connect(peers: Peers, device: Device) -> str:
    """Give `peers` a group that no other communicator uses, or return why not."""
    mpi, library = peers.mpi, device.nccl()
    groups = _groups.setdefault((device, peers.watch.processes or peers.watch.context), [])
    idle = {number for number, (_, user) in enumerate(groups) if user.leaving}
    if idle := mpi.allreduce(idle, operator.and_):
        group = groups[min(idle)][0]
        groups[min(idle)] = group, peers
        peers.nccl = Nccl(group, device)
        return ""
    if (
        peers.routes.forced != "nccl"
        and mpi.allreduce(sum(map(len, _groups.values())), MPI.MAX) >= _MOST_GROUPS
    ):
        return f"{_MOST_GROUPS} communicators already have one"
    group, failure = None, ""
    try:
        identifier = library.new_id() if peers.rank == 0 else None
    except Error as error:
        identifier = error
    try:
        if isinstance(identifier := mpi.bcast(identifier), Error):
            raise identifier
        with device.stream() as stream:
            group = library.Group(peers.size, identifier, peers.rank)
            group.probe(stream)
    except Error as error:
        failure = str(error)
    if failure := mpi.allreduce(failure, MPI.MAX):
        if group is not None:
            group.abort()
        return str(failure)
    groups.append((group, peers))
    peers.nccl = Nccl(group, device)
    return ""

"""`Peers`: what an operation's plan needs of the other ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from distgpu._errors import Error
from distgpu.backends._device import Device, Stream
from distgpu.comm._direct import THROUGH_HOST_BYTES, Direct, raw, through_host
from distgpu.comm._exchange import Message, exchange
from distgpu.comm._mpi import LARGEST_COUNT, MPI
from distgpu.comm._nccl import Nccl
from distgpu.comm._progress import Channel
from distgpu.comm._routes import Routes
from distgpu.comm._watch import TAG
from distgpu.plan._recording import recording
from distgpu.plan._region import Region
from distgpu.plan._steps import Step

_TAGS = range(TAG + 1, 32768)
"""MPI promises no more."""


class Tag(int):
    """No other plan gets this number while anything refers to it."""

    live: set[int]

    def __del__(self) -> None:
        self.live.discard(self)


class Peers(Channel):
    def __init__(self, mpi: MPI.Intracomm, timeout: float | None) -> None:
        super().__init__(mpi, timeout)
        self.check = True
        self.control = mpi
        """For agreements. With the check off it is another duplicate, so that they never meet data."""
        self.tally = bytearray(16)
        self.tally_message: list[Any] = [self.tally, MPI.UINT64_T]
        self.posted: tuple[object, MPI.Request] = None, MPI.REQUEST_NULL
        """The last fingerprint, which MPI reads and mpi4py does not keep alive, and its sum's request."""
        self.routes = Routes()
        self.nccl: Nccl | None = None
        self.no_nccl = ""
        """Why there is none."""
        self.owned = [mpi]
        """The MPI communicators to free at the end."""
        self.public: MPI.Comm | None = None
        """The user's, which must outlast the messages that a deadlock leaves on it."""
        self.leaving = False
        self._tags_given = 0
        self._live_tags: set[int] = set()
        self._side_streams: dict[Device, Stream] = {}

    def stop_checking(self) -> None:
        """Collective, and blocking."""
        self.check, self.control = False, self.mpi.Dup()
        self.owned.append(self.control)

    def new_tag(self) -> Tag:
        """For a lasting plan's messages. Collective and blocking, so call it right after an agreement."""
        first = place = self._tags_given
        # The second time round, the ranks look for one that none of them still uses.
        while place >= len(_TAGS):
            ahead = range(place, first + len(_TAGS))
            free = next((at for at in ahead if _TAGS[at % len(_TAGS)] not in self._live_tags), ahead.stop)
            if (furthest := self.control.allreduce(free, MPI.MAX)) == ahead.stop:
                raise Error(
                    f"all {len(_TAGS)} message tags are in use: close the halo plans that are done with"
                )
            if furthest == place:
                break
            place = furthest
        self._tags_given, tag = place + 1, Tag(_TAGS[place % len(_TAGS)])
        tag.live = self._live_tags
        tag.live.add(int(tag))
        return tag

    def side_stream(self, device: Device) -> Stream:
        """Where requests do their device work, so that it does not queue behind the caller's."""
        if device not in self._side_streams:
            self._side_streams[device] = device.new_stream()
        return self._side_streams[device]

    def route(self, device: Device) -> str:
        """How `exchange` moves this device's memory."""
        return "staged" if self.routes.staged(device) else "direct"

    def on_stream(self, device: Device) -> Nccl | None:
        """NCCL, if `exchange` and `allgather` use it: in a graph, or where it is forced.

        Elsewhere they stay with MPI, whose waits are polled, and so notice a neighbour that has gone.
        """
        usable = self.nccl is not None and device is self.nccl.device
        return self.nccl if usable and (self.routes.forced == "nccl" or recording()) else None

    def exchange(
        self, device: Device, sends: Sequence[Message], receives: Sequence[Message], tag: int = 0
    ) -> list[Step]:
        """One message for each (rank, region) that is not empty. Two ranks' messages match in list order."""
        if nccl := self.on_stream(device):
            return nccl.exchange(self.rank, sends, receives)
        return exchange(self, sends, receives, tag, self.routes.staged(device))

    def allgather(self, device: Device, x: Region, out: Region) -> list[Step]:
        """Join regions of one size in rank order. Small ones take O(log P) rounds."""
        if nccl := self.on_stream(device):
            return nccl.call("allGather", x, out, x.nbytes, nccl.byte)
        return self.allgather_by_mpi(device, x, out)

    def allgather_by_mpi(self, device: Device, x: Region, out: Region) -> list[Step]:
        route = self.routes.choose("allgather", device, out.nbytes)
        staged = route == "staged"

        def direct(x: Region, out: Region) -> list[Step]:
            return [Direct(self, "Allgather", raw(x), raw(out))]

        if self.size > (1 if staged else 2) and 0 < out.nbytes <= (
            THROUGH_HOST_BYTES if staged else LARGEST_COUNT
        ):
            return through_host(x, out, direct) if staged else direct(x, out)
        sends, receives = [(r, x) for r in range(self.size)], list(enumerate(out.split([x.size] * self.size)))
        return exchange(self, sends, receives, 0, self.routes.staged(device))

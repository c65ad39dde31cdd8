"""The lasting buffers that a halo plan's messages leave from and arrive in."""

from __future__ import annotations

import weakref

from distgpu.backends import BYTE, Action, Buffer, LastUse, Stream
from distgpu.comm import Link
from distgpu.halo._traffic import Traffic
from distgpu.plan import Bound, Region, Step, fixed


class _OnStream(Step):
    def __init__(self, action: Action) -> None:
        self._action = action

    def run(self, bound: Bound, stream: Stream) -> None:
        self._action(stream)


class Mailbox:
    """`originals` holds packed cells of this rank's, and `ghosts` those of its neighbours.

    Where messages go through the host, both are pinned memory, which the kernels write and read
    directly. So no route needs a copy beyond packing and unpacking.
    """

    def __init__(self, link: Link, traffic: Traffic) -> None:
        sizes = traffic.outgoing.nbytes, traffic.incoming.nbytes
        self._device, self.link = link.device, link.for_mailbox(max(sizes))
        self.originals, self.ghosts = map(self._allocate, sizes)
        self.last_use = LastUse(link.device.stream())
        # A queued kernel may still be reading the buffers when the plan is dropped.
        weakref.finalize(self, self.last_use.finish).atexit = False

    def _allocate(self, nbytes: int) -> Region:
        device, place = self._device, self.link.device
        owner, address = device.allocate(nbytes) if place is device or not nbytes else device.pinned(nbytes)
        return fixed(Buffer(owner, address, (nbytes,), None, BYTE, place, place.library))

    def guarded(self, steps: list[Step]) -> list[Step]:
        """The steps, after the last use of the buffers on whatever stream."""
        if self._device.is_host:
            return steps
        return [_OnStream(self.last_use.follow), *steps, _OnStream(self.last_use.mark)]

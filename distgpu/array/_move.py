"""Moving boxes of one global array between ranks, where they may overlap or leave cells out.

That serves gathers, broadcasts and files. From one layout to another, `move_steps` needs less memory.
"""

from __future__ import annotations

from collections.abc import Iterable

from distgpu.array._layout import Box, within
from distgpu.backends import Buffer, assign, copy_to, dense, ordered
from distgpu.comm import Communicator, peers_of
from distgpu.plan import Plan, fixed

Parts = Iterable[tuple[int, Box]]
"""Ranks, each with the cells that go to it or come from it."""


class Move:
    """Send parts of `source`, which holds the cells `held`, and fill `target`, which holds `wanted`.

    Making one allocates all that it needs and sends nothing, so that the ranks can agree before `run`.
    Both arrays lie on one device. Parts that are contiguous travel from and to where they lie.
    """

    def __init__(
        self,
        comm: Communicator,
        source: Buffer,
        held: Box,
        sends: Parts,
        target: Buffer,
        wanted: Box,
        receives: Parts,
    ) -> None:
        device = target.device
        self._arrays = target, source
        self._copies: list[tuple[Buffer, Buffer]] = []
        packed: dict[Box, Buffer] = {}
        outgoing, incoming = [], []
        with ordered(target, source) as stream:
            for rank, box in sends:
                if rank != comm.rank:
                    if box not in packed:
                        packed[box] = dense(stream, source[within(box, held)])
                    outgoing.append((rank, fixed(packed[box]).view()))
            for rank, box in receives:
                place = landing = target[within(box, wanted)]
                if rank == comm.rank:
                    self._copies.append((place, source[within(box, held)]))
                    continue
                if not place.contiguous:
                    landing = device.empty(place.shape, place.dtype)
                    self._copies.append((place, landing))
                incoming.append((rank, fixed(landing).view()))
            self._plan = Plan(device, [], peers_of(comm).link(device).exchange(outgoing, incoming))
            self._bound = self._plan.bind()

    def run(self) -> None:
        with ordered(*self._arrays) as stream:
            self._plan.execute(self._bound, stream)
            for place, values in self._copies:
                assign(stream, place, values)


def store(target: Buffer, source: Buffer) -> None:
    """`target[...] = source` on this rank, where the source lies on the same device or on the host."""
    if source.device is not target.device:
        if target.contiguous and source.contiguous and source.plain:
            with ordered(target) as stream:
                assign(stream, target, source)
                stream.synchronize()
            return
        source = copy_to(target.device, source)
    with ordered(target, source) as stream:
        assign(stream, target, source)

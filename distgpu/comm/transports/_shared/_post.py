"""`Post`: a box in each rank's block that its neighbours' own kernels write to. See post.h."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from typing import Any

from distgpu.comm._mpi import MPI
from distgpu.comm.control._board import COUNTERS
from distgpu.comm.control._objects import allgathering
from distgpu.comm.transports._shared._block import AWAITED_POST, POST_BYTES
from distgpu.comm.transports._shared._node import Node
from distgpu.comm.transports._shared._waiting import SIGNATURE as _WAITING
from distgpu.comm.transports._shared._waiting import waiting_step
from distgpu.plan import Entry, Launch, Mode, Need, Queued, Region, Step

_HEAD_BYTES = 2048


class _Filling(Launch):
    """It never waits, but others wait for it, so it must not get behind a kernel that does."""

    communicates = True


class Post:
    """`boxes` has the first half of this rank's box and of each neighbour's, and `notes` what they told."""

    SIGNATURE = _WAITING + "qqIii"
    """Of DG_POST_PARAMETERS."""

    FILL, SIGNAL, WAIT = 1, 2, 4

    def __init__(self, node: Node, number: int, span: range, notes: dict[int, Any], tag: int) -> None:
        block, self._node, self.notes, self._tag = node.block, node, notes, tag
        start, self._half = block.posts_start + span.start, (len(span) - _HEAD_BYTES) // 2
        places = {rank: node.places[rank] for rank in (node.peers.rank, *notes)}
        self.boxes = {rank: block.region(at, start + _HEAD_BYTES, self._half) for rank, at in places.items()}
        self._head, self._place = block.region(block.rank, start, _HEAD_BYTES), start // 8
        self._places, self._counters = list(places.values()), node.board.counters(number)
        self.most_waiting = max(block.lanes - 1, 1)
        """Groups in a launch that waits. It leaves room for a reduction's, so that either can start early."""
        self._counters[block.rank] = 0
        with node.device.stream() as stream:
            stream.zero(block.addresses[block.rank] + start, _HEAD_BYTES)
            stream.synchronize()

    def announce(self) -> None:
        """Tell the neighbours' hosts that this rank's delivery is queued, or is next."""
        self._node.board.count(self._counters)

    def _late(self) -> list[int]:
        counters = self._counters
        mine = counters[self._places[0]]
        return [at for at in self._places if counters[at] < mine]

    def _meet(self) -> None:
        if self._late():
            members = self._node.members
            needs = lambda: [Need((members[at],), self._tag, False, 0) for at in self._late()]  # noqa: E731
            self._node.peers.wait_until(lambda: not self._late(), "exchange", lambda: needs)

    def _announce_and_meet(self) -> None:
        self.announce()
        self._meet()

    def steps(
        self,
        mode: Mode,
        phases: int,
        entry: Entry,
        shape: tuple[int, int],
        *arguments: Any,
        writes: Sequence[Region],
    ) -> list[Step]:
        """A launch of a kernel that takes DG_POST_PARAMETERS, and then `arguments`."""
        node, writes = self._node, [*writes, self._head]
        arguments = (
            self._place,
            self._half,
            sum(1 << at for at in self._places),
            phases,
            shape[0],
            *arguments,
        )
        eager = node.spins and mode != "record"
        if phases & self.WAIT:
            meet = (self._announce_and_meet if phases & self.SIGNAL else self._meet) if eager else None
            return [
                waiting_step(
                    node, mode, entry, shape, arguments, writes=writes, awaited=AWAITED_POST, meet=meet
                )
            ]
        kind = _Filling if phases and node.spins else Launch
        launch = kind(entry, *shape, *node.arguments(), 0, 0, *arguments, writes=writes)
        return [launch, Queued(lambda _: self.announce())] if eager and phases & self.SIGNAL else [launch]


class PostOffice:
    """Gives out the same places in all the node's blocks. `mpi` has the node's ranks."""

    def __init__(self, node: Node, mpi: MPI.Intracomm) -> None:
        self._node, self._mpi, self.device = node, mpi, node.device
        self._taken: dict[int, range] = {}

    def open(self, count: int, nbytes: int, neighbours: Collection[int], note: Any, tag: int) -> list[Post]:
        """`count` posts with boxes of `nbytes`, or none if there is no room or no neighbour on this node.

        Collective: make it right after an agreement, and have another before any post is used. A post must
        be kept until the work on it is done.
        """
        node = self._node
        told = node.peers.finish(allgathering(self._mpi, (dict(self._taken), nbytes, note)), "Halo")
        size = _HEAD_BYTES + 2 * (-(-max(one[1] for one in told) // 256) * 256)
        numbers = sorted(set(range(COUNTERS)).difference(*(one[0] for one in told)))[:count]
        start = 0
        for span in sorted({span for one in told for span in one[0].values()}, key=lambda span: span.start):
            start = max(start, span.stop) if span.start < start + count * size else start
        notes = {rank: told[node.places[rank]][2] for rank in neighbours if rank in node.places}
        if len(numbers) < count or start + count * size > POST_BYTES or not notes:
            return []
        posts = []
        for at, number in enumerate(numbers):
            span = self._taken[number] = range(start + at * size, start + (at + 1) * size)
            posts.append(Post(node, number, span, notes, tag))
            weakref.finalize(posts[-1], self._taken.pop, number).atexit = False
        return posts

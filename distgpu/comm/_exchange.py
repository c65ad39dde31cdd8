"""Steps that move a batch of point-to-point messages, as they lie or through pinned memory."""

from __future__ import annotations

import copy
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from distgpu._errors import MismatchError
from distgpu.backends._device import Action, Event, Stream
from distgpu.comm._mpi import MPI
from distgpu.comm._progress import Channel
from distgpu.plan._pinned import BLOCK_BYTES
from distgpu.plan._region import Bound, Region, pinned
from distgpu.plan._steps import Awaited, Copy, HostStep, Need, Step, Task, reached

Message = tuple[int, Region]
"""The other rank, and the memory on this one."""

STAGING = pinned(BLOCK_BYTES, "uint8")
"""All staged steps of a plan take turns with this one block."""

_DIRECT_CHUNK = 1 << 30
STAGED_CHUNK = 1 << 20
"""Small enough to stay in the cache between the device's copy and MPI's, and to fill the pipeline early."""

_NAME = "exchange"


def _chunks(messages: Sequence[Message], nbytes: int) -> list[Message]:
    return [(rank, piece) for rank, region in messages for piece in region.view().pieces(nbytes)]


def _free(requests: list[MPI.Prequest]) -> None:
    for request in requests:
        request.free()


def _arrived(request: MPI.Request, rank: int, nbytes: int, faults: list[str]) -> bool:
    """Whether a receive is done. A message of another size is noted, so that the others can finish first."""
    status, found = MPI.Status(), "more"
    try:
        if not request.Test(status):
            return False
        found = str(status.Get_count(MPI.BYTE))
    except MPI.Exception as error:
        if error.Get_error_class() != MPI.ERR_TRUNCATE:
            raise
    if found != str(nbytes):
        faults.append(
            f"{nbytes} bytes were due from rank {rank}, which sent {found}: the ranks pass unlike fields"
        )
    return True


class Exchange(HostStep):
    """Posts everything at once. `copies` are queued on the device while the messages travel.

    Where all the memory is fixed, the requests are persistent.
    """

    def __init__(
        self,
        channel: Channel,
        sends: Sequence[Message],
        receives: Sequence[Message],
        tag: int,
        copies: Sequence[Copy] = (),
    ) -> None:
        self.reads = [*(region for _, region in sends), *(one.reads[0] for one in copies)]
        self.writes = [*(region for _, region in receives), *(one.writes[0] for one in copies)]
        self.queues_work = bool(copies)
        self._channel, self._tag, self._copies = channel, tag, copies
        self._persists = all(region.slot.buffer is not None for _, region in (*sends, *receives))
        # No agreement precedes a lasting plan's run, and only fixed buffers vouch for the size of a message.
        self._measures = bool(tag) and not self._persists
        self._persistent: list[Any] = []
        self._posts = [
            (way, rank, region.slot, region.offset, region.nbytes)
            for way, messages in enumerate((receives, sends))
            for rank, region in messages
        ]
        # Startall may take its requests in any order, and two messages to one rank have to keep theirs.
        self._any_order = len({post[:2] for post in self._posts}) == len(self._posts)

    def _requests(self, bound: Bound) -> list[Any]:
        mpi, memory, tag = self._channel.mpi, MPI.buffer.fromaddress, self._tag
        post: Any = (mpi.Recv_init, mpi.Send_init) if self._persists else (mpi.Irecv, mpi.Isend)
        return [
            post[way](memory(bound[slot] + offset, nbytes), rank, tag)
            for way, rank, slot, offset, nbytes in self._posts
        ]

    def _post(self, bound: Bound, stream: Stream) -> list[MPI.Request]:
        if not self._persists:
            requests = self._requests(bound)
        else:
            if not self._persistent:
                self._persistent += self._requests(bound)
                weakref.finalize(self, _free, self._persistent)
            requests = self._persistent
            if self._any_order:
                MPI.Prequest.Startall(requests)
            else:
                for request in requests:
                    request.Start()
        for one in self._copies:
            one.run(bound, stream)
        return requests

    def _awaited(self, requests: list[MPI.Request]) -> Awaited:
        return lambda: [
            Need((rank,), self._tag, bool(way), nbytes)
            for (way, rank, _, _, nbytes), one in zip(self._posts, requests, strict=True)
            if not one.Get_status()
        ]

    def run(self, bound: Bound, stream: Stream) -> None:
        if self._measures:
            self._channel.finish(self.start(bound, stream), _NAME)
        else:
            self._wait(bound, self._post(bound, stream))

    def standing(self, bound: Bound) -> tuple[Action, Action | None]:
        twin = copy.copy(self)
        twin._persists, twin._persistent = True, []

        def begin(stream: Stream) -> None:
            twin._post(bound, stream)

        return begin, lambda _: twin._wait(bound, twin._persistent)

    def _wait(self, bound: Bound, requests: list[MPI.Request]) -> None:
        test = MPI.Request.Testall
        # The closure holds `bound`, so that a wait that is given up leaves MPI no freed memory.
        self._channel.wait_until(lambda _=bound: test(requests), _NAME, lambda: self._awaited(requests))  # type: ignore[misc]

    def start(self, bound: Bound, stream: Stream) -> Task[None]:
        requests = self._post(bound, stream)
        awaited = self._awaited(requests)
        faults: list[str] = []
        for (way, rank, _, _, nbytes), request in zip(self._posts, requests, strict=True):
            while self._measures and not way and not _arrived(request, rank, nbytes, faults):
                yield awaited
        while not MPI.Request.Testall(requests):
            yield awaited
        if faults:
            raise MismatchError(faults[0])


class Pipeline(HostStep):
    """Streams any amount through `STAGING`, half of it each way, with copies and messages overlapped.

    All ranks take their chunks in one global order, so the oldest chunk always has room at both its ends.
    """

    def __init__(
        self, channel: Channel, sends: Sequence[Message], receives: Sequence[Message], tag: int
    ) -> None:
        self.reads = [region for _, region in sends]
        self.writes = [STAGING, *(region for _, region in receives)]
        self._channel, self._sends, self._receives, self._tag = channel, sends, receives, tag

    def run(self, bound: Bound, stream: Stream) -> None:
        self._channel.finish(self.start(bound, stream), _NAME)

    def start(self, bound: Bound, stream: Stream) -> Task[None]:
        mpi, memory, tag = self._channel.mpi, MPI.buffer.fromaddress, self._tag
        places = [bound[STAGING.slot] + offset for offset in range(0, STAGING.nbytes, STAGED_CHUNK)]
        unsent, unposted = deque(self._sends), deque(self._receives)
        free_out, free_in = deque(places[::2]), deque(places[1::2])
        leaving: deque[tuple[Event, int, int, int]] = deque()
        sending: deque[tuple[MPI.Request, int, int]] = deque()
        receiving: deque[tuple[MPI.Request, int, int, Region]] = deque()
        arriving: deque[tuple[Event, int]] = deque()

        faults: list[str] = []

        def awaited() -> list[Need]:
            outgoing = {one[1] for one in leaving} | {one[1] for one in sending} | {one[0] for one in unsent}
            incoming = {*(one[1] for one in receiving), *(rank for rank, _ in unposted)}
            sides = [(False, incoming), (True, outgoing)]
            return [Need((rank,), tag, way, STAGED_CHUNK) for way, ranks in sides for rank in ranks]

        while unsent or unposted or leaving or sending or receiving:
            while arriving and arriving[0][0].done:
                free_in.append(arriving.popleft()[1])
            while unposted and free_in:
                (rank, region), place = unposted.popleft(), free_in.popleft()
                receiving.append((mpi.Irecv(memory(place, region.nbytes), rank, tag), rank, place, region))
            while unsent and free_out:
                (rank, region), place = unsent.popleft(), free_out.popleft()
                stream.copy(place, bound[region.slot] + region.offset, region.nbytes)
                leaving.append((stream.record(), rank, place, region.nbytes))
            while leaving and leaving[0][0].done:
                _, rank, place, nbytes = leaving.popleft()
                sending.append((mpi.Isend(memory(place, nbytes), rank, tag), rank, place))
            while sending and sending[0][0].Test():
                free_out.append(sending.popleft()[2])
            while receiving and _arrived(*receiving[0][:2], receiving[0][3].nbytes, faults):
                _, _, place, region = receiving.popleft()
                stream.copy(bound[region.slot] + region.offset, place, region.nbytes)
                arriving.append((stream.record(), place))
            yield awaited if sending or receiving else None
        if arriving:
            yield from reached(arriving[-1][0])
        if faults:
            raise MismatchError(faults[0])


def on_host(channel: Channel, sends: Sequence[Message], receives: Sequence[Message]) -> list[Step]:
    """Pinned memory that is already staged, as the messages that a staged `exchange` makes."""
    return [Exchange(channel, _chunks(sends, STAGED_CHUNK), _chunks(receives, STAGED_CHUNK), 0)]


def own_copies(me: int, sends: Sequence[Message], receives: Sequence[Message]) -> list[Copy]:
    """The messages of a rank to itself."""
    sources, targets = (
        [part for rank, part in side if rank == me and part.size] for side in (sends, receives)
    )
    return [Copy(target, source) for target, source in zip(targets, sources, strict=True)]


def exchange(
    channel: Channel, sends: Sequence[Message], receives: Sequence[Message], tag: int, staged: bool
) -> list[Step]:
    """Messages between two ranks match in list order. Those of a rank to itself become copies."""
    me, size = channel.rank, channel.size
    copies = own_copies(me, sends, receives)
    # In order of distance, so that not all ranks turn to the same one first.
    chunk = STAGED_CHUNK if staged else _DIRECT_CHUNK
    sends = _chunks(sorted((m for m in sends if m[0] != me), key=lambda m: (m[0] - me) % size), chunk)
    receives = _chunks(sorted((m for m in receives if m[0] != me), key=lambda m: (me - m[0]) % size), chunk)
    if not sends and not receives:
        return list(copies)
    if not staged:
        return [Exchange(channel, sends, receives, tag, copies)]
    messages = [*sends, *receives]
    sizes = [region.nbytes for _, region in messages]
    if sum(sizes) > 4 * STAGED_CHUNK:
        return [Pipeline(channel, sends, receives, tag), *copies]
    twins = [(rank, twin) for (rank, _), twin in zip(messages, STAGING.split(sizes), strict=True)]
    outgoing, incoming = twins[: len(sends)], twins[len(sends) :]
    return [
        *_copies(outgoing, sends),
        Exchange(channel, outgoing, incoming, tag),
        *_copies(receives, incoming),
        *copies,
    ]


def _copies(targets: Sequence[Message], sources: Sequence[Message]) -> list[Copy]:
    """Copies between two lists of byte regions, joined where both sides are adjacent."""
    pairs: list[tuple[Region, Region]] = []
    for (_, target), (_, source) in zip(targets, sources, strict=True):
        if pairs and all(
            last.slot is part.slot and last.offset + last.size == part.offset
            for last, part in zip(pairs[-1], (target, source), strict=True)
        ):
            target, source = (Region(r.slot, r.offset, r.size + source.size, r.dtype) for r in pairs.pop())
        pairs.append((target, source))
    return [Copy(target, source) for target, source in pairs]

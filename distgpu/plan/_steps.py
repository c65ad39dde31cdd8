"""The steps of a plan that are queued on the device, and the base of those that run on the host."""

from __future__ import annotations

import copy
import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from distgpu.backends import Action, DType, Event, Extent, Function, Packer, Stream
from distgpu.plan._region import Bound, Region, Slot

T = TypeVar("T")


class Need(NamedTuple):
    """A message that a task is waiting for, which any of `ranks` could end. They may be unknown."""

    ranks: Sequence[int]
    tag: int
    sending: bool
    nbytes: int
    public: bool = False
    """Whether it travels on the user's own MPI communicator."""


Awaited = Callable[[], list[Need]]

Task = Generator[Awaited | None, None, T]
"""Work that yields wherever it would have to wait."""


Shortcut = Callable[[list[Any], Stream], None]
"""`Step.run` on the values of its plan's arguments."""


def reached(event: Event) -> Task[None]:
    while not event.done:
        yield None


def on_stream(stream: Stream, task: Task[T]) -> Task[T]:
    """`task`, with `stream` as the current one while it runs and not while it waits."""
    while True:
        with stream:
            try:
                awaited = next(task)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
        yield awaited


class Step(ABC):
    """Queued on the stream, unless it is a `HostStep`."""

    reads: Sequence[Region] = ()
    writes: Sequence[Region] = ()

    communicates = False
    """Whether, though queued on the stream, it waits for other ranks. Such steps keep their order."""

    @abstractmethod
    def run(self, bound: Bound, stream: Stream) -> None: ...

    def shortcut(self, arguments: list[Slot]) -> Shortcut | None:
        return None

    def on_host(self) -> Step:
        """The same work, as a `HostStep` if it would wait for other ranks on the stream and need not."""
        return self

    def persistent(self, bound: Bound) -> tuple[Action, Action | None]:
        """`run`, made ready for many runs on this memory that no agreement precedes.

        If there is a second action, the first only begins the step. Repeating the second does nothing.
        """
        return functools.partial(self.run, bound), None


class HostStep(Step):
    """Runs on the host once the stream has caught up, and is finished when it returns."""

    queues_work = False
    """Whether it also leaves work on the stream."""

    @abstractmethod
    def run(self, bound: Bound, stream: Stream) -> None: ...

    def start(self, bound: Bound, stream: Stream) -> Task[None]:
        """The same as `run`, without ever waiting for another rank."""
        self.run(bound, stream)
        yield from ()


class Queued(Step):
    """A function of the stream that touches none of the plan's memory."""

    def __init__(self, action: Action) -> None:
        self._action = action

    def run(self, bound: Bound, stream: Stream) -> None:
        self._action(stream)

    def shortcut(self, arguments: list[Slot]) -> Shortcut:
        return lambda _, stream: self._action(stream)


class Copy(Step):
    """Either side may be pinned memory."""

    def __init__(self, target: Region, source: Region) -> None:
        self.writes, self.reads = (target,), (source,)
        self._target, self._source, self._nbytes = target, source, source.nbytes

    def run(self, bound: Bound, stream: Stream) -> None:
        target = bound[self._target.slot] + self._target.offset
        source = bound[self._source.slot] + self._source.offset
        if self._nbytes and target != source:
            stream.copy(target, source, self._nbytes)


class Zero(Step):
    def __init__(self, target: Region) -> None:
        self.writes = (target,)

    def run(self, bound: Bound, stream: Stream) -> None:
        (target,) = self.writes
        if target.size:
            stream.zero(bound[target.slot] + target.offset, target.nbytes)

    def shortcut(self, arguments: list[Slot]) -> Shortcut | None:
        (target,) = self.writes
        if not target.size or target.slot not in arguments:
            return None
        at, offset, nbytes = arguments.index(target.slot), target.offset, target.nbytes
        return lambda values, stream: stream.zero(values[at] + offset, nbytes)


@dataclass(frozen=True)
class Entry:
    """A loaded kernel and its signature: a `struct` code per scalar, R or W per array read or written."""

    name: str
    signature: str
    pack: Packer

    @functools.cached_property
    def function(self) -> Function:
        """Takes all of its arguments."""
        return self.pack([0] * len(self.signature), tuple(range(len(self.signature))))


def _extent(value: int | Extent) -> Extent:
    return (value, 1, 1) if isinstance(value, int) else value


class Launch(Step):
    """Each argument is a `Region`, a scalar `Slot` or a constant (0 for an array that is not used).

    `reads` and `writes` add the memory that the kernel reaches through a table of addresses.
    """

    loading: Callable[[Mapping[Slot, DType]], Entry] | None = None
    """Makes the entry that takes, for each of these scalars, the address of a number of that dtype."""

    def __init__(
        self,
        entry: Entry,
        groups: int | Extent,
        threads: int | Extent,
        *arguments: Any,
        reads: Sequence[Region] = (),
        writes: Sequence[Region] = (),
    ) -> None:
        self.entry, self.groups, self.threads = entry, _extent(groups), _extent(threads)
        arrays = [
            pair for pair in zip(entry.signature, arguments, strict=True) if isinstance(pair[1], Region)
        ]
        self.reads = [*reads, *(region for code, region in arrays if code != "W")]
        self.writes = [*writes, *(region for code, region in arrays if code == "W")]
        self._constants = [0 if isinstance(x, Region | Slot) else x for x in arguments]
        self._addresses: list[tuple[Slot, int]] = []
        places = []
        for at, x in enumerate(arguments):
            if isinstance(x, Region) and x.slot.buffer is not None:
                self._constants[at] = x.slot.buffer.address + x.offset
            elif isinstance(x, Region):
                places.append(at)
                self._addresses.append((x.slot, x.offset))
        self.scalars = [x for x in arguments if isinstance(x, Slot)]
        self._varying = (*places, *(at for at, x in enumerate(arguments) if isinstance(x, Slot)))
        self._function = self._pack()

    def _pack(self) -> Function | None:
        return self.entry.pack(self._constants, self._varying) if min(self.groups) > 0 else None

    def loading_from(self, dtypes: Mapping[Slot, DType]) -> Launch:
        """The same launch with `loading`'s entry. A captured graph freezes values, but not memory."""
        assert self.loading is not None
        twin = copy.copy(self)
        twin.entry = self.loading(dtypes)
        twin._function = twin._pack()
        return twin

    def run(self, bound: Bound, stream: Stream) -> None:
        if self._function is not None:
            values = [bound[slot] + offset for slot, offset in self._addresses]
            for slot in self.scalars:
                values.append(bound[slot])
            self._function(stream, self.groups, self.threads, values)

    def shortcut(self, arguments: list[Slot]) -> Shortcut | None:
        slots = [*(slot for slot, _ in self._addresses), *self.scalars]
        if not all(slot in arguments for slot in slots):
            return None
        function, groups, threads = self._function, self.groups, self.threads
        if function is None:
            return lambda values, stream: None
        places = list(map(arguments.index, slots))
        offsets = [(at, offset) for at, (_, offset) in enumerate(self._addresses) if offset]
        if len(slots) > 1 and not offsets:
            pick = operator.itemgetter(*places)
            return lambda values, stream: function(stream, groups, threads, pick(values))

        def launch(values: list[Any], stream: Stream) -> None:
            picked = [values[at] for at in places]
            for at, offset in offsets:
                picked[at] += offset
            function(stream, groups, threads, picked)

        return launch

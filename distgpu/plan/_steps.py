"""The steps of a plan that are queued on the device, and the base of those that run on the host."""

from __future__ import annotations

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from distgpu.backends._device import Action, Event, Extent, Function, Stream
from distgpu.backends._dtypes import DType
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

    def standing(self, bound: Bound) -> tuple[Action, Action | None]:
        """`run`, made ready for many runs on this memory that no agreement precedes.

        If there is a second action, the first only begins the step. Repeating the second does nothing.
        """
        return functools.partial(self.run, bound), None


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


@dataclass(frozen=True)
class Entry:
    """A loaded kernel and its signature: a `struct` code per scalar, R or W per array read or written."""

    name: str
    signature: str
    function: Function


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
        self._function = entry.function if min(self.groups) > 0 else None
        arrays = [
            pair for pair in zip(entry.signature, arguments, strict=True) if isinstance(pair[1], Region)
        ]
        self.reads = [*reads, *(region for code, region in arrays if code != "W")]
        self.writes = [*writes, *(region for code, region in arrays if code == "W")]
        self._constants = list(arguments)
        self._addresses = [(at, x.slot, x.offset) for at, x in enumerate(arguments) if isinstance(x, Region)]
        self._scalars = [(at, x) for at, x in enumerate(arguments) if isinstance(x, Slot)]

    def loading_from(self, dtypes: Mapping[Slot, DType]) -> Launch:
        """The same launch with `loading`'s entry. A captured graph freezes values, but not memory."""
        assert self.loading is not None
        twin = copy.copy(self)
        twin.entry = self.loading(dtypes)
        twin._function = self._function and twin.entry.function
        return twin

    def scalars(self) -> list[Slot]:
        return [slot for _, slot in self._scalars]

    def run(self, bound: Bound, stream: Stream) -> None:
        if self._function is None:
            return
        values = self._constants.copy()
        for at, slot, offset in self._addresses:
            values[at] = bound[slot] + offset
        for at, slot in self._scalars:
            values[at] = bound[slot]
        self._function(stream, self.groups, self.threads, values)

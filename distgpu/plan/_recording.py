"""Recording what a call would run. An operation needs no code for it: its plans and copies arrive here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from threading import get_ident
from typing import Any, NamedTuple, Self

from distgpu.backends._buffer import Buffer
from distgpu.backends._recordings import recordings, this_threads
from distgpu.plan._plan import Plan
from distgpu.plan._rearrange import Rearrange
from distgpu.plan._region import Bound, Region, fixed

__all__ = ["Call", "Conversion", "Recording", "Varying", "Work", "recording", "recordings"]

Conversion = Callable[[Any], Any]
"""Checks a number, and returns it as a kernel takes it."""


class Varying(ABC):
    """A scalar argument whose value may change between runs."""

    @abstractmethod
    def _through(self, convert: Conversion, key: Hashable) -> Any:
        """What a call binds in place of `convert(value)`. Conversions with equal keys are the same."""


class Work(NamedTuple):
    plan: Plan
    bound: Bound


class Call(NamedTuple):
    """A collective call, whose agreement is put off. `peers` is its communicator's."""

    peers: Any
    name: str
    facts: dict[str, Any]


class Recording:
    """Inside `with recording:` this thread's calls add their work here, and change no data."""

    def __init__(self) -> None:
        self.works: list[Work] = []
        self.calls: list[Call] = []
        self.arrays: defaultdict[int, list[Buffer]] = defaultdict(list)
        """By address, the memory that a plan may touch when it is given that address."""
        self.watched: dict[int, Buffer] = {}
        """The arrays that their library may move, each as it lay when it was first seen."""

    def __enter__(self) -> Self:
        recordings[get_ident()] = self
        return self

    def __exit__(self, *exception: object) -> None:
        del recordings[get_ident()]

    def see(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.arrays[buffer.address].append(buffer)
            if buffer.library.watches and id(buffer.owner) not in self.watched:
                self.watched[id(buffer.owner)] = buffer.library.view(buffer.owner)

    def execute(self, plan: Plan, bound: Bound) -> None:
        self.works.append(Work(plan, bound))

    def assign(self, target: Buffer, source: Buffer) -> None:
        self.see((target, source))
        step = Rearrange(target.shape, (fixed(target), target.strides), (fixed(source), source.strides))
        plan = Plan(target.device, [], [step])
        self.execute(plan, plan.bind())

    def memory(self, regions: Iterable[Region], bound: Bound) -> list[Buffer]:
        """The arrays that hold these regions of a work. Its scratch and pinned memory are left out."""
        found: list[Buffer] = []
        for slot in dict.fromkeys(region.slot for region in regions if region.size):
            if slot.buffer is not None:
                found.append(slot.buffer)
            elif slot.source == "argument":
                assert bound[slot] in self.arrays, "an operation ran a plan outside `ordered`"
                found += self.arrays[bound[slot]]
        return found


def recording() -> Recording | None:
    return this_threads() if recordings else None

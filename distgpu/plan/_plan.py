"""`Plan`: steps over regions, and the three things to do with them: bind, run and start."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from distgpu.backends import Device, Stream
from distgpu.plan._pinned import Lease
from distgpu.plan._region import Bound, Region, Slot
from distgpu.plan._steps import HostStep, Shortcut, Step, Task, reached

_ALIGNMENT = 256
_MEMORY = Slot("scratch")
_LEASE = Slot("pinned")


def _lay_out(slots: Iterable[Slot]) -> tuple[list[tuple[Slot, int]], int]:
    """Place the slots in one allocation: their offsets, and its size."""
    offsets, total = [], 0
    for slot in slots:
        offsets.append((slot, total))
        total += -(-max(slot.nbytes, 1) // _ALIGNMENT) * _ALIGNMENT
    return offsets, total


class Plan:
    """An operation on `device`. A run gives each of `arguments` an address, or a scalar its value.

    A plan holds no memory but its fixed regions, so it may be cached and run on several streams at once.
    The stream that it is given must be the current one.
    """

    def __init__(self, device: Device, arguments: Sequence[Region | Slot], steps: Iterable[Step]) -> None:
        self.device = device
        self.arguments = [x.slot if isinstance(x, Region) else x for x in arguments]
        self.steps = list(steps)
        self.reads = [region for step in self.steps for region in step.reads]
        self.writes = [region for step in self.steps for region in step.writes]
        slots = dict.fromkeys(region.slot for region in (*self.reads, *self.writes))
        self._fixed = {slot: slot.buffer.address for slot in slots if slot.buffer is not None}
        # An argument that this rank does not have, such as the `out` of a reduce away from its root.
        empty = slots.keys() - {region.slot for region in (*self.reads, *self.writes) if region.size}
        self._fixed |= {slot: 0 for slot in empty - {*self.arguments} if slot.source == "argument"}
        self._scratch, self.scratch_bytes = _lay_out(slot for slot in slots if slot.source == "scratch")
        self._pinned, self.pinned_bytes = _lay_out(slot for slot in slots if slot.source == "pinned")
        # MPI and the host know nothing of streams: they wait at the start, and after each device step.
        self._schedule, busy = [], not device.is_host
        for step in self.steps:
            on_host = isinstance(step, HostStep)
            self._schedule.append((busy and on_host, step))
            busy = not device.is_host and (not isinstance(step, HostStep) or step.queues_work)

    def shortcut(self) -> Shortcut | None:
        """`execute` on the list of its arguments' values, after `extend`, if all its steps have that."""
        if self._pinned or any(waits for waits, _ in self._schedule):
            return None
        slots = [*self.arguments, *(slot for slot, _ in self._scratch)]
        each = [one for step in self.steps if (one := step.shortcut(slots))]
        if len(each) < len(self.steps):
            return None

        def execute(values: list[Any], stream: Stream) -> None:
            for one in each:
                one(values, stream)

        return each[0] if len(each) == 1 else execute

    def extend(self, values: list[Any]) -> list[Any]:
        """`bind`, for the shortcut: adds the addresses of the scratch, and what keeps that alive."""
        if self._scratch:
            memory, start = self.device.allocate(self.scratch_bytes)
            for _, offset in self._scratch:
                values.append(start + offset)
            values.append(memory)
        return values

    def bind(self, *values: Any) -> Bound:
        """Allocate for one run. This is the only part that can run out of memory."""
        bound = dict(zip(self.arguments, values))  # noqa: B905 (the keyword would cost a small call 0.3 us)
        if self._fixed:
            bound.update(self._fixed)
        if self._scratch:
            bound[_MEMORY], start = self.device.allocate(self.scratch_bytes)
            for slot, offset in self._scratch:
                bound[slot] = start + offset
        return bound

    def _lease(self, bound: Bound, stream: Stream) -> None:
        """Only for as long as the steps run, so that waiting requests hold no pinned memory."""
        lease = bound[_LEASE] = Lease(self.device, self.pinned_bytes, stream)
        self.pin(bound, lease.address)

    def pin(self, bound: Bound, address: int) -> None:
        """Place the pinned regions in `pinned_bytes` of host memory."""
        for slot, offset in self._pinned:
            bound[slot] = address + offset

    def execute(self, bound: Bound, stream: Stream) -> None:
        """Take the steps. The last device steps are left queued on the stream."""
        if self._pinned:
            self._lease(bound, stream)
        for waits, step in self._schedule:
            if waits:
                stream.synchronize()
            step.run(bound, stream)
        # Not after an error: MPI may still be writing there.
        if self._pinned:
            bound.pop(_LEASE).release(stream)

    def run(self, stream: Stream, *values: Any) -> None:
        self.execute(self.bind(*values), stream)

    def start(self, bound: Bound, stream: Stream) -> Task[None]:
        """`execute`, as a task that waits neither for the device nor for another rank."""
        if self._pinned:
            self._lease(bound, stream)
        for waits, step in self._schedule:
            if waits:
                yield from reached(stream.record())
            if isinstance(step, HostStep):
                yield from step.start(bound, stream)
            else:
                step.run(bound, stream)
        if self._pinned:
            bound.pop(_LEASE).release(stream)

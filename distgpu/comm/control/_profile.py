"""Where each rank's time goes, and the table that compares the ranks."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from distgpu.backends import Device
from distgpu.comm._mpi import MPI
from distgpu.plan import Span, observers

_TIMES = ("host", "device", "waiting")

_NOTICEABLE = 0.05
"""Of the whole time. A smaller difference between the ranks names none of them."""


@dataclass
class Tally:
    """Of one operation on one rank."""

    calls: int = 0
    bytes: int = 0
    host: float = 0.0
    device: float = 0.0
    waiting: float = 0.0
    collective: bool = False

    @property
    def held_up(self) -> float:
        """A kernel that waits for another rank counts as device time."""
        return self.waiting + self.device if self.collective else 0.0


class Slice(NamedTuple):
    """In seconds from the start of the profile."""

    name: str
    on_device: bool
    start: float
    length: float
    waiting: float


@dataclass
class Account:
    """Of one rank."""

    seconds: float = 0.0
    tallies: dict[str, Tally] = field(default_factory=dict)
    traced: bool = True
    """Whether its slices are all there."""


class Recorder:
    """Takes every call of this process from now on, and keeps at most `room` slices."""

    def __init__(self, device: Device, room: int) -> None:
        self.slices: list[Slice] = []
        self._account, self._room, self._lock = Account(), room, threading.Lock()
        self._queued: deque[Span] = deque()
        device.synchronize()
        self._device, self._origin, self._began = device, device.stream().stamp(), time.perf_counter()
        observers.append(self._take)

    def _take(self, span: Span) -> None:
        with self._lock:
            tally = self._account.tallies.setdefault(span.name, Tally())
            tally.calls += span.calls
            tally.bytes += span.nbytes
            tally.host += span.ended - span.began
            tally.waiting += span.waiting
            tally.collective |= span.collective
            self._keep(
                Slice(span.name, False, span.began - self._began, span.ended - span.began, span.waiting)
            )
            self._queued += [span] * bool(span.last)
            while self._queued and self._queued[0].last.done:  # type: ignore[union-attr]
                self._time(self._queued.popleft())

    def _time(self, span: Span) -> None:
        assert span.first and span.last and span.stream
        seconds, device = span.last.since(span.first), span.stream.device
        # A GPU goes on with earlier work while the host waits.
        waited = 0.0 if device.captures else span.waiting - span.waited_before
        self._account.tallies[span.name].device += seconds - waited
        if device is self._device and not device.is_host:
            self._keep(Slice(span.name, True, span.first.since(self._origin), seconds, 0.0))

    def _keep(self, piece: Slice) -> None:
        if len(self.slices) < self._room:
            self.slices.append(piece)
        else:
            self._account.traced = False

    def stop(self) -> None:
        observers.remove(self._take)

    def account(self) -> Account:
        """After `stop`. It waits for the device."""
        with self._lock:
            while self._queued:
                self._time(self._queued.popleft())
        self._account.seconds = time.perf_counter() - self._began
        return self._account


def rows_of(accounts: Sequence[Account]) -> list[dict[str, Any]]:
    """The longest first."""
    rows = []
    for name in dict.fromkeys(name for account in accounts for name in account.tallies):
        each = [vars(account.tallies.get(name, Tally())) for account in accounts]
        row: dict[str, Any] = {key: max(one[key] for one in each) for key in ("calls", "bytes")}
        row |= {key: (min(one[key] for one in each), max(one[key] for one in each)) for key in _TIMES}
        rows.append({"name": name, **row})
    return sorted(rows, key=lambda row: -max(row["host"][1], row["device"][1]))


def _latest(held_up: list[float], whole: float) -> int | None:
    """The rank that waits least, if the others wait noticeably longer."""
    return held_up.index(min(held_up)) if max(held_up) - min(held_up) > _NOTICEABLE * whole else None


def table_of(accounts: Sequence[Account]) -> str:
    whole = max(account.seconds for account in accounts)
    lines = [["", "calls", "MB", *(f"{key} ms" for key in _TIMES), "waits for"]]
    for row in rows_of(accounts):
        times = (" to ".join(dict.fromkeys(f"{1e3 * x:,.1f}" for x in row[key])) for key in _TIMES)
        late = _latest([one.tallies.get(row["name"], Tally()).held_up for one in accounts], whole)
        counts = f"{row['calls']:,}", f"{row['bytes'] / 1e6:,.1f}"
        lines.append([row["name"], *counts, *times, "" if late is None else f"rank {late}"])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    texts = ["  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for name, *rest in lines]
    ranks = f"{len(accounts)} ranks, from the least to the most" if accounts[1:] else "1 rank"
    held_up = [sum(tally.held_up for tally in account.tallies.values()) for account in accounts]
    if (late := _latest(held_up, whole)) is not None:
        texts.append(
            f"The others wait for rank {late}, for up to {1e3 * (max(held_up) - held_up[late]):,.1f} ms."
        )
    return "\n".join([f"{1e3 * whole:,.1f} ms on {ranks}", *map(str.rstrip, texts)])


def print_at_exit(recorder: Recorder, mpi: MPI.Intracomm) -> None:
    """Collective, and blocking."""
    if accounts := mpi.gather(recorder.account()):
        print(f"distgpu: {table_of(accounts)}", file=sys.stderr, flush=True)
    mpi.Free()

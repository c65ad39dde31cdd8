"""`Span`: one of the user's calls, as a profiler sees it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Self

from distgpu.backends import Stamp, Stream

observers: list[Callable[[Span], None]] = []
"""Each is given every span that ends."""


class _Thread(threading.local):
    span: Span | None = None


_thread = _Thread()


class Span:
    """A call inside another is part of that one. `calls` is 0 for the wait for an earlier call."""

    def __init__(self, name: str, collective: bool, calls: int) -> None:
        self.name, self.collective, self.calls = name, collective, calls
        self.nbytes, self.waiting = 0, 0.0
        self.stream: Stream | None = None
        self.first: Stamp | None = None
        self.last: Stamp | None = None

    def __enter__(self) -> Self:
        _thread.span, self.began = self, time.perf_counter()
        return self

    def works_on(self, stream: Stream) -> None:
        """From now on."""
        if self.stream is None:
            self.stream, self.first, self.waited_before = stream, stream.stamp(), self.waiting

    def __exit__(self, kind: object, *exception: object) -> None:
        _thread.span = None
        if self.stream and self.first and kind is None:
            self.last = self.stream.stamp()
        self.ended = time.perf_counter()
        for observe in observers.copy():
            observe(self)


def new_span(name: str, collective: bool = True, calls: int = 1) -> Span | None:
    """None inside another."""
    return None if _thread.span else Span(name, collective, calls)


def open_span() -> Span | None:
    return _thread.span

"""A command's steps, which are timed, and told on standard error once the run has turned out long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from distgpu.cli._clock import Clock
from distgpu.comm import Communicator

_QUIET_SECONDS = 2.0
"""Before the first line of progress. A step's later lines come ever more rarely."""


class Steps(Clock):
    def __init__(self, comm: Communicator) -> None:
        super().__init__(comm)
        self._start = time.monotonic()

    @contextmanager
    def step(self, phase: str, doing: str) -> Iterator[None]:
        """A thread does the telling, since a step is one long call."""
        done = threading.Event()

        def tell() -> None:
            wait = max(_QUIET_SECONDS / 4, self._start + _QUIET_SECONDS - time.monotonic())
            while not done.wait(wait):
                print(f"{time.monotonic() - self._start:4.0f} s: {doing}", file=sys.stderr, flush=True)
                wait = max(2 * wait, _QUIET_SECONDS)

        teller = threading.Thread(target=tell, daemon=True)
        if self._comm.rank == 0:
            teller.start()
        try:
            with self.phase(phase):
                yield
        finally:
            done.set()
            if teller.is_alive():
                teller.join()

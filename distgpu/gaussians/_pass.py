"""`Pass`: a kernel of relocation or growth, launched without a plan."""

from __future__ import annotations

from typing import Any

from distgpu.backends import Device, Function, Stream
from distgpu.kernel import Kernel, loop_shape

TILE = 16
"""Rows to a scanned sum: their words fill one 64-byte line, which a draw reads after its search."""

STRIPES = 16
"""Counters for the draws that go to one rank, so that threads do not all wait for the same one."""


class Pass:
    """Its length comes from the data, so no plan could be kept; and making one takes longer than it runs."""

    def __init__(self, name: str, parameters: str, body: str) -> None:
        preamble = '#include "gaussians/donors.h"\n#include "gaussians/split.h"'
        self.kernel = Kernel(
            parameters, body, name=name, preamble=preamble, defines={"DG_TILE": TILE, "DG_STRIPES": STRIPES}
        )
        self._functions: dict[Device, Function] = {}

    def load(self, device: Device) -> Function:
        """Compile it, which is the only part that can fail."""
        if device not in self._functions:
            unused = [0] * len(self.kernel._parameters)
            self._functions[device] = self.kernel._step(device, 0, *unused).entry.function
        return self._functions[device]

    def __call__(self, stream: Stream, count: int, *values: Any) -> None:
        """Arrays are given by address. The stream must be the current one."""
        if count:
            _, groups, threads = loop_shape(stream.device, (count,))
            self.load(stream.device)(stream, groups, threads, (0, 1, 0, 1, 0, count, *values))

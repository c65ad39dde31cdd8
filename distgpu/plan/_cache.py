"""A bounded cache of plans."""

from __future__ import annotations

import random
import threading
from typing import Any

_storing = threading.RLock()
"""Kernels and scans of plain arrays may be called from several threads."""

_choices = random.Random(0)


class PlanCache(dict[Any, Any]):
    """Looking up is the plain dict's, so it costs nothing more.

    When it is full it forgets entries at random. Forgetting the oldest would miss every time in a loop over
    just one more than it holds.
    """

    def __init__(self, size: int = 4096) -> None:
        self._size = size

    def __setitem__(self, key: Any, value: Any) -> None:
        with _storing:
            if len(self) >= self._size and key not in self:
                for old in _choices.sample(list(self), self._size // 16 + 1):
                    self.pop(old, None)
            super().__setitem__(key, value)

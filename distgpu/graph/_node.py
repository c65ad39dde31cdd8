"""One call of a graph, and the `Node` that names it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from distgpu.backends._buffer import Buffer
from distgpu.backends._device import Action
from distgpu.plan._recording import Recording

Kind = Literal["call", "native", "host"]


class Node:
    """What `add`, `copy`, `native` and `host` return, to name in a later node's `after=`."""

    def __init__(self, operation: Operation) -> None:
        # Nothing of the operation itself, so that a node that is kept holds no array.
        self.name = operation.name
        self._number, self._text = operation.number, repr(operation)

    def __repr__(self) -> str:
        return self._text


class Operation:
    """A node's work, and the memory that it touches."""

    def __init__(self, name: str, kind: Kind = "call") -> None:
        self.name = name
        self.kind, self.number = kind, -1
        self.after: Sequence[int] = ()
        self.reads: list[Buffer] = []
        self.writes: list[Buffer] = []
        self.recording = Recording()
        self.action: Action | None = None
        """What a native or host node does."""
        self.collective: Callable[[], object] | None = None
        """A call that may have to learn its counts from the other ranks, and so is recorded by `build`."""
        self.check: Callable[[], None] | None = None
        """Raises if the node can no longer run."""

    def __repr__(self) -> str:
        return f"{'' if self.kind == 'call' else self.kind + ' '}node {self.number} ({self.name})"

    @property
    def fence(self) -> bool:
        """A function that says nothing of what it touches may touch anything."""
        return self.kind != "call" and not (self.reads or self.writes or self.after)

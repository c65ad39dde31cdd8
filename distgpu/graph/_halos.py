"""A graph's own twin of a `Halo`."""

from __future__ import annotations

from distgpu._errors import BadValue
from distgpu.array._dist_array import DistArray
from distgpu.backends._buffer import Buffer, ordered
from distgpu.halo._halo import Halo


class RecordedHalo(Halo):
    """It has buffers of its own, on the graph's route, so the original stays free to be used or closed.

    Make it and call it only while recording.
    """

    def __init__(self, original: Halo) -> None:
        if original._closed:
            raise BadValue("this Halo is closed")
        vars(self).update(vars(original))
        with ordered(*self._padded(())):
            self._make_plans()
        self.under_way: list[Buffer] | None = None

    def _ready(self, call: str, arrays: tuple[DistArray, ...]) -> list[Buffer]:  # type: ignore[override]
        if self.under_way is not None:
            raise BadValue(f"Halo.{call}: an exchange is under way in this graph: add its wait first")
        return super()._ready(call, arrays)

    def start(self, *arrays: DistArray) -> None:
        blocks = self._ready("start", arrays)
        self._run(blocks, self._send)
        self.under_way = blocks

    def wait(self) -> None:
        if self.under_way is None:
            raise BadValue("Halo.wait: no exchange is under way in this graph: add its start first")
        self._run(self.under_way, self._unpack)
        self.under_way = None

"""The stable merge of sorted runs, two at a time, with a 64-bit value for each key."""

from __future__ import annotations

from typing import NamedTuple

from distgpu.backends import Device, DType, Stream
from distgpu.kernel import Program, skeleton
from distgpu.rows._indices import INDEX
from distgpu.rows._local_sort import coding_of, key_define

_SIGNATURE = "RRqq" * 2 + "WWWQQ"
_THREADS = 256
_ITEMS = 7
"""For each thread. An odd number keeps neighbours in different banks of the shared memory."""

_TILE = _THREADS * _ITEMS


class Run(NamedTuple):
    """Sorted keys and their values, by address: `dg_sorted` in merge.h."""

    keys: int = 0
    values: int = 0
    length: int = 0
    base: int = 0


def merge_program(width: int) -> Program:
    return skeleton("rows/merge", DG_TILE=_TILE, DG_ITEMS=_ITEMS, **key_define(width))


class Merger:
    """For results of up to `longest` keys. Making one allocates and compiles."""

    def __init__(self, device: Device, dtype: DType, longest: int) -> None:
        program, self._coding = merge_program(dtype.itemsize), coding_of(dtype)
        self._cuts = device.empty((longest // _TILE + 2,), INDEX)
        self._merge = program.entry(device, "dg_merge", _SIGNATURE)
        self._cut = None if device.dialect == "c" else program.entry(device, "dg_cut_tiles", _SIGNATURE)

    def __call__(self, stream: Stream, first: Run, second: Run, result: Run) -> None:
        """The result's values are left out if their address is 0."""
        arguments = [*first, *second, result.keys, result.values, self._cuts.address, *self._coding]
        tiles = -(-result.length // _TILE)
        if self._cut is not None:
            self._cut.function(stream, (tiles // _THREADS + 1, 1, 1), (_THREADS, 1, 1), arguments)
        threads = _TILE if self._cut is None else _THREADS
        self._merge.function(stream, (tiles, 1, 1), (threads, 1, 1), arguments)

"""Launching strided.cl."""

from __future__ import annotations

import itertools
import math
import operator
from pathlib import Path

from distgpu.backends._buffer import Buffer
from distgpu.backends._device import Device, Stream
from distgpu.backends._dtypes import word_size

_WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
_AXES, _THREADS = 4, 256


class StridedCopy:
    def __init__(self, device: Device) -> None:
        source = Path(__file__).with_name("strided.cl").read_text(encoding="utf-8")
        find = device.load(device.toolchain.compile(source, "strided"))
        self._kernels = {
            size: find(f"copy_{name}", "WR" + "q" * 12)([0] * 14, tuple(range(14)))
            for size, name in _WORDS.items()
        }

    def __call__(self, stream: Stream, target: Buffer, source: Buffer) -> None:
        itemsize = target.dtype.itemsize
        word = word_size(itemsize, target.address, source.address, *target.steps, *source.steps)
        axes = [
            *zip(target.shape, target.strides, source.strides, strict=True),
            (itemsize // word, word, word),
        ]
        axes = [(1, 0, 0)] * _AXES + [axis for axis in axes if axis[0] > 1]
        lengths, into, out_of = zip(*axes, strict=True)
        count = math.prod(lengths[-_AXES:])
        layout = (count, *lengths[1 - _AXES :], *into[-_AXES:], *out_of[-_AXES:])
        for outer in itertools.product(*map(range, lengths[:-_AXES])):
            start = target.address + sum(map(operator.mul, outer, into))
            origin = source.address + sum(map(operator.mul, outer, out_of))
            self._kernels[word](
                stream, (-(-count // _THREADS), 1, 1), (_THREADS, 1, 1), (start, origin, *layout)
            )

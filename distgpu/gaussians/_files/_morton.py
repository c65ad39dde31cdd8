"""All ranks' rows sorted along a Z-order curve, so that neighbours in a file are neighbours in space.

`Gaussians.sort` makes the same keys on the device. These are NumPy's, since a save must not need a compiler.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import HOST, Buffer, on_host, view
from distgpu.comm import Communicator, allgather_objects, collectively
from distgpu.gaussians._files._pieces import pieces
from distgpu.gaussians._files._quantised import level_of
from distgpu.rows import RowSort

_AXIS_BITS = 21
# The bits of a byte, moved three places apart.
_SPREAD = np.array([sum((byte >> bit & 1) << 3 * bit for bit in range(8)) for byte in range(256)], np.uint64)


def in_morton_order(comm: Communicator, buffers: Mapping[str, Buffer]) -> dict[str, Buffer]:
    """A sorted copy on the host. Rows in one cell keep their order. Collective."""
    keys, names = view(_keys(comm, buffers["means"])), sorted(buffers)
    counts = allgather_objects(comm, keys.size)
    with collectively(comm, "save"):
        rows = RowSort(comm, counts, HOST.stream(), keys, [view(on_host(buffers[name])) for name in names])
    rows.run("save")
    return dict(zip(names, rows.fields, strict=True))


def _keys(comm: Communicator, buffer: Buffer) -> NDArray[np.uint64]:
    with collectively(comm, "save"):
        means = on_host(buffer).reshape(-1, 3)
        finite = np.isfinite(means)
        ends = [
            means.min(axis=0, where=finite, initial=np.inf),
            -means.max(axis=0, where=finite, initial=-np.inf),
        ]
        keys = np.zeros(len(means), np.uint64)
    low, negated_high = comm.allreduce(np.array(ends, np.float64), op="min")
    side = (-negated_high - low).max()
    for place in pieces(len(keys), 3 * keys.itemsize):
        with np.errstate(invalid="ignore", divide="ignore"):
            cells = level_of((means[place] - low) / side, _AXIS_BITS)
        for axis in range(3):
            for shift in range(0, _AXIS_BITS, 8):
                keys[place] |= _SPREAD[cells[:, axis] >> shift & 255] << 3 * shift + axis
    return keys

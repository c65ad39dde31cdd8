"""All ranks' rows sorted along a Z-order curve, so that neighbours in a file are neighbours in space."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import Buffer, on_host, view
from distgpu.comm import Communicator, collectively
from distgpu.gaussians._files._pieces import pieces
from distgpu.gaussians._files._quantised import level_of

_AXIS_BITS = 21
_SAMPLES_PER_RANK = 256
# The bits of a byte, moved three places apart.
_SPREAD = np.array([sum((byte >> bit & 1) << 3 * bit for bit in range(8)) for byte in range(256)], np.uint64)


def in_morton_order(comm: Communicator, buffers: Mapping[str, Buffer]) -> dict[str, Buffer]:
    """A sorted copy on the host, by a sample sort. Rows in one cell keep their order. Collective."""
    keys = _keys(comm, buffers["means"])
    with collectively(comm, "save"):
        outgoing = np.argsort(keys, kind="stable")
        keys = keys[outgoing]
    stride = int(comm.allreduce(len(keys))) // (_SAMPLES_PER_RANK * comm.size) + 1
    sample = np.sort(np.append(comm.allgather(keys[::stride]), np.uint64(0)))
    splitters = sample[len(sample) * np.arange(1, comm.size) // comm.size]
    counts = np.diff([0, *np.searchsorted(keys, splitters), len(keys)]).tolist()

    incoming = np.argsort(comm.alltoall(keys, counts=counts), kind="stable")
    result = {}
    for name in sorted(buffers):
        with collectively(comm, "save"):
            rows = on_host(buffers[name])[outgoing]
        rows = comm.alltoall(rows, counts=counts)
        with collectively(comm, "save"):
            result[name] = view(rows[incoming])
    return result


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

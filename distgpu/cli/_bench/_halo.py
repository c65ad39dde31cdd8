"""A periodic 3-D halo exchange with corners, beside the same written by hand with mpi4py."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from distgpu._errors import Error
from distgpu.array import DistArray, least_surface, zeros, zeros_like
from distgpu.backends import to_numpy
from distgpu.cli._bench._timing import Row, cupy_of, measure
from distgpu.comm import Communicator, device_of, peers_of
from distgpu.halo import Halo


class ByHand:
    """One axis after another over a Cartesian communicator, so that corners arrive by way of the faces."""

    def __init__(self, comm: Communicator, grid: tuple[int, ...]) -> None:
        self._xp: Any = comm.xp
        self._stream = device_of(comm).stream()
        self._staged = peers_of(comm).route(device_of(comm)) == "staged" and not device_of(comm).is_host
        self._grid, self.cart = grid, comm.mpi.Create_cart(grid, periods=[True] * len(grid))
        self._shifts = [[self.cart.Shift(axis, step) for step in (1, -1)] for axis in range(len(grid))]

    def _send(self, face: Any, source: int, target: int) -> Any:
        leaving = face.get() if self._staged else self._xp.ascontiguousarray(face)
        arriving = np.empty_like(leaving) if self._staged else self._xp.empty_like(leaving)
        self._stream.synchronize()
        self.cart.Sendrecv(leaving, target, recvbuf=arriving, source=source)
        return self._xp.asarray(arriving)

    def exchange(self, fields: list[Any], local_copies: bool) -> None:
        """With `local_copies`, an axis that is not split makes no MPI call."""
        for field in fields:
            for axis, shifts in enumerate(self._shifts):
                lead = (slice(None),) * axis
                for (source, target), real, ghost in zip(shifts, (-2, 1), (0, -1), strict=True):
                    face = field[*lead, real]
                    alone = local_copies and self._grid[axis] == 1
                    field[*lead, ghost] = face if alone else self._send(face, source, target)


def _check(comm: Communicator, halo: Halo, by_hand: ByHand, a: DistArray) -> None:
    """Both must fill the same cells with the same values, or the comparison means nothing."""
    a.local = comm.asarray(np.random.default_rng(comm.rank).random(a.local.shape, np.float32))
    theirs = a.padded.copy()
    halo.exchange()
    by_hand.exchange([theirs], local_copies=False)
    if not comm.allreduce(np.array_equal(to_numpy(a.padded), to_numpy(theirs)), op="and"):
        raise Error("the halo exchange and the one by hand disagree")


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    grid = least_surface((comm.size,) * 3, comm.size)
    # SYCL's thin arrays have no NumPy-like module to write the peer in.
    by_hand = ByHand(comm, grid) if device_of(comm).is_host or cupy_of(comm) else None
    for side, count in [(16, 1), (16, 3)] if quick else [(64, 1), (64, 3), (256, 1), (256, 3)]:
        first = zeros(comm, [side * n for n in grid], "float32", grid=grid, halo=1, periodic=True)
        fields = [first, *(zeros_like(first) for _ in range(count - 1))]
        case = f"{side}^3 float32 a rank, {count} field{'s' * (count > 1)}"
        with Halo(*fields) as halo:
            peers = {}
            if by_hand:
                _check(comm, halo, by_hand, first)
                blocks = [field.padded for field in fields]
                for name, local_copies in (("by hand", False), ("by hand, local copies", True)):
                    peers[name] = measure(comm, functools.partial(by_hand.exchange, blocks, local_copies))
            yield Row(
                f"exchange, {case}", measure(comm, halo.exchange), peers, {"grid": "x".join(map(str, grid))}
            )
            if count == 1:
                first.local = 0
                yield Row(f"accumulate, {case}", measure(comm, halo.accumulate), {})
    if by_hand:
        by_hand.cart.Free()

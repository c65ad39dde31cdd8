"""Writing all ranks' blocks into one .npy file, a piece at a time."""

from __future__ import annotations

import math
import os

from distgpu._errors import as_path
from distgpu.array import _runs
from distgpu.array._layout import Box, Layout, lengths, overlap, within
from distgpu.array._move import Move
from distgpu.array._npy_header import encode_header
from distgpu.array._stored_array import bytes_of
from distgpu.backends import HOST, Buffer, Shape, copy_to
from distgpu.comm import Communicator, collectively
from distgpu.files import SharedFile, shared_file, warn_of_name

# A write costs as much as copying a few KiB, so blocks that interleave finely, such as the columns of a
# tall array, are joined by messages first.
_SHORT_RUN_BYTES = 2048
_MANY_RUNS = 1 << 14


def write_npy(comm: Communicator, path: str | os.PathLike[str], layout: Layout, block: Buffer) -> None:
    """Collective."""
    with collectively(comm, "save", dtype=str(block.dtype), cuts=layout.cuts, memory=block.device.backend):
        path, header = as_path(path), encode_header(layout.shape, block.dtype)
        warn_of_name(path, "an array in .npy format", ".npy")
    with shared_file(comm, path, len(header) + math.prod(layout.shape) * block.dtype.itemsize) as file:
        write_blocks(comm, file, len(header), layout, block)
        if comm.rank == 0:
            file.write(0, header)


def write_blocks(comm: Communicator, file: SharedFile, start: int, layout: Layout, block: Buffer) -> None:
    """The global array in C order, from the byte `start` on. Collective."""
    most = _runs.PIECE_BYTES // max(block.dtype.itemsize, 1)
    if _interleaved(layout, block.dtype.itemsize):
        _write_joined(comm, file, start, layout, block, list(_runs.pieces(layout.whole, most)))
        return
    with collectively(comm, "save"):
        for piece in _runs.pieces(layout.box, most):
            write_box(file, start, layout.shape, piece, block[within(piece, layout.box)])


def _interleaved(layout: Layout, itemsize: int) -> bool:
    largest = tuple(map(max, layout.cuts))
    axis = _runs.last_cut_axis(largest, layout.shape)
    return math.prod(largest[axis:]) * itemsize < _SHORT_RUN_BYTES and math.prod(largest[:axis]) > _MANY_RUNS


def write_box(file: SharedFile, start: int, shape: Shape, box: Box, cells: Buffer) -> None:
    if not cells.nbytes:
        return
    memory = bytes_of(cells if cells.device.is_host and cells.contiguous else copy_to(HOST, cells))
    size, offsets = _runs.runs(box, shape, cells.dtype.itemsize)
    for number, offset in enumerate(offsets):
        file.write(start + offset, memory[number * size : (number + 1) * size])


def _write_joined(
    comm: Communicator, file: SharedFile, start: int, layout: Layout, block: Buffer, slabs: list[Box]
) -> None:
    """In each round, every rank collects one slab of consecutive cells, and writes it."""
    rounds = -(-len(slabs) // comm.size)
    nothing = (range(0),) * len(layout.shape)
    for number in range(rounds):
        with collectively(comm, "save"):
            turn = slabs[number::rounds]
            slab = turn[comm.rank] if comm.rank < len(turn) else nothing
            cells = block.device.empty(lengths(slab), block.dtype)
            parts = enumerate(overlap(other, layout.box) for other in turn)
            sends = [(rank, part) for rank, part in parts if all(part)]
            move = Move(comm, block, layout.box, sends, cells, slab, layout.owners(slab))
        move.run()
        with collectively(comm, "save"):
            write_box(file, start, layout.shape, slab, cells)

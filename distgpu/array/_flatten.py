"""Between a layout's blocks and consecutive pieces of the flattened array, one on each rank."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from distgpu.array._layout import Box, Layout, lengths, overlap
from distgpu.backends import Shape, c_strides
from distgpu.comm import Link, even_counts, spans
from distgpu.plan import Rearrange, Region, Step, Strided, scratch


def block_sizes(layout: Layout) -> Shape:
    """How many cells each rank owns."""
    return tuple(map(math.prod, itertools.product(*layout.cuts)))


def lies_flat(layout: Layout) -> bool:
    """Whether the blocks, in rank order, already are the flattened array."""
    split = [axis for axis, cut in enumerate(layout.cuts) if max(cut) < sum(cut)]
    return 0 in layout.shape or all(max(cut) == 1 for cut in layout.cuts[: max(split, default=0)])


def flat_cuts(layout: Layout) -> Shape:
    """Pieces that need no messages if there are such, and else even ones."""
    return (
        block_sizes(layout)
        if lies_flat(layout)
        else even_counts(math.prod(layout.shape), math.prod(layout.grid))
    )


def _boxes(span: range, shape: Shape) -> Iterator[Box]:
    """A range of the flattened array as a few boxes, in order."""
    steps, start = c_strides(shape, 1), span.start
    while start < span.stop:
        axis = next(axis for axis, step in enumerate(steps) if not start % step and start + step <= span.stop)
        corner = [start // step % length for step, length in zip(steps, shape, strict=True)]
        count = min(shape[axis] - corner[axis], (span.stop - start) // steps[axis])
        sizes = (*[1] * axis, count, *shape[axis + 1 :])
        yield tuple(range(first, first + size) for first, size in zip(corner, sizes, strict=True))
        start += count * steps[axis]


def _part(array: Region, strides: Shape, origin: Box, box: Box, shift: int = 0) -> Strided:
    offset = sum((a.start - b.start) * step for a, b, step in zip(box, origin, strides, strict=True)) - shift
    return Region(array.slot, array.offset + offset, math.prod(lengths(box)), array.dtype), strides


def regroup(
    link: Link,
    layout: Layout,
    cuts: Shape,
    block: Strided,
    piece: Region,
    flatten: bool,
) -> list[Step]:
    """Fill this rank's `piece` from the blocks, or without `flatten` its block from the pieces."""
    shape, itemsize, pieces = layout.shape, piece.dtype.itemsize, spans(cuts)
    strides = block[1] or c_strides(lengths(layout.box), itemsize)
    in_block = [
        (rank, part, _part(block[0], strides, layout.box, part))
        for rank, span in enumerate(pieces)
        for box in _boxes(span, shape)
        if all(part := overlap(box, layout.box))
    ]
    mine = pieces[link.rank]
    in_piece = [
        (rank, part, _part(piece, c_strides(shape, itemsize), layout.whole, part, mine.start * itemsize))
        for box in _boxes(mine, shape)
        for rank, part in layout.owners(box)
    ]
    sources, targets = (in_block, in_piece) if flatten else (in_piece, in_block)
    own = {part: place for rank, part, place in sources if rank == link.rank}
    packs: list[Step] = []
    unpacks: list[Step] = []
    sends, receives = [], []
    for rank, part, place in sources:
        if rank != link.rank:
            message = scratch(place[0].size, piece.dtype)
            packs.append(Rearrange(lengths(part), (message, None), place))
            sends.append((rank, message.view()))
    for rank, part, place in targets:
        if rank != link.rank:
            message = scratch(place[0].size, piece.dtype)
            receives.append((rank, message.view()))
        unpacks.append(Rearrange(lengths(part), place, own[part] if rank == link.rank else (message, None)))
    return [*packs, *link.exchange(sends, receives), *unpacks]

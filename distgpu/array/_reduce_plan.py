"""The plan of a reduction: each rank reduces its cells, and all of them combine the ranks' partials alike."""

from __future__ import annotations

import numpy as np

from distgpu.array._flatten import block_sizes, flat_cuts, lies_flat, regroup
from distgpu.array._layout import Layout
from distgpu.array._reduce_launches import reduce_steps, steps_on_node
from distgpu.backends import Buffer, as_dtype
from distgpu.comm import spans
from distgpu.kernel import Operator, Partials, Tree
from distgpu.plan import Call, Copy, Rearrange, Step, Strided, Zero, scratch, table


def loadable(block: Buffer) -> bool:
    """Whether a kernel can reach its elements through whole strides."""
    return block.plain and (block.contiguous or not any(step % block.dtype.itemsize for step in block.steps))


def reduction_steps(call: Call, operator: Operator, layout: Layout | None, exact: bool) -> list[Step]:
    """The call's arrays are its blocks and then `out`. The blocks are those of `layout`, if that is given."""
    *inputs, out = call.regions
    blocks = [call.array(place) for place in range(len(inputs))]
    device, shape = blocks[0].device, blocks[0].shape
    link = call.ranks and call.ranks.link(device, call.mode)
    arrays: list[Strided] = [(x, block.strides) for x, block in zip(inputs, blocks, strict=True)]
    steps: list[Step] = []
    for number, block in enumerate(blocks):
        if not loadable(block):
            packed = scratch(block.size, as_dtype(block.dtype)), None
            steps.append(Rearrange(shape, packed, arrays[number]))
            arrays[number] = packed

    rank, cuts = (0, (blocks[0].size,)) if layout is None else (layout.rank, block_sizes(layout))
    if layout is not None and exact and not lies_flat(layout):
        # The tree runs over the flattened array, in which such a block is many short ranges.
        cuts = flat_cuts(layout)
        shape = (cuts[rank],)
        for number, array in enumerate(arrays):
            piece = scratch(cuts[rank], array[0].dtype)
            steps += regroup(link, layout, cuts, array, piece, flatten=True)
            arrays[number] = piece, None

    tree, owned = Tree(device, operator, 1, exact), spans(cuts)
    parts = [tree.parts(span) for span in owned]
    mine = [range(part.start - owned[rank].start, part.stop - owned[rank].start) for part in parts[rank]]
    if not sum(cuts):
        true = operator.name == "min"  # Of the reductions that take no cells, only `all` is a minimum.
        steps.append(Copy(out, table(device, np.ones(1, bool))) if true else Zero(out))
    elif len(parts) == len(mine) == 1:
        steps += reduce_steps(device, operator, shape, arrays, mine, out)
    elif link and not exact and (on_node := steps_on_node(link, operator, shape, arrays, cuts[rank], out)):
        steps += on_node
    else:
        most = max(map(len, parts))
        gathered = own = scratch(most, operator.partial)
        steps += reduce_steps(device, operator, shape, arrays, mine, own)
        if len(parts) > 1:
            gathered = scratch(most * len(parts), operator.partial)
            steps += link.allgather(own.view(), gathered.view())
        rows = {part: owner * most + row for owner, some in enumerate(parts) for row, part in enumerate(some)}
        steps += tree.emit({range(sum(cuts)): 0}, Partials(rows, gathered, 1), out)
    return steps

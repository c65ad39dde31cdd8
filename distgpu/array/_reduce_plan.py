"""The plan of a reduction: each rank reduces its cells, and all of them combine the ranks' partials alike."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from distgpu.array._dist_array import DistArray
from distgpu.array._flatten import block_sizes, flat_cuts, lies_flat, regroup
from distgpu.array._reduce_launches import reduce_steps
from distgpu.backends._buffer import Buffer
from distgpu.backends._dtypes import as_dtype
from distgpu.comm._shares import spans
from distgpu.kernel._operators import Operator
from distgpu.kernel._tree import Partials, Tree
from distgpu.plan._plan import Plan
from distgpu.plan._rearrange import Rearrange, Strided
from distgpu.plan._region import argument, scratch, table
from distgpu.plan._steps import Copy, Step, Zero


def loadable(block: Buffer) -> bool:
    """Whether a kernel can reach its elements through whole strides."""
    return block.plain and (block.contiguous or not any(step % block.dtype.itemsize for step in block.steps))


def reduction_plan(
    operator: Operator, blocks: Sequence[Buffer], whole: DistArray | None, exact: bool
) -> Plan:
    """With the arguments (*blocks, out). They are parts of arrays laid out as `whole`, if that is given."""
    device, shape = blocks[0].device, blocks[0].shape
    inputs, out = [argument(block.size, block.dtype) for block in blocks], argument(1, operator.result)
    arrays: list[Strided] = [(x, block.strides) for x, block in zip(inputs, blocks, strict=True)]
    steps: list[Step] = []
    for number, block in enumerate(blocks):
        if not loadable(block):
            packed = scratch(block.size, as_dtype(block.dtype)), None
            steps.append(Rearrange(shape, packed, arrays[number]))
            arrays[number] = packed

    rank, cuts = (0, (blocks[0].size,)) if whole is None else (whole.comm.rank, block_sizes(whole._layout))
    if whole is not None and exact and not lies_flat(whole._layout):
        # The tree runs over the flattened array, in which such a block is many short ranges.
        cuts = flat_cuts(whole._layout)
        shape = (cuts[rank],)
        for number, array in enumerate(arrays):
            piece = scratch(cuts[rank], array[0].dtype)
            steps += regroup(whole.comm, device, whole._layout, cuts, array, piece, flatten=True)
            arrays[number] = piece, None

    tree, owned = Tree(device, operator, 1, exact), spans(cuts)
    parts = [tree.parts(span) for span in owned]
    mine = [range(part.start - owned[rank].start, part.stop - owned[rank].start) for part in parts[rank]]
    if not sum(cuts):
        true = operator.name == "min"  # Of the reductions that take no cells, only `all` is a minimum.
        steps.append(Copy(out, table(device, np.ones(1, bool))) if true else Zero(out))
    elif len(parts) == len(mine) == 1:
        steps += reduce_steps(device, operator, shape, arrays, mine, out)
    else:
        most = max(map(len, parts))
        gathered = own = scratch(most, operator.partial)
        steps += reduce_steps(device, operator, shape, arrays, mine, own)
        if whole is not None and len(parts) > 1:
            gathered = scratch(most * len(parts), operator.partial)
            steps += whole.comm._peers.allgather(device, own.view(), gathered.view())
        rows = {part: owner * most + row for owner, some in enumerate(parts) for row, part in enumerate(some)}
        steps += tree.emit({range(sum(cuts)): 0}, Partials(rows, gathered, 1), out)
    return Plan(device, [*inputs, out], steps)

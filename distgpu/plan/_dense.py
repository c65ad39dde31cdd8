"""Bringing arrays of any memory order to steps that take dense ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from distgpu.backends import as_dtype, write_back
from distgpu.plan._call import Call
from distgpu.plan._rearrange import Rearrange
from distgpu.plan._region import scratch
from distgpu.plan._steps import Step


def densely(
    call: Call,
    reads: Sequence[int],
    writes: Sequence[int],
    build: Callable[..., list[Step]],
    *,
    in_place: bool = False,
    updates: bool = False,
) -> list[Step]:
    """The steps of `build(*sources, *targets)`, on the call's arrays at these places or on copies of them.

    With `in_place`, a target may be its source's own memory. With `updates`, targets are read too.
    """
    call.outputs.update(writes)
    clashes = [(one, other) for one in reads for other in writes if call.overlap(one, other)]
    regions, before, after = list(call.regions), list[Step](), list[Step]()
    for place in writes:
        if not (out := call.array(place)).fillable:
            own, dense = (regions[place], out.strides), (scratch(out.size, as_dtype(out.dtype)), None)
            before += [Rearrange(out.shape, dense, own)] * updates
            after.append(Rearrange(out.shape, own, dense, write_back))
            regions[place], clashes = dense[0], [pair for pair in clashes if pair[1] != place]
    for place in reads:
        x, shared = call.array(place), [call.array(other) for one, other in clashes if one == place]
        coincides = all((out.address, out.dtype.itemsize) == (x.address, x.dtype.itemsize) for out in shared)
        if not (x.contiguous and x.plain) or (shared and not (in_place and coincides)):
            room, dtype = regions[writes[0]] if writes else None, as_dtype(x.dtype)
            fits = in_place and room and not shared and (room.size, room.nbytes) == (x.size, x.nbytes)
            regions[place] = room.view(dtype) if room and fits and x.nbytes else scratch(x.size, dtype)
            before.append(Rearrange(x.shape, (regions[place], None), (call.regions[place], x.strides)))
    return [*before, *build(*(regions[place] for place in (*reads, *writes))), *after]

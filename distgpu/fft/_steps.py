"""From a transform's route to the steps of one prepared call."""

from __future__ import annotations

from collections.abc import Iterator

from distgpu.array import bare_layout, lengths, move_steps
from distgpu.backends import BYTE, Buffer, DType, refuse_gradients
from distgpu.comm import Link
from distgpu.fft._line import line_steps
from distgpu.fft._request import Request
from distgpu.fft._route import Leg
from distgpu.fft._workspace import Block, Workspace
from distgpu.plan import Call, Prepared, Step, scratch


def _legs(request: Request, dtype: DType) -> Iterator[Leg]:
    """An inverse real transform along several axes overwrites its input, so another leg must make that."""
    converts = dtype != request.spectrum_dtype
    for at, leg in enumerate(request.legs):
        if leg.real and request.inverse and len(leg.axes) > 1 and (converts or not at):
            # A transform along the first axis costs little more than a copy.
            count = converts or leg.axes[0] == 0
            yield Leg(leg.before, leg.before, leg.axes[:count])
            leg = leg._replace(axes=leg.axes[count:])
        yield leg


def _steps(link: Link, space: Workspace, request: Request, out: Block, x: Block, overlap: bool) -> list[Step]:
    """The array goes back and forth between two pieces of scratch, and into `out` as early as it can."""
    legs, steps = list(_legs(request, x.model.dtype)), list[Step]()
    one, other, work = (scratch(0, BYTE) for _ in range(3))
    spare = False
    if overlap:
        copy = space.block(x.model.shape, x.model.dtype, one)
        steps, x, spare = space.transform(copy, x, work), copy, True
    if not legs:
        return steps + space.transform(out, x, work)
    if legs[0].axes and not legs[0].local:
        return steps + line_steps(link, space, request, legs[0], out, x)
    scaled = max(at for at, leg in enumerate(legs) if leg.axes)
    for at, leg in enumerate(legs):
        old, new = bare_layout(leg.before, link.rank), bare_layout(leg.after, link.rank)
        dtype = request.result_dtype if leg.real else request.spectrum_dtype if leg.axes else x.model.dtype
        stays = all(later.axes and not later.real for later in legs[at + 1 :])
        if at == len(legs) - 1 or (stays and out.model.contiguous and dtype == out.model.dtype):
            target = out
        elif spare and leg.axes and not leg.real and dtype == x.model.dtype:
            target = x
        else:
            target = space.block(lengths(new.box), dtype, other if x.region.slot is one.slot else one)
        if leg.axes:
            how = {"axes": leg.axes, "inverse": request.inverse, "real": leg.real, "spare": spare}
            steps += space.transform(target, x, work, scale=request.scale if at == scaled else 1, **how)
        else:
            steps += move_steps(link, x.strided, old, target.strided, new)
        x, spare = target, True
    return steps


def _model(x: Buffer) -> Buffer:
    """It holds no array, and only the alignment of the address."""
    return Buffer(None, x.address % 16, x.shape, x.strides, x.dtype, x.device, x.device.library)


def prepare(call: Call, request: Request, space: Workspace) -> Prepared:
    """The call's arrays are the input and the result, and both have been checked."""
    refuse_gradients(call.given[0]._padded_buffer)
    device = space.device
    x, out = (Block(call.regions[at], _model(call.array(at))) for at in (0, 1))
    call.outputs.add(1)
    call.claim.facts = {"dtype": str(x.model.dtype), **request.facts(), "route": call.ranks.route(device)}
    steps = _steps(call.ranks.link(device, call.mode), space, request, out, x, call.overlap(0, 1))
    return call.prepared(device, space.settle(steps, call.mode == "record"))

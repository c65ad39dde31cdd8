"""Scanning a `DistArray`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from distgpu._errors import BadType, BadValue, named
from distgpu.array._dist_array import DistArray, allocate
from distgpu.array._flatten import block_sizes, flat_cuts, lies_flat, regroup
from distgpu.array._layout import Layout
from distgpu.backends._buffer import mark_written, ordered
from distgpu.backends._device import Device
from distgpu.backends._dtypes import Shape
from distgpu.comm import Communicator
from distgpu.comm._agreement import checked
from distgpu.comm._shares import spans
from distgpu.comm._threads import collective
from distgpu.kernel._tree import Tree
from distgpu.plan._plan import Plan
from distgpu.plan._region import Region, scratch
from distgpu.plan._steps import Step
from distgpu.scan._across_ranks import chained_steps
from distgpu.scan._kernels import scan_steps
from distgpu.scan._lines import Lines
from distgpu.scan._request import Scan, check_result
from distgpu.scan._strided import dense_plan, plan_key


def _line_steps(
    comm: Communicator,
    device: Device,
    scan: Scan,
    lines: Lines,
    ranks: Sequence[int],
    cuts: Shape,
    x: Region,
    out: Region,
) -> list[Step]:
    """`ranks` own pieces of these lines, of the lengths `cuts`. Those that own nothing take no part."""
    owners = [(rank, length) for rank, length in zip(ranks, cuts, strict=True) if length]
    if len(owners) < 2 or not x.size:
        return scan_steps(device, scan.operator, lines, x, out)
    chain, lengths = zip(*(owners[::-1] if scan.reverse else owners), strict=True)
    tree = Tree(device, scan.operator, lines.count, scan.reproducible and scan.operator.rounds)
    return chained_steps(comm, tree, lines, chain, spans(lengths), x, out)


def _along_axis(scan: Scan, axis: int, a: DistArray, x: Region, out: Region) -> list[Step]:
    layout, block = a._layout, a._buffer
    coords = layout.coords
    ranks = [layout.rank_at((*coords[:axis], at, *coords[axis + 1 :])) for at in range(layout.grid[axis])]
    return _line_steps(a.comm, block.device, scan, scan.lines(block.shape), ranks, layout.cuts[axis], x, out)


def _flattened(scan: Scan, a: DistArray, result: DistArray, x: Region, out: Region) -> list[Step]:
    """The result is 1-D, unless `out=` has kept the layout of `a`."""
    comm, layout, device = a.comm, a._layout, a._buffer.device
    cuts = result.cuts[0] if result.ndim == 1 else flat_cuts(layout)
    size = cuts[comm.rank]
    line = functools.partial(_line_steps, comm, device, scan, scan.lines((size,)), range(comm.size), cuts)
    if lies_flat(layout) and cuts == block_sizes(layout):
        return line(x, out)
    results = out if result.ndim == 1 else scratch(size, out.dtype)
    piece = scratch(size, x.dtype)
    steps = [*regroup(comm, device, layout, cuts, (x, None), piece, flatten=True), *line(piece, results)]
    if result.ndim > 1:
        steps += regroup(comm, device, layout, cuts, (out, None), results, flatten=False)
    return steps


def _result(scan: Scan, a: DistArray, out: Any) -> DistArray:
    block, dtype, flattens = a._buffer, scan.operator.result, scan.axis is None and a.ndim > 1
    if out is None and flattens:
        layout = Layout((flat_cuts(a._layout),), ((0, 0),), (False,), a.comm.rank)
        return allocate(a.comm, layout, dtype, block.device, block.library)
    if out is None:
        return a._empty_like(dtype)
    if not isinstance(out, DistArray):
        raise BadType(f"out must be a DistArray, as the input is, not {type(out).__name__}")
    if out.comm is not a.comm:
        raise BadValue("out belongs to another communicator than the input")
    if not (flattens and out.shape == (a.size,)):
        if out.shape != a.shape:
            raise BadValue(
                f"out has shape {out.shape}, and the result has {(a.size,) if flattens else a.shape}"
            )
        if out.cuts != a.cuts:
            raise BadValue(f"out is cut into {out.cuts}, and the input into {a.cuts}: make it with like=")
    if not out._buffer.writable:
        raise BadValue("out must be writable")
    check_result(out._buffer, out._buffer.shape, dtype, block.device)
    return out


def _plan(scan: Scan, a: DistArray, result: DistArray) -> tuple[Plan, dict[str, Any]]:
    """The plan, and what all ranks must agree on."""
    if scan.axis is None:
        steps = functools.partial(_flattened, scan, a, result)
    else:
        steps = functools.partial(_along_axis, scan, scan.axis, a)
    facts = {
        "dtype": str(a.dtype),
        "result dtype": str(scan.operator.result),
        "cuts": a.cuts,
        "cuts of out": result.cuts,
        "axis": scan.axis,
        "reverse": scan.reverse,
        "inclusive": not scan.exclusive,
        "reproducible": scan.reproducible,
        "route": a.comm._peers.route(a._buffer.device),
    }
    return dense_plan(scan.operator, a._buffer, result._buffer, steps), facts


@collective
def scan_distributed(call: str, a: DistArray, out: Any, request: Callable[[], Scan]) -> DistArray:
    """`request` checks the other arguments. That may fail on some ranks only, so it runs in the agreement."""
    comm = a.comm
    with checked(comm, call) as facts, named(call):
        scan, x = request(), a._buffer
        result = _result(scan, a, out)
        key = (scan, a.cuts, result.cuts, *plan_key(x, result._buffer))
        with ordered(x, result._buffer):
            if (known := comm._plans.get(key)) is None:
                known = comm._plans[key] = _plan(scan, a, result)
            plan, terms = known
            bound = plan.bind(x.address, result._buffer.address)
        facts.update(terms)
    with ordered(x, result._buffer) as stream:
        plan.execute(bound, stream)
    if out is not None:
        mark_written(result._buffer)
    return result

"""Scanning a `DistArray`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from distgpu._errors import BadValue
from distgpu.array import (
    DistArray,
    Layout,
    bare_layout,
    block_sizes,
    check_distributed_out,
    flat_cuts,
    lengths,
    lies_flat,
    new_out,
    regroup,
)
from distgpu.backends import Shape
from distgpu.comm import Link, spans
from distgpu.kernel import Tree
from distgpu.plan import Call, Prepared, Region, Step, densely, scratch
from distgpu.scan._across_ranks import chained_steps
from distgpu.scan._kernels import scan_steps
from distgpu.scan._lines import Lines
from distgpu.scan._request import Scan, check_result


def _line_steps(
    link: Link,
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
        return scan_steps(link.device, scan.operator, lines, x, out)
    chain, lengths = zip(*(owners[::-1] if scan.reverse else owners), strict=True)
    tree = Tree(link.device, scan.operator, lines.count, scan.reproducible and scan.operator.rounds)
    return chained_steps(link, tree, lines, chain, spans(lengths), x, out)


def _along_axis(link: Link, scan: Scan, axis: int, layout: Layout, x: Region, out: Region) -> list[Step]:
    coords, lines = layout.coords, scan.lines(lengths(layout.box))
    ranks = [layout.rank_at((*coords[:axis], at, *coords[axis + 1 :])) for at in range(layout.grid[axis])]
    return _line_steps(link, scan, lines, ranks, layout.cuts[axis], x, out)


def _flattened(link: Link, scan: Scan, layout: Layout, result: Layout, x: Region, out: Region) -> list[Step]:
    """The result is 1-D, unless `out=` has kept the input's layout."""
    flat = len(result.cuts) == 1
    cuts = result.cuts[0] if flat else flat_cuts(layout)
    size = cuts[link.rank]
    line = functools.partial(_line_steps, link, scan, scan.lines((size,)), range(link.size), cuts)
    if lies_flat(layout) and cuts == block_sizes(layout):
        return line(x, out)
    results, piece = out if flat else scratch(size, out.dtype), scratch(size, x.dtype)
    steps = [*regroup(link, layout, cuts, (x, None), piece, flatten=True), *line(piece, results)]
    return steps if flat else steps + regroup(link, layout, cuts, (out, None), results, flatten=False)


def _result(call: Call, scan: Scan) -> Layout:
    a: DistArray = call.given[0]
    out: DistArray | None = call.given[1]
    dtype, flattens = scan.operator.result, scan.axis is None and a.ndim > 1
    if out is None:
        return new_out(
            call, bare_layout([flat_cuts(a._layout)], a.comm.rank) if flattens else a._layout, dtype
        )
    check_distributed_out(out, a.comm)
    if not (flattens and out.shape == (a.size,)):
        if out.shape != a.shape:
            raise BadValue(
                f"out has shape {out.shape}, and the result has {(a.size,) if flattens else a.shape}"
            )
        if out.cuts != a.cuts:
            raise BadValue(f"out is cut into {out.cuts}, and the input into {a.cuts}: make it with like=")
    check_result(call.written(1), call.array(1).shape, dtype, call.array(0).device)
    return out._layout


def prepare_distributed(name: str, call: Call) -> Prepared:
    """`name` is the operator's."""
    a, device = call.given[0], call.array(0).device
    scan = Scan.checked(name, a.dtype, a.ndim, *call.options[:-1])
    result, link = _result(call, scan), call.ranks.link(device, call.mode)
    call.claim.facts = {
        "dtype": str(a.dtype),
        "result dtype": str(scan.operator.result),
        "cuts": a.cuts,
        "cuts of out": result.cuts,
        "axis": scan.axis,
        "reverse": scan.reverse,
        "inclusive": not scan.exclusive,
        "reproducible": scan.reproducible,
        "route": call.ranks.route(device),
    }
    if scan.axis is None:
        build = functools.partial(_flattened, link, scan, a._layout, result)
    else:
        build = functools.partial(_along_axis, link, scan, scan.axis, a._layout)
    return call.prepared(device, densely(call, [0], [1], build, in_place=True))

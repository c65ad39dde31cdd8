"""The steps of a scan along a split axis: reduce the block, exchange totals, and scan once with the carry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from distgpu.comm import Link
from distgpu.kernel import Partials, Tree
from distgpu.plan import Region, Step
from distgpu.scan._kernels import scan_steps, total_steps
from distgpu.scan._lines import Lines


def _stretches(span: range) -> list[range]:
    """Cut `span` so that each part lies within the largest node that starts where it does.

    A kernel that is given the prefix before such a stretch follows the tree of the whole line.
    """
    found, start = [], span.start
    while start < span.stop:
        found.append(range(start, min(start + (start & -start or span.stop), span.stop)))
        start = found[-1].stop
    return found


def _totals_before(
    link: Link, tree: Tree, ranks: Sequence[int], spans: Sequence[range], own: Partials
) -> tuple[Partials, list[Step]]:
    """The partials of all that comes before this rank's span. Each round doubles how far back it reaches."""
    me, steps = ranks.index(link.rank), list[Step]()

    def covering(first: int, last: int) -> list[range]:
        return tree.parts(range(spans[max(first, 0)].start, spans[last].stop))

    before, reach = tree.table([]), 1
    while reach < len(ranks):
        sends, receives = [], []
        if me + reach < len(ranks):
            message = own
            if before.rows:
                message, joining = tree.combined(covering(me - reach + 1, me), before, own)
                steps += joining
            sends.append((ranks[me + reach], message.memory.view()))
        if me >= reach:
            earlier = tree.table(covering(me - 2 * reach + 1, me - reach))
            receives.append((ranks[me - reach], earlier.memory.view()))
        steps += link.exchange(sends, receives)
        if receives and before.rows:
            before, joining = tree.combined(covering(me - 2 * reach + 1, me - 1), earlier, before)
            steps += joining
        elif receives:
            before = earlier
        reach *= 2
    return before, steps


def chained_steps(
    link: Link,
    tree: Tree,
    lines: Lines,
    ranks: Sequence[int],
    spans: Sequence[range],
    x: Sequence[Region],
    out: Sequence[Region],
    initial: Region | None,
) -> list[Step]:
    """`ranks`, this one among them, own the `spans` of the same lines, in scan order. None is empty.

    Each has the `initial` partials, which come before the lines, if there are any.
    """
    device, operator = tree.device, tree.operator
    span = spans[ranks.index(link.rank)]
    stretches = _stretches(span) if tree.exact else [span]
    # The last element of a whole node ends a larger one, of which the kernel knows nothing.
    whole = [one for one in stretches if tree.exact and len(one) == one.start & -one.start]

    def local(positions: range) -> range:
        return range(positions.start - span.start, positions.stop - span.start)

    own = tree.table(whole if link.rank == ranks[-1] else tree.parts(span))
    steps: list[Step] = []
    for part in own.rows:
        some, source, _ = lines.cut(local(part), x, [])
        steps += total_steps(device, operator, some, source, own[part])

    prefixes, exchanging = _totals_before(link, tree, ranks, spans, own)
    steps += exchanging
    origin, stops = -1 if initial else 0, [span.start, *(one.stop for one in whole)]
    if tree.exact and span.start:
        wanted = (
            [part for stop in stops for part in tree.parts(range(stop))] if initial else map(range, stops)
        )
        prefixes, folding = tree.combined(dict.fromkeys(wanted), prefixes, own)
        steps += folding
    if initial and span.start:
        first = Partials({range(-1, 0): 0}, initial, tree.lines)
        prefixes, folding = tree.combined([range(-1, stop) for stop in stops], first, prefixes)
        steps += folding

    for stretch in stretches:
        some, source, target = lines.cut(local(stretch), x, out)
        carry = prefixes[range(origin, stretch.start)] if stretch.start else initial
        steps += scan_steps(device, operator, some, source, target, carry)
    if not lines.exclusive:
        ends = {range(origin, one.stop): lines.offset(local(one)[-1]) for one in whole}
        for number, target_array in enumerate(out):
            emitting = replace(tree, operator=replace(operator, divisor=number))
            steps += emitting.emit(ends, prefixes, target_array, lines.inner, lines.pitch)
    return steps

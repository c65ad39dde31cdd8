"""The adjoint of the exchange: the same messages the other way, and sums instead of copies.

Several ghost cells may copy one cell. So that no two threads add to it, and the order is fixed, the block
is cut into boxes whose cells all have the same ghost boxes as terms.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from distgpu.backends import BYTE, Device
from distgpu.halo._boxes import Assignment, View
from distgpu.halo._fill import fill_constants
from distgpu.halo._ghosts import Run, Runs
from distgpu.halo._mailbox import Mailbox
from distgpu.halo._traffic import Field, Traffic, strided
from distgpu.plan import Step, fixed


class _Term(NamedTuple):
    """A run's cells from number `first` on, which lie over an interval of the owner's."""

    run: Run
    first: int


def _intervals(runs: Sequence[Run]) -> list[tuple[range, list[_Term]]]:
    """Cut one axis of the owner's block wherever one of the runs that copy it starts or ends."""
    ends = [sorted((run.source, run.source + (run.length - 1) * run.step)) for run in runs]
    bounds = sorted({bound for low, high in ends for bound in (low, high + 1)})
    intervals = []
    for start, stop in itertools.pairwise(bounds):
        terms = []
        for run, (low, high) in zip(runs, ends, strict=True):
            if low <= start <= high:
                firsts = [(start - run.source) * run.step] if run.step else range(run.length)
                terms += [_Term(run, first) for first in firsts]
        intervals.append((range(start, stop), terms))
    return intervals


def _sums(field: Field, arrived: dict[tuple[Field, Runs], View]) -> Iterator[Assignment]:
    for box in itertools.product(*map(_intervals, field.owned)):
        sources = []
        for terms in itertools.product(*(terms for _, terms in box)):
            runs = tuple(term.run for term in terms)
            if view := arrived.get((field, runs)):
                sources.append(strided(*view, [term.first for term in terms], [run.step for run in runs]))
        if sources:
            shape, first = tuple(len(cells) for cells, _ in box), [cells.start for cells, _ in box]
            yield Assignment(shape, field.dtype, field.cells(first), sources, add=True)


def accumulate_steps(device: Device, traffic: Traffic, mailbox: Mailbox, tag: int) -> list[Step]:
    outgoing, incoming, local = traffic.outgoing, traffic.incoming, traffic.local
    # This rank's own terms are set aside too, so that one kernel can both add them and zero their cells.
    aside = fixed(device.empty((local.nbytes,), BYTE))
    leaving = [(box, mailbox.leaving(incoming, box)) for box in incoming.boxes]
    kept = [(box, local.view(aside, box)) for box in local.boxes]
    arriving = [(box, mailbox.arriving(outgoing, box)) for box in outgoing.boxes]
    pack = [Assignment(box.shape, box.field.dtype, view, [box.ghosts()]) for box, view in (*leaving, *kept)]
    arrived = {(box.field, box.runs): view for box, view in (*arriving, *kept)}
    ghosts = [*incoming.boxes, *local.boxes, *traffic.constant]
    add = [
        *(job for field in traffic.fields for job in _sums(field, arrived)),
        *fill_constants(device, ghosts, [bytes(box.field.dtype.itemsize) for box in ghosts]),
    ]
    return mailbox.delivery(pack, incoming, outgoing, add, tag).whole

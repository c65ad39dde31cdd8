"""Each point's distances to its three nearest others, on whatever rank they lie. See nearest.h.

A rank first searches its own points, which gives each a ball that holds the answer. The ranks then meet in
pairs, and send each other just the points whose balls reach into a box at the top of the other's tree. So at
worst a rank holds one other rank's points beside its own.
"""

from __future__ import annotations

from collections.abc import Sequence

from distgpu.backends import BYTE, Buffer, Stream, view
from distgpu.comm import Communicator, allgather_objects, collectively_if_checked, peers_of
from distgpu.gaussians._marked import marked_rows
from distgpu.random import Pass
from distgpu.rows import Rows, queue_rows

_CALL = "from_points"
_LEAF = 8
_TOP = 256
"""The leaves of the part of its tree that a rank shows the others."""

_TRIPLE = 24
"""The bytes of a point, and of its distances."""


class TreePass(Pass):
    def __init__(self, name: str, parameters: str, body: str) -> None:
        super().__init__(name, parameters, body, '#include "gaussians/nearest.h"', DG_LEAF=_LEAF)


# One level of the tree, whose first node is `width`.
ENCLOSE = TreePass(
    "enclose_points",
    "double* tree, int64_t leaves, const double* cloud, int64_t count, int64_t width",
    """
    dg_box* boxes = (dg_box*)tree;
    const dg_place* points = (const dg_place*)cloud;
    const int64_t node = width + i;
    dg_box box = {{DG_INF, DG_INF, DG_INF}, {-DG_INF, -DG_INF, -DG_INF}};
    if (width < leaves) {
        box = dg_enclose(boxes[2 * node], boxes[2 * node + 1].low, boxes[2 * node + 1].high);
    } else {
        for (int64_t at = i * DG_LEAF; at < min(count, (i + 1) * DG_LEAF); at++) {
            box = dg_enclose(box, points[at], points[at]);
        }
    }
    boxes[node] = box;
    """,
)
# The tree's own points start at their leaves, and others at the root with their balls. With `reaches`, the
# tree is another rank's top and has no points.
SEARCH = TreePass(
    "search_nearest",
    "const double* tree, int64_t leaves, const double* cloud, int64_t count, const double* queries,"
    "double* squares, uint8_t* reaches",
    """
    const bool own = queries == cloud;
    const double ball = own ? DG_INF : squares[3 * i + 2];
    dg_nearest best = {ball, ball, ball};
    best = dg_search((const dg_box*)tree, (uint32_t)leaves, (const dg_place*)cloud, count,
                     ((const dg_place*)queries)[i], own ? i : -1, (uint32_t)(own ? leaves + i / DG_LEAF : 1),
                     (uint32_t)(own ? leaves - 1 : 0), best);
    if (reaches) reaches[i] = best.third < 0.0;
    else ((dg_nearest*)squares)[i] = best;
    """,
)
MERGE = TreePass(
    "merge_nearest",
    "const int64_t* rows, const double* answers, double* squares",
    """
    dg_nearest* best = (dg_nearest*)squares + rows[i];
    *best = dg_admit(dg_admit(dg_admit(*best, answers[3 * i]), answers[3 * i + 1]), answers[3 * i + 2]);
    """,
)


def nearest_squares(comm: Communicator, counts: Sequence[int], stream: Stream, points: Buffer) -> Buffer:
    """`(n, 3)` squared distances, ascending, for float64 points. Z-order makes it fast. Collective."""
    with collectively_if_checked(comm, _CALL):
        tree = _Tree(stream, points)
        if comm.size == 1:
            return tree.squares
        MERGE.load(points.device)
    tops = view(comm.allgather(points.device.wrap(tree.boxes[: 2 * _TOP])))
    for shift in range(1, comm.size):
        asked = (comm.rank + shift) % comm.size
        tree.ask(comm, asked, (comm.rank - shift) % comm.size, tops[2 * _TOP * asked :], bool(counts[asked]))
    return tree.squares


class _Tree:
    """Over this rank's points. Making it fills `squares` from those alone."""

    def __init__(self, stream: Stream, points: Buffer) -> None:
        self._stream, self._points, count = stream, points, points.shape[0]
        leaves = max(1 << (-(-count // _LEAF) - 1).bit_length(), _TOP)
        self.boxes, self.squares = self._triples(2 * leaves, 2), self._triples(count)
        self._operands = self.boxes.address, leaves, points.address, count
        for level in range(leaves.bit_length() - 1):
            ENCLOSE(stream, leaves >> level, *self._operands, leaves >> level)
        SEARCH.load(stream.device)
        SEARCH(stream, count, *self._operands, points.address, self.squares.address, 0)

    def _triples(self, rows: int, each: int = 1) -> Buffer:
        return self._points.library.empty(self._stream.device, (rows, 3 * each), self._points.dtype)

    def ask(self, comm: Communicator, asked: int, asking: int, top: Buffer, has_points: bool) -> None:
        """Better `squares` with the points of the rank `asked`, and do as much for `asking`. Collective."""
        stream, own = self._stream, [self._points.address, self.squares.address]
        with collectively_if_checked(comm, _CALL):
            reaches = stream.device.empty((self._points.shape[0] * has_points,), BYTE)
            SEARCH(stream, reaches.size, top.address, _TOP, 0, 0, *own, reaches.address)
            rows = marked_rows(stream, reaches, self._points)
            leaving = self._triples(2 * rows.size)
            balls = leaving.address + _TRIPLE * rows.size
            queue_rows(
                stream, [_TRIPLE] * 2, rows.size, Rows([leaving.address, balls]), Rows(own, rows.address)
            )
        sent = allgather_objects(comm, rows.size)
        if not any(sent):
            return
        with collectively_if_checked(comm, _CALL):
            link, coming = peers_of(comm).link(stream.device), self._triples(2 * sent[asking])
        answers = coming.address + _TRIPLE * sent[asking]
        link.swap(
            stream,
            _piece(asked, leaving.address, 2 * rows.size),
            _piece(asking, coming.address, 2 * sent[asking]),
        )
        SEARCH(stream, sent[asking], *self._operands, coming.address, answers, 0)
        link.swap(stream, _piece(asking, answers, sent[asking]), _piece(asked, balls, rows.size))
        MERGE(stream, rows.size, rows.address, balls, self.squares.address)


def _piece(rank: int, address: int, triples: int) -> list[tuple[int, int, int]]:
    return [(rank, address, _TRIPLE * triples)] if triples else []

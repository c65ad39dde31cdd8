"""Edges order all work that conflicts, at a cost in proportion to the nodes."""

import gc
import weakref

import numpy as np
import pytest

import distgpu as dg
from distgpu.backends._arrays import view
from distgpu.graph import _edges
from tests.graph.programs import MIX

pytestmark = pytest.mark.once


@pytest.mark.parametrize("seed", range(6))
def test_all_conflicts_are_ordered_also_where_views_are_merged(seed, monkeypatch):
    monkeypatch.setattr(_edges, "_MOST_VIEWS", 2 + seed)
    monkeypatch.setattr(_edges, "_WINDOW", 3 + 4 * seed)
    rng, cells = np.random.default_rng(seed), np.arange(120)

    def some():
        starts = rng.integers(120, size=rng.integers(3))
        return [cells[at : at + rng.choice([1, 4, 40]) : rng.integers(1, 4)] for at in starts]

    work = [(some(), some()) for _ in range(150)]
    accesses = [_edges.Access(list(map(view, r)), list(map(view, w)), (), False) for r, w in work]
    touched = [[{int(cell) for x in side for cell in x} for side in pair] for pair in work]
    ancestors = []
    for (reads, writes), edges in zip(touched, _edges.dependencies(accesses), strict=True):
        needed = {
            at for at, (r, w) in enumerate(touched[: len(ancestors)]) if w & (reads | writes) or r & writes
        }
        ancestors.append(set(edges).union(*(ancestors[at] for at in edges)))
        assert needed <= ancestors[-1]


PATTERNS = {
    "rows": lambda x, k: ([], [x[k]]),
    "columns": lambda x, k: ([], [x[:, k]]),
    "rows and the whole": lambda x, k: ([x], []) if k % 2 else ([], [x[k]]),
    "readers, then writers": lambda x, k: ([x], []) if k < len(x) // 2 else ([], [x[0]]),
}


@pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)
def test_comparisons_and_edges_grow_linearly(pattern, monkeypatch):
    counts, compare = [], _edges.share_memory
    monkeypatch.setattr(_edges, "share_memory", lambda *pair: counts.append(1) or compare(*pair))
    x = np.empty((600, 600), "u1")
    accesses = [_edges.Access(*([*map(view, side)] for side in pattern(x, k)), (), False) for k in range(600)]
    assert sum(map(len, _edges._conflicts(accesses))) + len(counts) < 600 * 70


@pytest.mark.parametrize("closed", [True, False])
def test_a_kept_node_holds_no_array(comm, closed):
    y = np.zeros(4)
    graph, alive = dg.Graph(comm), weakref.ref(y)
    nodes = [
        graph.add(MIX, 4, y[0, ...], 0, y, y),
        graph.add(comm.allreduce, y, out=y),
        graph.host(y.sum, reads=[y]),
    ]
    graph.launch()
    graph = graph.close() if closed else None
    del y
    gc.collect()
    assert alive() is None and [node.name for node in nodes] == ["mix", "allreduce", "sum"]

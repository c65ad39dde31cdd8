"""A graph's nodes and edges in Graphviz's language."""

from __future__ import annotations

from collections.abc import Sequence

from distgpu.graph._edges import Access, dependencies
from distgpu.graph._node import NodeWork

_SHAPES = {"call": "box", "native": "component", "host": "ellipse"}


def to_dot(nodes: Sequence[NodeWork]) -> str:
    lines = ["digraph distgpu {"]
    for node in nodes:
        label = " ".join(node.name.split()).replace("\\", "\\\\").replace('"', '\\"')
        style = ", style=bold" if node.peers else ""
        lines.append(f'  n{node.number} [label="{node.number}: {label}", shape={_SHAPES[node.kind]}{style}];')
    accesses = (Access(n.reads, n.writes, n.after, n.fence) for n in nodes)
    for later, edges in enumerate(dependencies(accesses)):
        lines += [f"  n{earlier} -> n{later};" for earlier in sorted(edges)]
    return "\n".join([*lines, "}", ""])

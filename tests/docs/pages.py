"""Runs the Python blocks of the pages named, in order, in the current folder."""

import linecache
import re
import sys
from pathlib import Path

import numpy as np

import distgpu as dg
from tests.gaussians import oracle
from tests.gaussians.scenes import spread

CONTEXTS = {
    "arrays.md": "n = 8",
    "backends.md": "values = [1.0, 2.0]",
    "checkpoints.md": "g, step, seed = dg.Gaussians.load(comm, 'scene.ply'), 7, 1",
    "halos.md": """
inflow = 1.0
step = lambda *arguments: blur(*arguments)
x, y, rows, columns = comm.ones(4), comm.ones(4), comm.ones(2), comm.asarray([0, 5])
density, cell, position, mass = dg.zeros(comm, 8), comm.asarray([[0], [7]]), comm.ones((2, 1)), comm.ones(2)
""",
    "index-halos.md": """
x, v, f, forces = comm.ones(4), comm.ones(4), comm.ones(4), comm.ones(2)
columns, destination = comm.asarray([0, 5]), comm.asarray([0, 1, 1, 0])
""",
    "kernels.md": """
n, m = 6, 5
x, y, u, v = (comm.ones(shape, "float32") for shape in (n, n, (n, m), (n, m)))
""",
    "scans.md": "keep = comm.asarray([True, False, True])",
}
"""What a page's blocks take for granted, beyond `np`, `dg`, `comm`, scene.ply and field.npy."""


def blocks(page):
    """Each is padded, so that a traceback has the page's line numbers."""
    text = page.read_text()
    found = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, match.start(1)) + match[1] for match in found]


if __name__ == "__main__":
    comm = dg.init()
    spread(comm, oracle.scene(200)).save("scene.ply")
    dg.zeros(comm, (8, 8)).save("field.npy")
    for page in map(Path, sys.argv[1:]):
        names = {"__name__": "__main__", "np": np, "dg": dg, "comm": comm}
        exec(CONTEXTS.get(page.name, ""), names)
        for number, block in enumerate(blocks(page)):
            cell = f"<{page.name}, block {number}>"  # As a notebook keeps a cell's text.
            linecache.cache[cell] = len(block), None, block.splitlines(keepends=True), cell
            exec(compile(block, cell, "exec"), names)

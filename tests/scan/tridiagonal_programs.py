from dataclasses import replace

import numpy as np

from distgpu.kernel._program import Program
from distgpu.scan import _single_pass, _sweeps
from distgpu.scan._lines import Lines
from distgpu.scan._tridiagonal import ALARM, elimination, ring_kernel, spoiling_kernel, substitution
from distgpu.scan._tuning import gpu_block

REAL, COMPLEX = np.dtype("f4"), np.dtype("c16")


def programs():
    columns, rows = (Lines.along((512,) * 3, axis) for axis in (0, 2))
    for operator, lines in [
        (elimination([REAL] * 4, REAL), replace(columns, exclusive=True)),
        (elimination([REAL, COMPLEX, REAL], COMPLEX), replace(rows, exclusive=True)),
        (substitution([REAL] * 3), rows),
    ]:
        tile = _single_pass.program(operator, lines, gpu_block(operator, lines), False)
        sweep = _sweeps.program(operator)
        yield Program(
            "tridiagonal",
            lambda dialect, tile=tile, sweep=sweep: (tile if dialect == "cu" else sweep).source(dialect),
        )
    for kernel in (ring_kernel(elimination([COMPLEX] * 4, COMPLEX)), spoiling_kernel(REAL), ALARM):
        yield kernel._program(1)

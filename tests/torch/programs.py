import numpy as np

from distgpu.kernel._program import Program
from distgpu.scan import _single_pass, _sweeps
from distgpu.scan._linear_gradients import first_place_kernel, gradients_operator
from distgpu.scan._lines import Lines
from distgpu.scan._tuning import gpu_block


def programs():
    operator, lines = gradients_operator(np.dtype("f4")), Lines.along((8191, 16384), 1, True, True)
    tile = _single_pass.program(operator, lines, gpu_block(operator, lines), totals=False)
    sweep = _sweeps.program(operator)
    yield Program("gradients", lambda dialect: (tile if dialect == "cu" else sweep).source(dialect))
    yield first_place_kernel(operator)._program(1)

import numpy as np

from distgpu.array._axis_launches import group_program
from distgpu.array._owner import owner_kernel
from distgpu.array._reduce_launches import finish_program, program
from distgpu.kernel._operators import operator_for
from distgpu.kernel._statistics import statistic_for


def programs():
    yield owner_kernel(np.dtype(np.int32))._program(1)
    yield program(operator_for("sum", np.dtype("c8")), np.dtype("f4"), "cu", rows=8)
    yield program(operator_for("max", np.dtype("f8")), None, "cu")
    yield program(statistic_for("var", np.dtype("f4")), None, "cu")
    yield finish_program(operator_for("max", np.dtype("f4")))
    yield finish_program(statistic_for("argmin", np.dtype("c8")))
    yield group_program(operator_for("sum", np.dtype("f4")), False, 1, 4)
    yield group_program(statistic_for("norm", np.dtype("f2")), False, 4, 1)
    yield group_program(statistic_for("std", np.dtype("f8")), True, 1, 1)

import numpy as np

from distgpu.array._owner import owner_kernel
from distgpu.array._reduce_launches import finish_program, program
from distgpu.kernel._operators import operator_for


def programs():
    yield owner_kernel(np.dtype(np.int32))._program(1)
    yield program(operator_for("sum", np.dtype("c8")), np.dtype("f4"), "cu", rows=8)
    yield program(operator_for("max", np.dtype("f8")), None, "cu")
    yield finish_program(operator_for("max", np.dtype("f4")))

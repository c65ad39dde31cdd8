from distgpu.backends._dtypes import as_dtype
from distgpu.comm.collectives._fold import fold_kernel
from distgpu.comm.transports._cells import copy_program
from distgpu.comm.transports._shared._transport import allreduce_program, cells_program, exchange_program


def programs():
    for name in ("bool", "int64", "bfloat16", "float64", "complex64"):
        yield fold_kernel(as_dtype(name))._program(1)
        yield allreduce_program("cu", as_dtype(name))
    yield exchange_program("cu")
    yield cells_program("cu", 2)
    yield copy_program(4)

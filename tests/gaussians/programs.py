import numpy as np

from distgpu.gaussians import _draws, _expand, _grow, _noise, _relocate, _relocation, _weights
from distgpu.gaussians._pass import Pass
from distgpu.kernel._program import Program, skeleton
from distgpu.rows import _buckets, _indices, _row_sums


def programs():
    """Those of the Gaussians, and of the index halo that carries their rows."""
    passes = [
        x for module in (_draws, _weights, _relocate, _grow) for x in vars(module).values() if type(x) is Pass
    ]
    kernels = [
        *(one.kernel for one in passes),
        _noise.NOISE,
        _relocation.split_kernel(*map(np.dtype, ("float32", "float64", "int32"))),
        _buckets.DEAL,
        _indices.OFFSET,
        _indices.widen(np.dtype("int32")),
        _row_sums.row_sums("dg_float16"),
    ]
    gpu_only = Program("expand", lambda _: _expand.EXPAND.source("cu"))
    return [skeleton("rows/rows"), gpu_only, *(kernel._program(1) for kernel in kernels)]

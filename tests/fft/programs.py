import numpy as np

from distgpu.fft._kernels import kernels


def programs():
    return [kernel._program(1) for dtype in "fd" for kernel in kernels(np.dtype(dtype))]

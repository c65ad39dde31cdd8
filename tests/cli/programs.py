"""The kernels of the command line and of the files that it converts."""

from distgpu.cli._picture import SPLAT
from distgpu.gaussians._files._codebook import HISTOGRAM
from distgpu.gaussians._files._exp_log import SCALES
from distgpu.gaussians._files._palette import round_kernel
from distgpu.gaussians._files._sog_curves import CURVES


def programs():
    yield SPLAT._program(1)
    yield SCALES._program(1)
    yield from (kernel._program(1) for kernel in (CURVES, HISTOGRAM, round_kernel(48)))

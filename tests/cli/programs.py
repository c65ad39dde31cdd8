"""The kernels of the command line and of the files that it converts."""

from distgpu.cli._picture import SPLAT
from distgpu.gaussians._files._splat import SCALES


def programs():
    yield SPLAT._program(1)
    yield SCALES._program(1)

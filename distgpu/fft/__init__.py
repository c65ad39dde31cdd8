"""Fourier transforms of distributed arrays."""

from distgpu.fft import _numpy
from distgpu.fft._functions import fftn, ifftn, irfftn, rfftn
from distgpu.fft._plan import Plan

__all__ = ["Plan", "fftn", "ifftn", "irfftn", "rfftn"]

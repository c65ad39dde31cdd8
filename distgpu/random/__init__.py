"""Random arrays that have the same bits on any ranks, layout and backend."""

from distgpu.random._choice import choice
from distgpu.random._fill import normal, uniform
from distgpu.random._pass import Pass
from distgpu.random._sampler import Keys, Sampler, summing
from distgpu.random._tuning import STRIPES

__all__ = ["choice", "normal", "uniform"]

"""PyTorch glue: scans with gradients, gsplat's MCMC strategy over all ranks, and what a trainer needs."""

from distgpu.torch._allreduce import allreduce
from distgpu.torch._conversion import from_gaussians, to_gaussians
from distgpu.torch._linear_scan import linear_scan
from distgpu.torch._process_group import init_process_group
from distgpu.torch._scans import cumsum, logcumsumexp
from distgpu.torch._strategy import MCMCStrategy

__all__ = [
    "MCMCStrategy",
    "allreduce",
    "cumsum",
    "from_gaussians",
    "init_process_group",
    "linear_scan",
    "logcumsumexp",
    "to_gaussians",
]

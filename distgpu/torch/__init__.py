"""PyTorch glue: scans and collectives with gradients, gsplat's MCMC strategy, and what a trainer needs."""

from distgpu.torch._allreduce import allreduce
from distgpu.torch._collectives import allgather, alltoall, reduce_scatter
from distgpu.torch._conversion import from_gaussians, to_gaussians
from distgpu.torch._exchange import exchange
from distgpu.torch._linear_scan import linear_scan
from distgpu.torch._process_group import init_process_group
from distgpu.torch._scans import cumsum, logcumsumexp
from distgpu.torch._strategy import MCMCStrategy

__all__ = [
    "MCMCStrategy",
    "allgather",
    "allreduce",
    "alltoall",
    "cumsum",
    "exchange",
    "from_gaussians",
    "init_process_group",
    "linear_scan",
    "logcumsumexp",
    "reduce_scatter",
    "to_gaussians",
]

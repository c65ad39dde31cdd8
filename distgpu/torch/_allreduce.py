"""A sum over the ranks that autograd can differentiate."""

from __future__ import annotations

from typing import Any

import torch

from distgpu.comm import Communicator


class _Sum(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, comm: Communicator, x: torch.Tensor, replicated: bool, reproducible: bool
    ) -> Any:
        context.call = comm, replicated, reproducible
        return comm.allreduce(x.detach(), reproducible=reproducible)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor, None, None]:
        comm, replicated, reproducible = context.call
        return (
            None,
            gradient if replicated else allreduce(comm, gradient, reproducible=reproducible),
            None,
            None,
        )


def allreduce(
    comm: Communicator, x: torch.Tensor, *, replicated: bool = False, reproducible: bool = False
) -> torch.Tensor:
    """The sum of every rank's `x`, on every rank. Collective, and so is its backward pass.

    Gradients are those of the sum of all ranks' losses. If every rank computes the same loss from the result,
    pass `replicated=True`: the gradients are then those of that one loss, and need no communication.
    """
    return _Sum.apply(comm, x, replicated, reproducible)

"""The scans of `distgpu.torch` in float32, forward and backward, beside torch's and accelerated-scan's.

The copy moves as many bytes as one pass must. Several ranks split each row, and are timed beside a scan of
one piece alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from distgpu.cli._bench._timing import Call, Row, cupy_of, measure_each, optional
from distgpu.comm import Communicator

_ARRAYS = {"cumsum": (2, 2), "logcumsumexp": (2, 4), "linear_scan": (3, 5)}
"""How many each pass reads or writes, forward and backward."""


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    torch: Any = optional("torch")
    if torch is None:
        return
    on_gpu = cupy_of(comm) is not None and torch.cuda.is_available()
    bits = 16 if quick else 27 if on_gpu else 22
    shapes = {f"2^{bits} in rows of 16,384": (1 << bits - 14, 1 << 14)}
    if not quick:
        shapes |= {f"2^{bits} in rows of 1,024": (1 << bits - 10, 1024), "8 rows of 128": (8, 128)}
    for case, (rows, length) in shapes.items():
        shape, place = (rows, 1, length // comm.size), f"cuda:{comm.device}" if on_gpu else "cpu"
        a, b, gradient = (torch.rand(shape, device=place) for _ in range(3))
        count = 100 if rows * length < 1 << 16 else 10 if on_gpu else 1
        timed = functools.partial(measure_each, comm, count=count)
        for name, moved in _ARRAYS.items():
            inputs = [x.requires_grad_() for x in ([a, b] if name == "linear_scan" else [b])]
            scans = _scans(torch, comm, name, on_gpu).items()
            times = {who: [*map(timed, _passes(torch, scan, inputs, gradient))] for who, scan in scans}
            for at, direction in enumerate(("forward", "backward")):
                peers = {who: both[at] for who, both in times.items()}
                target, source = torch.zeros((2, b.numel() * moved[at] // 2), device=place)
                peers["copy"] = timed(functools.partial(target.copy_, source))
                yield Row(f"{name}, {direction}, {case}", peers.pop("ours"), peers)


def _scans(torch: Any, comm: Communicator, name: str, on_gpu: bool) -> dict[str, Callable[..., Any]]:
    import distgpu.torch

    ours = getattr(distgpu.torch, name)
    scans: dict[str, Callable[..., Any]] = {"ours": functools.partial(ours, comm=comm)}
    if comm.size > 1:
        scans["one piece"] = ours
    elif name != "linear_scan":
        scans["torch"] = functools.partial(getattr(torch, name), dim=-1)
    elif on_gpu and (triton_scan := optional("accelerated_scan.scalar")):
        scans["accelerated-scan"] = triton_scan.scan
    return scans


def _passes(torch: Any, scan: Callable[..., Any], inputs: list[Any], gradient: Any) -> tuple[Call, Call]:
    forward = functools.partial(scan, *inputs)
    return forward, functools.partial(torch.autograd.grad, forward(), inputs, gradient, retain_graph=True)

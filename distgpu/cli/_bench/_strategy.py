"""`distgpu.torch.MCMCStrategy` beside gsplat's, on the same tensors. It needs torch."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from typing import Any

from distgpu.cli._bench._scenes import MOMENTS, millions, revive, trainer, zeroed
from distgpu.cli._bench._timing import Row, cupy_of, measure, optional
from distgpu.comm import Communicator, device_of

_GPU_COUNTS = (1_000_000, 4_000_000, 16_000_000, 2**25)
_SAMPLED_ON_HOST = 2**24
"""Above this many rows gsplat takes seconds."""

_LARGEST = 100_000_000


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    torch: Any = optional("torch")
    if torch is None:
        return
    on_gpu = cupy_of(comm) is not None and torch.cuda.is_available()
    gsplat = optional("gsplat") if on_gpu and comm.size == 1 else None
    zeros = functools.partial(torch.zeros, device=f"cuda:{comm.device}" if on_gpu else "cpu")
    ours = importlib.import_module("distgpu.torch").MCMCStrategy(cap_max=2**62, comm=comm)
    for total in [50_000] if quick else _GPU_COUNTS if on_gpu else [1_000_000]:
        yield from _cases(comm, torch, zeros, ours, gsplat, total)
        torch.cuda.empty_cache()
    if on_gpu and not quick and torch.cuda.mem_get_info()[0] > 300 * _LARGEST:
        params = zeroed(_LARGEST // comm.size, zeros)
        again = functools.partial(revive, params, comm.rank)
        seconds = measure(comm, lambda: ours._relocate_gs(params, {}), before=again)
        yield Row(f"relocate without moments, {millions(_LARGEST)}", seconds, {})


def _cases(comm: Communicator, torch: Any, zeros: Any, ours: Any, gsplat: Any, total: int) -> Iterator[Row]:
    count = total // comm.size
    params, moments = zeroed(count, zeros), {key: zeroed(count, zeros) for key in MOMENTS}
    model: list[Any] = []
    # A short call is mostly Python, whose time needs more runs to settle.
    runs = 31 if total <= 4_000_000 and not device_of(comm).is_host else 9

    def again() -> None:
        revive(params, comm.rank)
        model[:] = trainer(torch, params, moments)

    def timed(call: Any, repeats: int) -> float:
        return measure(comm, lambda: call(*model), before=again, repeats=repeats)

    for case, method in (("relocate", "_relocate_gs"), ("grow 5%", "_add_new_gs")):
        peers = {}
        if gsplat:
            theirs = gsplat.MCMCStrategy(cap_max=2**62)
            call = functools.partial(
                getattr(theirs, method), binoms=theirs.initialize_state()["binoms"].cuda()
            )
            peers["gsplat"] = timed(call, 1 if total > _SAMPLED_ON_HOST else runs)
        if case != "relocate":
            tensors = [tensor for fields in (params, *moments.values()) for tensor in fields.values()]
            peers["copy"] = timed(lambda *_, tensors=tensors: [tensor.clone() for tensor in tensors], runs)
        yield Row(f"{case}, {millions(total)}", timed(getattr(ours, method), runs), peers)

    again()
    ours.check_sanity(*model)
    peers = {}
    if gsplat:
        peers["gsplat"] = measure(comm, lambda: gsplat.strategy.ops.inject_noise_to_position(*model, {}, 1.0))
    seconds = measure(comm, lambda: ours.step_post_backward(*model, {}, 1, {}, lr=2e-6))
    yield Row(f"noise, {millions(total)}", seconds, peers)

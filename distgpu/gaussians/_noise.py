"""The Langevin noise on the means: one kernel, with the random numbers made inside it. See noise.h."""

from __future__ import annotations

import functools

from distgpu.backends._buffer import mark_written
from distgpu.backends._device import Device
from distgpu.gaussians._scene import Scene, main_arguments
from distgpu.kernel._kernel import Kernel
from distgpu.plan._plan import Plan
from distgpu.plan._region import Region, Slot, scalar

NOISE = Kernel(
    "float* means, const float* log_scales, const float* quats, const float* logits, int64_t first,"
    "float scale, uint32_t step, uint64_t seed, float steepness, float threshold",
    "dg_add_noise(means + 3 * i, log_scales + 3 * i, quats + 4 * i, logits[i],"
    "dg_philox(seed, first + i, step, DG_PURPOSE_NOISE), scale, steepness, threshold);",
    name="add_noise",
    preamble='#include "gaussians/noise.h"',
)


@functools.lru_cache(maxsize=16)
def noise_plan(device: Device, count: int) -> Plan:
    """Its arguments are those of the kernel."""
    operands: list[Region | Slot] = [*main_arguments(count), *(scalar() for _ in range(6))]
    return Plan(device, operands, [NOISE._step(device, count, *operands)])


def add_noise(
    scene: Scene, first: int, scale: float, step: int, seed: int, steepness: float, threshold: float
) -> None:
    """Queue the kernel. It neither waits nor talks to another rank."""
    addresses = [field.address for field in scene.main]
    with scene.ordered() as stream:
        plan = noise_plan(scene.device, scene.count)
        plan.run(stream, *addresses, first, scale, step, seed, steepness, threshold)
    mark_written(scene.fields["means"])

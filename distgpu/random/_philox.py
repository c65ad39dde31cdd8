"""The parts of Philox's key and counter that a call chooses."""

from __future__ import annotations

from typing import Any

from distgpu._arguments import integer

PURPOSES = {
    "uniform float32": 0x80000000,
    "uniform float64": 0x80000001,
    "normal float32": 0x80000002,
    "normal float64": 0x80000003,
    "choice": 0x80000004,
}
"""Part of what a seed means. They keep clear of the small numbers that users' kernels take."""


def seed_and_step(seed: Any, step: Any) -> tuple[int, int]:
    return integer(seed, "seed", 0, (1 << 64) - 1), integer(step, "step", 0, (1 << 32) - 1)

"""What `inspect` and `convert` share: loading a scene or a checkpoint, and finding its dead rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu import gaussians
from distgpu.backends import to_numpy
from distgpu.comm import Communicator
from distgpu.gaussians import MAIN_FIELDS, SH_COUNTS, Gaussians, read_scene_or_checkpoint


def load(comm: Communicator, path: str, origin: Any, turn: bool) -> tuple[Gaussians, str, Any]:
    """A scene or a checkpoint, with the name of its format and its `meta`."""
    loaded = read_scene_or_checkpoint(comm, path, origin, turn=turn)
    return Gaussians._from_host(comm, loaded.arrays, loaded.origin), loaded.format, loaded.meta


def degree_of(scene: Gaussians) -> int | None:
    """None if the colours are not spherical harmonics."""
    if "shN" not in scene:
        return 0 if "sh0" in scene else None
    return {(count, 3): degree for degree, count in enumerate(SH_COUNTS)}.get(tuple(scene["shN"].shape[1:]))


def broken_rows(scene: Gaussians) -> NDArray[np.bool_]:
    return gaussians.broken_rows({field.name: to_numpy(scene[field.name]) for field in MAIN_FIELDS})


def faint_rows(scene: Gaussians, opacity: float) -> NDArray[np.bool_]:
    """At or below `opacity`."""
    logits: NDArray[Any] = to_numpy(scene["logit_opacities"]).reshape(-1)
    return logits <= np.float64(math.log(opacity / (1 - opacity)) if opacity else -math.inf)

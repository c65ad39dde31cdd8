"""Whether compressed PLY would visibly move a scene's Gaussians only because its rows are in no order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu._errors import warn
from distgpu.comm import Communicator, collectively
from distgpu.gaussians._files._compressed_write import LOG_SCALE_LIMIT, chunk_bounds, position_errors
from distgpu.gaussians._files._fields import MAIN_FIELDS
from distgpu.gaussians._files._morton import in_morton_order
from distgpu.gaussians._files._quantised import opacity_levels
from distgpu.gaussians._files._share import Share, share_of

# Around this `_smear`, renders of real scenes fall below a PSNR of 40 dB.
_VISIBLE = 0.15
_WORTH_SORTING = 1.25
# Sums of integers do not depend on the split.
_UNITS = 1024


def warn_of_smear(comm: Communicator, path: str, share: Share, bounds: NDArray[Any]) -> None:
    """`bounds` are the share's `chunk_bounds`. Collective."""
    if (smear := _smear(comm, share, bounds)) < _VISIBLE:
        return
    main = list(MAIN_FIELDS)
    ordered = share_of(comm, in_morton_order(comm, {field.name: share.buffers[field.name] for field in main}))
    least = _smear(comm, ordered, chunk_bounds(comm, ordered, main))
    if smear > _WORTH_SORTING * least:
        with collectively(comm, "save"):
            warn(
                f"{path}: rows in this order smear the scene, since a typical Gaussian moves by "
                f"{smear:.0%} of its size; with sort=True (or --sort) it would be {least:.0%}"
            )


def _smear(comm: Communicator, share: Share, bounds: NDArray[Any]) -> float:
    """How far a typical row moves, over its longest axis. Rows count by opacity, and none outweighs many."""
    sums = np.zeros(2, np.int64)
    with collectively(comm, "save"), np.errstate(all="ignore"):
        for rows, arrays in share.pieces(MAIN_FIELDS):
            x, y, z = arrays["log_scales"].T
            sizes = np.exp(np.maximum(np.maximum(x, y), np.maximum(z, -LOG_SCALE_LIMIT)))
            scores = np.log1p(position_errors(share, rows, arrays["means"], bounds) / sizes)
            sound = np.isfinite(scores) & ~np.isnan(arrays["logit_opacities"])
            weights = opacity_levels(arrays["logit_opacities"][sound]).astype(np.int64)
            sums += weights @ np.rint(_UNITS * scores[sound]).astype(np.int64), weights.sum()
    total, weight = comm.allreduce(sums).tolist()
    return math.expm1(total / _UNITS / max(weight, 1))

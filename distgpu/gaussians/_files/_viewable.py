"""Rows as SPZ and GLB need them: with a base colour, a unit rotation, and no NaN."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.gaussians._files._broken import broken_rows, count_not_finite
from distgpu.gaussians._files._fields import MAIN_FIELDS, Arrays
from distgpu.gaussians._files._quantised import normalised, sh0_of
from distgpu.gaussians._files._rgb import RGB, rgb_colours


def finite(values: NDArray[Any]) -> NDArray[Any]:
    """With 0 for what is not."""
    sound = np.isfinite(values)
    return values if sound.all() else np.where(sound, values, 0)


def viewable(rows: Arrays, clamped: Counter[str]) -> Arrays:
    """The standard fields of `rows`, which stay as they are. A broken row becomes transparent."""
    means, log_scales, quats, logits = (rows[field.name] for field in MAIN_FIELDS)
    count_not_finite(rows, broken := broken_rows(rows), clamped)
    if broken.any():
        means, quats, logits = finite(means), finite(quats), np.where(broken, -np.inf, logits)
        log_scales = np.where(log_scales < np.inf, log_scales, 0)
    out = {"means": means, "log_scales": log_scales, "quats": normalised(quats), "logit_opacities": logits}
    if "sh0" not in rows:
        with np.errstate(over="ignore"):
            rows = rows | {"sh0": sh0_of(rgb_colours(rows) if RGB[0] in rows else np.full(means.shape, 0.5))}
    for name in rows.keys() & {"sh0", "shN"}:
        out[name] = rows[name] if np.isfinite(rows[name]).all() else np.nan_to_num(rows[name])
    return out

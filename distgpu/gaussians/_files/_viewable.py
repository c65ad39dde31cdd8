"""Rows as SPZ and GLB need them: with a base colour, a unit rotation, and no NaN."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.gaussians._files._fields import MAIN_FIELDS, Arrays
from distgpu.gaussians._files._quantised import NOT_FINITE, sh0_of
from distgpu.gaussians._files._rgb import RGB, rgb_colours


def any_in_row(flags: NDArray[Any]) -> NDArray[np.bool_]:
    """`any(axis=1)`, which NumPy is slow at for short rows."""
    return functools.reduce(np.logical_or, flags.T)  # type: ignore[no-any-return]


def finite(values: NDArray[Any]) -> NDArray[Any]:
    """With 0 for what is not."""
    sound = np.isfinite(values)
    return values if sound.all() else np.where(sound, values, 0)


def viewable(rows: Arrays, clamped: Counter[str]) -> Arrays:
    """The standard fields of `rows`, which stay as they are. A broken row becomes transparent."""
    means, log_scales, quats, logits = (rows[field.name] for field in MAIN_FIELDS)
    faults = (~np.isfinite(means), ~(log_scales < np.inf), ~np.isfinite(quats), np.isnan(logits)[:, None])
    changed = np.zeros(len(means), bool)
    if any(fault.any() for fault in faults):
        changed = any_in_row(np.hstack(faults))
        means, quats, logits = finite(means), finite(quats), np.where(changed, -np.inf, logits)
        log_scales = np.where(faults[1], 0, log_scales)
    out = {"means": means, "log_scales": log_scales, "quats": _unit(quats), "logit_opacities": logits}
    if "sh0" not in rows:
        with np.errstate(over="ignore"):
            rows = rows | {"sh0": sh0_of(rgb_colours(rows) if RGB[0] in rows else np.full(means.shape, 0.5))}
    for name in rows.keys() & {"sh0", "shN"}:
        out[name] = colours = rows[name]
        if not np.isfinite(colours).all():
            changed |= ~np.isfinite(colours).all(axis=(1, 2))
            out[name] = np.nan_to_num(colours)
    clamped[NOT_FINITE] += int(np.count_nonzero(changed))
    return out


def _unit(quats: NDArray[Any]) -> NDArray[np.float64]:
    """The identity for zeros."""
    columns = quats.T.astype(np.float64, order="C")
    w, x, y, z = columns
    length = np.sqrt(w * w + x * x + y * y + z * z)
    w[length == 0] = 1
    length[length == 0] = 1
    columns /= length
    return columns.T

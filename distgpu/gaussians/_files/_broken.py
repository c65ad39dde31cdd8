"""Rows with NaNs and infinities, which only plain PLY and checkpoints can hold."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.gaussians._files._fields import MAIN_FIELDS, Arrays
from distgpu.gaussians._files._rgb import RGB


def any_in_row(flags: NDArray[Any]) -> NDArray[np.bool_]:
    """`any(axis=1)`, which NumPy is slow at for short rows."""
    return functools.reduce(np.logical_or, flags.T)  # type: ignore[no-any-return]


def broken_rows(rows: Arrays) -> NDArray[np.bool_]:
    """An infinite logit is no fault, nor is a log-scale of -inf."""
    means, log_scales, quats, logits = (rows[field.name] for field in MAIN_FIELDS)
    broken: NDArray[np.bool_] = np.isnan(logits).reshape(-1)
    for sound in (np.isfinite(means), log_scales < np.inf, np.isfinite(quats)):
        if not sound.all():
            broken |= any_in_row(~sound)
    return broken


def count_not_finite(rows: Arrays, broken: NDArray[np.bool_], clamped: Counter[str]) -> None:
    """Count the `broken` rows, and those with such colours, among a save's losses."""
    for name in rows.keys() & ({"sh0", "shN"} if "sh0" in rows else RGB):
        if not (sound := np.isfinite(rows[name])).all():
            broken = broken | ~sound.reshape(len(sound), -1).all(axis=1)
    clamped["the NaNs and infinities"] += int(np.count_nonzero(broken))

"""2-D Gaussians for the formats and pictures that know only three scales."""

from __future__ import annotations

from typing import Any

import numpy as np

from distgpu.backends import copy_to, on_host, view


def with_three_scales(log_scales: Any) -> Any:
    """Themselves, or a copy on their device in which the third scale is zero."""
    if (given := view(log_scales)).shape[1:] != (2,):
        return log_scales
    padded = np.pad(on_host(given), [(0, 0), (0, 1)], constant_values=-np.inf)
    return copy_to(given.device, view(padded)).owner

"""Load a scene: the steps that the ranks take together."""

from __future__ import annotations

import os
from typing import Any

from distgpu.comm import Communicator, collectively
from distgpu.files import shared_source
from distgpu.gaussians._files._fields import MEANS, Arrays
from distgpu.gaussians._files._formats import FORMATS
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._recentre import WIDE_MEANS, as_wanted, recentre
from distgpu.gaussians._files._recognise import recognise


def read_scene(comm: Communicator, path: str | os.PathLike[str], centre: Any = None) -> tuple[Arrays, Origin]:
    """This rank's rows of a PLY, compressed PLY or .splat file, cut as `numpy.array_split` cuts. Collective.

    The fields are float32 `means` (n, 3), `log_scales` (n, 3), `quats` (n, 4), `logit_opacities` (n,),
    `sh0` (n, 1, 3) and `shN` (n, K, 3), and one for each other property. `centre` is the `origin` of
    `Gaussians.load`.
    """
    with collectively(comm, "load") as facts:
        facts["origin"] = wanted = as_wanted(centre)
    means = MEANS if wanted is None else WIDE_MEANS
    with shared_source(comm, "load", path) as source:
        with collectively(comm, "load"):
            read = FORMATS[recognise(source)].read
        arrays, origin = read(comm, source, means)
    if arrays["means"].dtype != MEANS.dtype:
        origin = recentre(comm, source.path, arrays, origin, wanted)
    return arrays, origin

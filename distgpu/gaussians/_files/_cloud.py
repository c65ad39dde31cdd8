"""A point cloud in a PLY file, as COLMAP and scanners write it."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.comm import Communicator, collectively
from distgpu.files import Source, shared_source
from distgpu.gaussians._files._fields import MEANS, Field
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._ply_header import Header
from distgpu.gaussians._files._ply_load import read_ply
from distgpu.gaussians._files._recentre import WIDE_MEANS
from distgpu.gaussians._files._rgb import RGB, rgb_colours


def read_cloud(
    comm: Communicator, path: str | bytes | os.PathLike[str]
) -> tuple[NDArray[Any], NDArray[np.float64] | None, Origin]:
    """This rank's even share of the points, their colours with white at 1, and their origin. Collective."""
    with shared_source(comm, "from_points", os.fsdecode(path)) as source:
        with collectively(comm, "from_points"):
            if source.read(0, 3) != b"ply":
                raise source.error("not a PLY file; read its points yourself, and pass them as an array")
        arrays, origin = read_ply(comm, source, WIDE_MEANS, _cloud_fields)
    with collectively(comm, "from_points"):
        return arrays["means"], rgb_colours(arrays) if RGB[0] in arrays else None, Origin().at(origin.point())


def _cloud_fields(source: Source, header: Header) -> list[Field]:
    properties = header.elements["vertex"].properties
    if missing := [name for name in MEANS.properties if name not in properties]:
        raise source.error(f"not a point cloud: it lacks the properties {', '.join(missing)}")
    channels = RGB if properties.keys() >= {*RGB} else ()
    return [MEANS, *(Field(name, properties[name].newbyteorder("="), (), (name,)) for name in channels)]

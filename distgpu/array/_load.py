"""Reading a `DistArray` from a file."""

from __future__ import annotations

import os
from typing import Any

from distgpu.array._dist_array import DistArray, allocate
from distgpu.array._keywords import make_layout
from distgpu.array._npy_read import NpyFile
from distgpu.backends import as_dtype
from distgpu.comm import Communicator, check_communicator, collective, collectively, device_of
from distgpu.files import shared_source


@collective
def load(comm: Communicator, path: str | os.PathLike[str], **layout: Any) -> DistArray:
    """Read a .npy file of any memory and byte order, each rank its own block. Collective.

    Ghost cells are zero. The layout keywords are `grid`, `cuts`, `like`, `halo` and `periodic`.
    """
    check_communicator(comm, "load")
    with shared_source(comm, "load", path) as source, collectively(comm, "load") as facts:
        file = NpyFile(source)
        cells = make_layout(file.shape, comm.rank, comm.size, layout)
        facts.update(cells.facts())
        result = allocate(comm, cells, as_dtype(file.dtype), device_of(comm), device_of(comm).library)
        file.read(cells.box, result._buffer)
    return result

"""What reading and writing HDF5 share: h5py, and the names of the format in docs/array-files.md."""

from __future__ import annotations

from typing import Any

from distgpu._errors import import_extra

VERSION = 1

VERSION_KEY, META_KEY, DTYPE_KEY = "distgpu_format", "meta", "distgpu_dtype"
"""Attributes: two of the file, and one of a field whose dtype HDF5 lacks."""

VTK_GROUP, NUMBERED_GROUP = "VTKHDF", "distgpu"

BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
"""How netCDF-4 starts the name of a dimension scale that has no values."""


def import_h5py() -> Any:
    return import_extra("h5py", "HDF5 files need h5py", "pip install 'distgpu[hdf5]'")

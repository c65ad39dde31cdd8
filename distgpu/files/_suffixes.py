"""File names that promise a format. Other programs go by the name, and fail on other contents."""

from __future__ import annotations

import os

from distgpu._errors import warn

_FORMATS = {
    "arrays": "npy npz h5 hdf hdf5 he5 nc nc4 cdf mat fits zarr bp nii nrrd mha grib pt pth safetensors",
    "meshes": "vtk vti vtp vtr vts vtu vtm pvd pvti vtkhdf xdmf xmf cgns exo silo",
    "scenes": "ply splat spz sog ksplat lcc glb gltf obj stl fbx usd usda usdc usdz las laz pcd e57 xyz",
    "tables": "csv tsv xls xlsx parquet feather arrow sqlite pkl pickle joblib",
    "text": "txt json yaml yml toml xml html htm pem",
    "pictures": "png jpg jpeg gif bmp tif tiff webp exr svg pdf mp4",
    "archives": "zip gz tgz tar bz2 xz zst lz4 7z",
}
"""Not .bin, .dat, .ckpt and their like, which say nothing of the contents."""

_PROMISING = {f".{suffix}" for suffixes in _FORMATS.values() for suffix in suffixes.split()}


def warn_of_name(path: str, contents: str, *fitting: str) -> None:
    """Warn if `path` is named for a format, and has none of the `fitting` suffixes.

    In a collective call it belongs inside `collectively`, since a rank may have made warnings errors.
    """
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _PROMISING and suffix not in fitting:
        warn(f"{path} will hold {contents}, not what {suffix} stands for; give it a name like *{fitting[0]}")

"""Reading a `DistArray` from a file, whose format is known by its contents."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distgpu._arguments import expect
from distgpu._errors import BadType, BadValue, FormatError, named
from distgpu.array._dist_array import DistArray, allocate
from distgpu.array._hdf5_read import is_hdf5, open_hdf5
from distgpu.array._keywords import make_layout
from distgpu.array._layout import lengths
from distgpu.array._move import store
from distgpu.array._npy_header import is_npy, open_npy
from distgpu.array._out import check_distributed_out
from distgpu.array._stored_array import StoredArray
from distgpu.array._views import check_writable
from distgpu.backends import as_dtype
from distgpu.comm import Communicator, check_communicator, collective, collectively, device_of
from distgpu.files import Source, shared_source

_OTHER_FORMATS = {
    b"PK": "; it is a zip archive such as .npz, so unpack it first",
    b"CDF": "; it is netCDF-3, which `nccopy -k nc4` converts",
    b"\x1f\x8b": "; it is compressed with gzip, so unpack it first",
    b"<?xml": "; if it is the index of a series, name a step's file, as `Series.paths` lists them",
}


@collective
def load(
    comm: Communicator,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    out: DistArray | None = None,
    **layout: Any,
) -> DistArray:
    """Read a .npy file, or the array `name` of an HDF5 or netCDF-4 file, each rank its own block. Collective.

    `name` may be left out if there is only one. The result takes the layout keywords of `zeros`, and its
    ghost cells are zero. Or it is `out`, which has the file's shape and dtype, and keeps its ghost cells.
    """
    check_communicator(comm, "load")
    if isinstance(out, DistArray) and out._through:
        out._through(lambda cells: load(comm, path, name=name, out=cells, **layout))
        return out
    with (
        shared_source(comm, "load", path) as source,
        collectively(comm, "load", name=name, out=out is not None) as facts,
        open_array(source, name) as stored,
    ):
        dtype, device = as_dtype(stored.dtype), device_of(comm)
        if out is None:
            cells = make_layout(stored.shape, comm.rank, comm.size, layout)
            result = allocate(comm, cells, dtype, device, device.library)
            block = result._buffer
        else:
            with named("load"):
                _check_out(comm, out, stored, layout)
            # A fault can show as late as the last byte, and `out` must then be as it was.
            result, cells = out, out._layout
            block = out._buffer.device.empty(lengths(cells.box), dtype)
        facts.update(cells.facts())
        stored.read(cells.box, block)
    if out is not None:
        if block.size:
            store(out._buffer, block)
        out._wrote()
    return result


def _check_out(comm: Communicator, out: DistArray, stored: StoredArray, layout: dict[str, Any]) -> None:
    check_distributed_out(out, comm)
    if layout:
        raise BadValue(f"out gives the layout, so leave out {', '.join(layout)}")
    if out.shape != stored.shape:
        raise BadValue(f"out has the shape {out.shape}, and the array in the file {stored.shape}")
    if out.dtype != (dtype := as_dtype(stored.dtype)):
        raise BadType(f"out has dtype {out.dtype}, and the array in the file {dtype}")
    check_writable(out, "out")


@collective
def load_meta(comm: Communicator, path: str | os.PathLike[str]) -> Any:
    """The `meta` that `save` or `Series.write` was given, on every rank. Collective."""
    check_communicator(comm, "load_meta")
    with shared_source(comm, "load_meta", path) as source, collectively(comm, "load_meta"):
        if not is_hdf5(source):
            raise source.error("it is not an HDF5 file from dg.save, so it has no meta")
        with open_hdf5(source) as file:
            return file.meta()


def array_names(source: Source) -> list[str | None]:
    """What `open_array` takes for each array of a .npy, HDF5 or netCDF-4 file. Not collective."""
    if is_npy(source):
        return [None]
    with open_hdf5(source) as file:
        return [*file.names()]


@contextmanager
def open_array(source: Source, name: str | None) -> Iterator[StoredArray]:
    """Not collective."""
    if name is not None:
        expect("name", name, str)
    if is_npy(source):
        if name is not None:
            raise BadValue(f"{source.path} is a .npy file, whose one array has no name: leave out {name!r}")
        yield open_npy(source)
    elif is_hdf5(source):
        with open_hdf5(source) as file:
            yield file.array(name)
    else:
        front = source.read(0, max(map(len, _OTHER_FORMATS)))
        hint = next((hint for start, hint in _OTHER_FORMATS.items() if front.startswith(start)), "")
        raise FormatError(f"{source.path} is not a .npy file, nor HDF5 or netCDF-4{hint}")

"""Save a scene: the steps that the ranks take together."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from distgpu._errors import as_path
from distgpu.array._shared_file import check_writable, shared_file
from distgpu.comm._agreement import agreed
from distgpu.comm._objects import allgather_objects, broadcast_object
from distgpu.gaussians._files._compressed_write import chunk_bounds, encode_compressed
from distgpu.gaussians._files._fields import Origin
from distgpu.gaussians._files._formats import output_format
from distgpu.gaussians._files._layout import extra_layout, standard_layout
from distgpu.gaussians._files._morton import in_morton_order
from distgpu.gaussians._files._ply_write import encode_plain
from distgpu.gaussians._files._share import Share, field_buffers
from distgpu.gaussians._files._splat import encode_splat

if TYPE_CHECKING:
    from distgpu.comm import Communicator


def write_scene(
    comm: Communicator,
    path: str | os.PathLike[str],
    fields: Mapping[str, Any],
    origin: Origin | None = None,
    *,
    sort: bool = False,
) -> None:
    """Save every rank's rows in the format that the name tells. Collective. The arrays may lie anywhere.

    Rows go in rank order, or with `sort` in Morton order. With the `origin` of a load, the file gets its
    comments and its order of properties.
    """
    with agreed(comm, "save", sort=bool(sort)) as facts:
        facts["path"] = path = as_path(path)
        kind = output_format(path)
    origin = broadcast_object(comm, origin) or Origin()
    with agreed(comm, "save") as facts:
        buffers = field_buffers(fields)
        standard = standard_layout(buffers)
        extra = extra_layout(buffers, origin) if kind == "ply" else []
        facts["fields"] = ", ".join(f"{f.name} {f.dtype.name}{list(f.shape)}" for f in standard + extra)
    if sort:
        buffers = in_morton_order(comm, {field.name: buffers[field.name] for field in standard + extra})
    counts = allgather_objects(comm, buffers["means"].shape[0])
    share = Share(buffers, range(sum(counts[: comm.rank]), sum(counts[: comm.rank + 1])), sum(counts))

    bounds = chunk_bounds(comm, share, standard) if kind == "compressed" else None
    with agreed(comm, "save"):
        if bounds is not None:
            encoded = encode_compressed(share, standard, bounds, origin)
        elif kind == "splat":
            encoded = encode_splat(comm._device, share, standard)
        else:
            encoded = encode_plain(share, standard, extra, origin)
    with shared_file(comm, path, encoded.size) as file:
        if comm.rank == 0:
            file.write(0, encoded.header)
        for offset, data in encoded.parts:
            file.write(offset, data)


def check_output(comm: Communicator, path: str) -> None:
    """Raise now, before long work, if no scene can be saved as `path`. Collective."""
    with agreed(comm, "save", path=path):
        output_format(as_path(path))
    check_writable(comm, path)


def omitted_fields(path: str, fields: Mapping[str, Any]) -> list[str]:
    """The fields with values for which the format of `path` has no place."""
    kind, buffers = output_format(path), field_buffers(fields)
    kept = {field.name for field in standard_layout(buffers)} - ({"shN"} if kind == "splat" else set())
    held = (name for name, buffer in buffers.items() if 0 not in buffer.shape[1:])
    return [] if kind == "ply" else [name for name in held if name not in kept]

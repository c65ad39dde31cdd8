"""Checkpoints: every field bit for bit, in a file that does not tell how many ranks wrote it."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu._errors import as_path
from distgpu.backends import HOST, Buffer, on_host
from distgpu.comm import Communicator, allgather_objects, broadcast_object, collectively, even_share
from distgpu.files import (
    SharedFile,
    Source,
    check_same_meta,
    dtype_to_json,
    meta_to_json,
    shared_file,
    shared_source,
    warn_of_name,
)
from distgpu.gaussians._files._checkpoint_header import Contents, Table, compose_head, parse_head
from distgpu.gaussians._files._checksum import joined_crc
from distgpu.gaussians._files._fields import Arrays
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._pieces import pieces
from distgpu.gaussians._files._share import FETCH_BYTES, field_buffers


def write_checkpoint(
    comm: Communicator,
    path: str | os.PathLike[str],
    fields: Mapping[str, Any],
    origin: Origin | None = None,
    meta: Any = None,
) -> None:
    """Save every rank's rows, in rank order. Collective. Off rank 0, `meta` is rank 0's or None."""
    with collectively(comm, "save_checkpoint") as facts:
        facts["path"] = path = as_path(path)
        facts["origin"] = (origin or Origin()).point()
        buffers = field_buffers(fields)
        described = [
            {
                "name": name,
                "dtype": dtype_to_json(buffer.dtype, f"save_checkpoint: {name}"),
                "shape": buffer.shape[1:],
            }
            for name, buffer in buffers.items()
        ]
        facts["fields"] = ", ".join(sorted(f"{n} {b.dtype}{list(b.shape[1:])}" for n, b in buffers.items()))
        mine = meta_to_json(meta, "save_checkpoint")
    described, origin, stored = broadcast_object(comm, (described, origin, mine))
    counts = allgather_objects(comm, buffers["means"].shape[0])
    with collectively(comm, "save_checkpoint"):
        check_same_meta(mine, stored, "save_checkpoint")
        head, contents = compose_head(sum(counts), described, origin or Origin(), stored)
        warn_of_name(path, "a distgpu checkpoint", ".ckpt")

    first = sum(counts[: comm.rank])
    with shared_file(comm, path, contents.size) as file:
        with collectively(comm, "save_checkpoint"):
            crcs = [_write_rows(file, table, buffers[table.name], first) for table in contents.tables]
        checksums = _checksums(comm, contents, crcs, counts[comm.rank])
        if comm.rank == 0:
            file.write(0, head)
            file.write(contents.checksums, checksums)


def read_checkpoint(comm: Communicator, path: str | os.PathLike[str]) -> tuple[Arrays, Origin, Any]:
    """This rank's rows, cut as `numpy.array_split` cuts; the scene's origin; and `meta`. Collective."""
    with shared_source(comm, "load_checkpoint", path) as source:
        with collectively(comm, "load_checkpoint"):
            contents = parse_head(source)
            rows = even_share(contents.count, comm.rank, comm.size)
            arrays = {t.name: HOST.array((len(rows), *t.shape), t.dtype) for t in contents.tables}
            crcs = [_read_rows(source, table, arrays[table.name], rows.start) for table in contents.tables]
            expected = np.frombuffer(source.read(contents.checksums, source.size), "<u4")
        found = _checksums(comm, contents, crcs, len(rows))
        with collectively(comm, "load_checkpoint"):
            if damaged := [contents.tables[number].name for number in np.flatnonzero(found != expected)]:
                raise source.error(f"damaged: the checksum is wrong for {', '.join(damaged)}")
    return arrays, contents.origin, contents.meta


def _write_rows(file: SharedFile, table: Table, buffer: Buffer, first: int) -> int:
    crc = 0
    for place in pieces(buffer.shape[0], table.row_bytes, FETCH_BYTES):
        data = _bytes(np.ascontiguousarray(on_host(buffer[place])))
        file.write(table.offset + (first + place.start) * table.row_bytes, data)
        crc = zlib.crc32(data.data, crc)
    return crc


def _read_rows(source: Source, table: Table, array: NDArray[Any], first: int) -> int:
    crc, data = 0, _bytes(array).data
    for place in pieces(len(data), 1):
        source.read_into(table.offset + first * table.row_bytes + place.start, data[place])
        crc = zlib.crc32(data[place], crc)
    return crc


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _checksums(comm: Communicator, contents: Contents, crcs: list[int], count: int) -> NDArray[Any]:
    """Each whole table's CRC-32, from those of this rank's `count` rows. Collective."""
    ranks = allgather_objects(comm, (crcs, count))
    whole = [
        joined_crc((theirs[number], rows * table.row_bytes) for theirs, rows in ranks)
        for number, table in enumerate(contents.tables)
    ]
    return np.array(whole, "<u4")

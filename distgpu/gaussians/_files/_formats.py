"""The table of scene formats."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from distgpu._errors import BadValue
from distgpu.comm import Communicator, collectively
from distgpu.files import Source
from distgpu.gaussians._files._compressed_write import chunk_bounds, encode_compressed
from distgpu.gaussians._files._fields import Arrays, Field
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._ply_load import read_ply
from distgpu.gaussians._files._ply_write import encode_plain
from distgpu.gaussians._files._recognise import FOREIGN
from distgpu.gaussians._files._share import Encoded, Save
from distgpu.gaussians._files._smear import warn_of_smear
from distgpu.gaussians._files._splat import encode_splat, read_splat


class Format(NamedTuple):
    """Both of its functions are collective."""

    read: Callable[[Communicator, Source, Field], tuple[Arrays, Origin]]
    encode: Callable[[Communicator, Save], Encoded]
    whole: bool
    """Whether it holds any field, and not only the standard ones."""

    lacks: tuple[str, ...] = ()
    """Among those."""


def _compressed(comm: Communicator, save: Save) -> Encoded:
    bounds = chunk_bounds(comm, save.share, save.layout)
    if not save.sorted:
        warn_of_smear(comm, save.path, save.share, bounds)
    with collectively(comm, "save"):
        return encode_compressed(save.share, save.layout, bounds, save.origin)


FORMATS = {
    ".compressed.ply": Format(read_ply, _compressed, False),
    ".splat": Format(read_splat, encode_splat, False, ("shN",)),
    ".ply": Format(read_ply, encode_plain, True),
}


def output_format(path: str) -> Format:
    """The format that other programs expect under this name. Raises if it is one that is not written."""
    ends = path.lower().endswith
    if suffix := next(filter(ends, (*FOREIGN, ".gz", ".zip")), None):
        raise BadValue(
            f"cannot write {path}: scenes are saved as .ply, .compressed.ply or .splat, not {suffix}"
        )
    return FORMATS[next(filter(ends, FORMATS), ".ply")]

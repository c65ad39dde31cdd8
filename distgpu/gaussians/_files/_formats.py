"""The table of scene formats."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

from distgpu._errors import BadValue
from distgpu.comm import Communicator, collectively
from distgpu.files import Source
from distgpu.gaussians._files._compressed_write import chunk_bounds, encode_compressed
from distgpu.gaussians._files._fields import SH_COUNTS, Arrays, Field
from distgpu.gaussians._files._glb_read import read_glb
from distgpu.gaussians._files._glb_write import encode_glb
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._ply_load import read_ply
from distgpu.gaussians._files._ply_write import encode_plain
from distgpu.gaussians._files._share import Encoded, Save
from distgpu.gaussians._files._smear import warn_of_smear
from distgpu.gaussians._files._sog_read import read_sog
from distgpu.gaussians._files._sog_write import HIGHEST_DEGREE, encode_sog
from distgpu.gaussians._files._splat import encode_splat, read_splat
from distgpu.gaussians._files._spz import check_spz, encode_spz, read_spz


class Format(NamedTuple):
    """Both of its functions are collective."""

    read: Callable[[Communicator, Source, Field], tuple[Arrays, Origin]]
    encode: Callable[[Communicator, Save], Encoded]
    whole: bool
    """Whether it holds any field, and not only the standard ones."""

    degree: int = len(SH_COUNTS) - 1
    """The highest of its colours."""

    versions: tuple[int, ...] = ()
    """That it can be written in, the usual one first."""

    axis: str | None = None
    """A half turn about it leads to our frame, and back. Neither function takes that turn itself."""

    keeps_origin: bool = False
    quiet: bool = False
    """Whether programs count on `Gaussians.save` not to warn of its losses."""

    check: Callable[[int | None], None] = lambda version: None
    """Raises if that version cannot be written on this machine."""


def _compressed(comm: Communicator, save: Save) -> Encoded:
    bounds = chunk_bounds(comm, save.share, save.layout)
    if not save.sorted:
        warn_of_smear(comm, save.path, save.share, bounds)
    with collectively(comm, "save"):
        return encode_compressed(save, bounds)


FORMATS = {
    ".compressed.ply": Format(read_ply, _compressed, False, keeps_origin=True, quiet=True),
    ".splat": Format(read_splat, encode_splat, False, degree=0, quiet=True),
    ".spz": Format(read_spz, encode_spz, False, versions=(4, 3), axis="x", check=check_spz),
    ".sog": Format(read_sog, encode_sog, False, HIGHEST_DEGREE, versions=(2,)),
    ".glb": Format(read_glb, encode_glb, True, axis="z", keeps_origin=True),
    ".ply": Format(read_ply, encode_plain, True, keeps_origin=True),
}
_UNWRITTEN = (".ksplat", ".gz", ".zip", "meta.json")


def output_format(path: str) -> Format:
    """The format that other programs expect under this name. Raises if it is one that is not written."""
    ends = path.lower().endswith
    if suffix := next(filter(ends, _UNWRITTEN), None):
        raise BadValue(f"cannot write {path}: scenes are saved as {', '.join(FORMATS)}, not {suffix}")
    return FORMATS[next(filter(ends, FORMATS), ".ply")]


def output_version(path: str, version: Any) -> int | None:
    """The version to write, where the format of `path` has several."""
    versions = (kind := output_format(path)).versions
    if version is None:
        version = versions[0] if versions else None
    elif not isinstance(version, Integral) or version not in versions:
        choice = f"is written in version {' or '.join(map(str, versions))}" if versions else "has no versions"
        raise BadValue(f"cannot write {path} in version {version!r:.40}: its format {choice}")
    kind.check(version)
    return None if version is None else int(version)

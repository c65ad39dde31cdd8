""".splat: no header, and 32 bytes a row."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from distgpu._errors import BadValue
from distgpu.backends import Device
from distgpu.comm import Communicator, collectively, device_of, even_share
from distgpu.files import Part, Source
from distgpu.gaussians._files._broken import count_not_finite
from distgpu.gaussians._files._exp_log import exp_or_log
from distgpu.gaussians._files._fields import MAIN_FIELDS, SH0, Arrays, Field, allocate, sh_rest
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._pieces import read_records
from distgpu.gaussians._files._quantised import (
    Visible,
    level_of,
    logit_of,
    opacity_levels,
    rows_beyond,
    sh0_of,
)
from distgpu.gaussians._files._share import Encoded, Save

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat", "u1", 4)])


def read_splat(comm: Communicator, source: Source, means: Field) -> tuple[Arrays, Origin]:
    with collectively(comm, "load"):
        count, spare = divmod(source.size, _ROW.itemsize)
        if spare:
            raise source.error(f"truncated: {source.size:,} bytes are not whole rows of {_ROW.itemsize}")
        return _read_rows(device_of(comm), source, even_share(count, comm.rank, comm.size), means), Origin()


def _read_rows(device: Device, source: Source, rows: range, means: Field) -> Arrays:
    out = allocate([means, *MAIN_FIELDS[1:], SH0, sh_rest(0)], len(rows))
    for place, records in read_records(source, 0, _ROW, rows):
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
            out["means"][place] = records["mean"]
        out["log_scales"][place] = exp_or_log(device, records["scale"], to_log=True)
        out["quats"][place] = (records["quat"] - 128.0) / 128
        out["logit_opacities"][place] = logit_of(records["rgba"][:, 3])
        out["sh0"][place] = sh0_of(records["rgba"][:, :3] / 255)
    return out


def encode_splat(comm: Communicator, save: Save) -> Encoded:
    with collectively(comm, "save"):
        if not (total := save.share.total):
            raise BadValue("save: a .splat file without rows would be empty; save this scene as .ply")
    return Encoded(b"", total * _ROW.itemsize, _parts(device_of(comm), save))


def _parts(device: Device, save: Save) -> Iterator[Part]:
    for rows, arrays in save.share.pieces([field for field in save.layout if field.name != "shN"]):
        visible, records = Visible(arrays), np.empty(len(rows), _ROW)
        count_not_finite(arrays, visible.broken, save.clamped)
        save.clamped["the base colours"] += rows_beyond(visible.colours, -1 / 255, 1 + 1 / 255)
        records["mean"] = np.nan_to_num(visible.means)
        records["scale"] = np.nan_to_num(exp_or_log(device, visible.log_scales, to_log=False))
        records["rgba"][:, :3] = level_of(visible.colours, 8)
        records["rgba"][:, 3] = opacity_levels(visible.logits)
        records["quat"] = np.minimum(np.floor(128 * visible.unit_quats() + 128.5), 255)
        yield rows.start * _ROW.itemsize, records

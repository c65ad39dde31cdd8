"""Writing SOG 2. Each rank packs its own rows, the ranks share out the images, and rank 0 zips them."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu._errors import BadValue
from distgpu.comm import Communicator, broadcast_object, collectively, device_of, even_share
from distgpu.gaussians._files._broken import count_not_finite
from distgpu.gaussians._files._codebook import Codebook, fit_codebook
from distgpu.gaussians._files._fields import SH_COUNTS, Arrays
from distgpu.gaussians._files._palette import VALUE_LIMIT, fit_palette, padded_width
from distgpu.gaussians._files._pieces import pieces
from distgpu.gaussians._files._quantised import Visible, level_of, opacity_levels, rows_beyond, sh0_of
from distgpu.gaussians._files._share import FETCH_BYTES, Encoded, Save
from distgpu.gaussians._files._sog_curves import LOG1P, odd_curve
from distgpu.gaussians._files._sog_members import zipped
from distgpu.gaussians._files._sog_meta import ENTRIES_A_LINE, META, ROW_LIMIT, entry_limit, row_limit
from distgpu.gaussians._files._webp import encode_webp

# Values are fitted as int16, with these many steps to 1. So they reach 32, and those of `shN` 8.
_STEPS, _SH_STEPS, _LIMIT = 1024, 512, 32767
HIGHEST_DEGREE = 3


def encode_sog(comm: Communicator, save: Save) -> Encoded:
    total = save.share.total
    with collectively(comm, "save"):
        if total > ROW_LIMIT:
            raise BadValue(
                f"save: SOG holds at most {ROW_LIMIT:,} rows, not {total:,}; cut the scene into tiles"
            )
        held = save.layout[-1 - len(save.extra)]
        count = min(held.shape[0], SH_COUNTS[HIGHEST_DEGREE]) if held.name == "shN" and total else 0
        rows = _in_integers(save, count)
    meta: dict[str, Any] = {"version": 2, "asset": {"generator": "distgpu"}, "count": total}
    meta["means"], images = _means(comm, rows.pop("means"))
    scales, colours = fit_codebook(comm, rows["scales"]), fit_codebook(comm, rows["sh0"])
    meta["scales"] = {"codebook": _listed(scales, _STEPS), "files": ["scales.webp"]}
    meta["quats"] = {"files": ["quats.webp"]}
    meta["sh0"] = {"codebook": _listed(colours, _STEPS), "files": ["sh0.webp"]}
    with collectively(comm, "save"):
        images["scales"], images["quats"] = scales.nearest[rows["scales"]], rows["quats"]
        images["sh0"] = np.column_stack([colours.nearest[rows["sh0"]], rows["opacities"]])
    if count:
        meta["shN"], more = _palette(comm, save, rows, count)
        images |= more
    del rows
    side = 4 * (math.isqrt(max(total, 1) - 1) // 4 + 1)
    widths = {name: ENTRIES_A_LINE * count if name == "shN_centroids" else side for name in images}
    files = _encoded(comm, images, widths)
    with collectively(comm, "save"):
        if comm.rank == 0 and total > row_limit(sum(map(len, files.values()))):
            raise BadValue(
                f"save: as SOG, {total:,} rows so much alike would be refused on loading; use .ply"
            )
        archive = zipped({META: json.dumps(meta, separators=(",", ":")).encode()} | files)
    return Encoded(archive, broadcast_object(comm, len(archive)), iter(()))


def _in_integers(save: Save, count: int) -> Arrays:
    """This rank's rows, with `count` coefficients in `shN`. Only the means are still floats."""
    shapes = {
        "means": ((3,), np.float32),
        "scales": ((3,), np.int16),
        "quats": ((4,), np.uint8),
        "opacities": ((), np.uint8),
        "sh0": ((3,), np.int16),
        "shN": ((padded_width(3 * count),), np.int16),
    }
    mine = save.share.rows
    out: Arrays = {name: np.zeros((len(mine), *shape), dtype) for name, (shape, dtype) in shapes.items()}

    def steps(values: NDArray[Any], what: str, unit: int, limit: int) -> NDArray[Any]:
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.rint(values * unit)
        scaled[np.isnan(scaled)] = 0
        save.clamped[what] += rows_beyond(scaled, -limit, limit)
        return scaled.clip(-limit, limit)  # type: ignore[no-any-return]

    for rows, arrays in save.share.pieces(save.layout):
        place, visible = slice(rows.start - mine.start, rows.stop - mine.start), Visible(arrays)
        count_not_finite(arrays, visible.broken, save.clamped)
        out["means"][place] = visible.means
        # Nobody sees the difference between so thin an axis and none, so that is not told.
        out["scales"][place] = steps(
            np.fmax(visible.log_scales, -_LIMIT / _STEPS), "the scales", _STEPS, _LIMIT
        )
        left_out, others = visible.smallest_three()
        out["quats"][place] = np.column_stack([level_of(others, 8), 252 + left_out])
        out["opacities"][place] = opacity_levels(visible.logits)
        out["sh0"][place] = steps(
            sh0_of(visible.colours.clip(-99, 99))[:, 0], "the base colours", _STEPS, _LIMIT
        )
        if count:
            kept = arrays["shN"][:, :count].reshape(len(rows), -1)
            out["shN"][place, : 3 * count] = steps(kept, "shN", _SH_STEPS, VALUE_LIMIT)
    return out


def _means(comm: Communicator, means: NDArray[Any]) -> tuple[dict[str, Any], Arrays]:
    """Broken rows have NaN, and go to a corner of the others' box."""
    device = device_of(comm)
    with collectively(comm, "save"):
        least = [[np.fmin.reduce(sign * axis, initial=np.inf) for axis in means.T] for sign in (1, -1)]
    least = np.nan_to_num(comm.allreduce(np.array(least, np.float64), op="min"), posinf=0)
    with collectively(comm, "save"):
        # Adding zero turns -0, which the order of the comparisons may or may not have left, into +0.
        low, high = odd_curve(device, LOG1P, least * [[1], [-1]] + 0.0)
        # Some readers take an empty range for one of 1, which is harmless at level 0.
        span, levels = np.where(high > low, high - low, 1), np.empty(means.shape, "<u2")
        for place in pieces(len(means), 3 * 8, FETCH_BYTES):
            levels[place] = level_of((odd_curve(device, LOG1P, means[place]) - low) / span, 16)
        images = {"means_l": levels.astype(np.uint8), "means_u": (levels >> 8).astype(np.uint8)}
    return {"mins": low.tolist(), "maxs": high.tolist(), "files": [f"{x}.webp" for x in images]}, images


def _palette(comm: Communicator, save: Save, rows: Arrays, count: int) -> tuple[dict[str, Any], Arrays]:
    share = save.share
    size = min(1 << share.total.bit_length() - 1, entry_limit(2))
    entries, labels = fit_palette(
        comm, rows["shN"], _weights(comm, rows), share.rows.start, share.total, size
    )
    mine = even_share(len(entries), comm.rank, comm.size)
    values = np.ascontiguousarray(entries[mine.start : mine.stop, : 3 * count]).reshape(-1, 3)
    codebook = fit_codebook(comm, values)
    with collectively(comm, "save"):
        pixels = labels.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].copy()
        images = {"shN_centroids": codebook.nearest[values], "shN_labels": pixels}
    part = {"count": len(entries), "bands": SH_COUNTS.index(count), "codebook": _listed(codebook, _SH_STEPS)}
    return part | {"files": [f"{name}.webp" for name in images]}, images


def _weights(comm: Communicator, rows: Arrays) -> NDArray[np.int16]:
    """From each row's opacity times its area, which counts from a 16th to 16 times the usual one."""
    with collectively(comm, "save"):
        x, y, z = rows["scales"].T.astype(np.int32)
        log_areas = x + y + z - np.minimum(np.minimum(x, y), z)
        opacities = rows["opacities"].astype(np.int32)
        sums = np.array([(log_areas * opacities).sum(dtype=np.int64), opacities.sum(dtype=np.int64)])
    weighted, weight = comm.allreduce(sums).tolist()
    with collectively(comm, "save"):
        octave = round(_STEPS * 0.693)
        doublings = (log_areas - weighted // max(weight, 1) + octave // 2) // octave
        cover = opacities << doublings.clip(-4, 4) + 4
        # Renders are better with the root than with the cover itself, or with equal weights.
        return (1 + np.sqrt(cover)).astype(np.int16)  # type: ignore[no-any-return]


def _listed(codebook: Codebook, steps: int) -> list[float]:
    return [round(level / steps, 6) for level in codebook.levels.tolist()]


def _encoded(comm: Communicator, images: Arrays, widths: dict[str, int]) -> dict[str, bytes]:
    """From each rank's part of each image, the files on rank 0. They are empty elsewhere."""
    owners = {name: place % comm.size for place, name in enumerate(images)}
    whole = {name: comm.gather(images.pop(name), root=owner) for name, owner in owners.items()}
    with collectively(comm, "save"):
        mine = (name for name, owner in owners.items() if owner == comm.rank)
        packed = {name: encode_webp(whole.pop(name), widths[name]) for name in mine}
    files = {name: comm.gather(np.frombuffer(packed.pop(name, b""), np.uint8), root=0) for name in owners}
    return {f"{name}.webp": b"" if comm.rank else data.tobytes() for name, data in files.items()}

"""SPZ, by Niantic: six arrays of fixed-point values, compressed."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu._errors import BadValue, warn
from distgpu.comm import Communicator, collectively, even_share
from distgpu.files import Source
from distgpu.gaussians._files._broken import any_in_row
from distgpu.gaussians._files._fields import MAIN_FIELDS, SH0, SH_COUNTS, Arrays, Field, allocate, sh_rest
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._pieces import pieces
from distgpu.gaussians._files._quantised import logit_of, opacity_levels, rows_beyond
from distgpu.gaussians._files._share import Encoded, Save
from distgpu.gaussians._files._spz_container import (
    ANTIALIASED,
    ROW_LIMIT,
    Bytes,
    Header,
    SpzFile,
    compress,
    import_zstandard,
)
from distgpu.gaussians._files._viewable import viewable

# How Brush and splat-transform mark an antialiased scene in a PLY file.
_ANTIALIASED_COMMENT = "comment SplatRenderMode: mip"
_USUAL_BITS, _FEWEST_BITS, _POSITION_BITS = 12, 4, 23
_SH0_UNIT = 0.15
_SH0_VALUES = ((np.arange(256) / 255 - 0.5) / _SH0_UNIT).astype(np.float32)
# Viewers cannot tell more than 5 bits in the first band and 4 in the others, and fewer levels pack better.
_SH_STEPS = np.repeat(np.array([8, 16], np.float32), [9, 3 * SH_COUNTS[-1] - 9])
_ROTATION_UNIT = 511 * math.sqrt(2)


def read_spz(comm: Communicator, source: Source, means: Field) -> tuple[Arrays, Origin]:
    with collectively(comm, "load"):
        header = (file := SpzFile(source)).header
        rows = even_share(header.rows, comm.rank, comm.size)
        packed = file.arrays(rows)
        out = allocate([means, *MAIN_FIELDS[1:], SH0, sh_rest(SH_COUNTS[header.degree])], len(rows))
        for place in pieces(len(rows), 4 * sum(header.widths)):
            _decode(header, [array[place] for array in packed], {name: out[name][place] for name in out})
    comments = (_ANTIALIASED_COMMENT,) if header.flags & ANTIALIASED else ()
    return out, Origin(comments, our_frame=file.our_frame)


def _decode(header: Header, packed: list[Bytes], out: Arrays) -> None:
    positions, opacities, colours, scales, rotations, *rest = packed
    low, middle, high = positions.reshape(-1, 3, 3).transpose(2, 0, 1)
    fixed = high.view(np.int8).astype(np.int32) << 16 | middle.astype(np.int32) << 8 | low
    out["means"][...] = fixed / 2.0**header.fraction_bits
    out["logit_opacities"][...] = logit_of(opacities[:, 0])
    out["sh0"][:, 0] = _SH0_VALUES[colours]
    out["log_scales"][...] = scales / np.float32(16) - 10
    if header.version == 2:
        left_out, (a, b, c) = np.full(len(rotations), 3), rotations.T / 127.5 - 1
    else:
        words = rotations.view("<u4")[:, 0].astype(np.int32)
        left_out, codes = words >> 30 & 3, (words >> 20, words >> 10, words)
        a, b, c = ((code & 511) * (1 - (code >> 8 & 2)) / _ROTATION_UNIT for code in codes)
    root = np.sqrt(np.maximum(0, 1 - (a * a + b * b + c * c)))
    for column, choices in enumerate([(c, c, c, root), (root, a, a, a), (a, root, b, b), (b, b, root, c)]):
        out["quats"][:, column] = np.choose(left_out, choices)
    if rest:
        np.multiply(rest[0].reshape(out["shN"].shape), np.float32(1 / 128), out=out["shN"])
        out["shN"] -= 1


def check_spz(version: int | None) -> None:
    if version == 4:
        import_zstandard()


def encode_spz(comm: Communicator, save: Save) -> Encoded:
    share, bits = save.share, _fraction_bits(comm, save)
    with collectively(comm, "save"):
        if share.total > ROW_LIMIT:
            raise BadValue(f"save: SPZ holds {ROW_LIMIT:,} rows, not {share.total:,}; save the scene as .ply")
        degree = next((SH_COUNTS.index(field.shape[0]) for field in save.layout if field.name == "shN"), 0)
        flags = ANTIALIASED * (_ANTIALIASED_COMMENT in save.origin.comments)
        header = Header(save.version or 4, share.total, degree, bits, flags)
        arrays = [np.empty((len(share.rows), width), np.uint8) for width in header.widths]
        specks = 0
        for rows, fields in share.pieces(save.layout):
            place = slice(rows.start - share.rows.start, rows.stop - share.rows.start)
            _encode(bits, viewable(fields, save.clamped), [array[place] for array in arrays], save.clamped)
            if bits < _USUAL_BITS:
                specks += int(np.count_nonzero(~any_in_row(fields["log_scales"] > -bits * math.log(2))))
    if bits < _USUAL_BITS and 100 * (specks := int(comm.allreduce(specks))) > share.total:
        with collectively(comm, "save"):
            warn(
                f"{save.path}: the scene reaches so far that positions have steps of {2.0**-bits:g}, which "
                f"exceeds the size of {specks:,} Gaussians; drop far strays (--box) or centre it (--origin)"
            )
    return compress(comm, header, arrays)


def _fraction_bits(comm: Communicator, save: Save) -> int:
    """The usual number, fewer if the scene would not fit, and more if it is tiny. Collective."""
    with collectively(comm, "save"):
        sizes = (np.abs(fields["means"]) for _, fields in save.share.pieces(MAIN_FIELDS[:1]))
        reach = max((float(size.max(where=np.isfinite(size), initial=0)) for size in sizes), default=0.0)
    _, whole_bits = math.frexp(comm.allreduce(reach, op="max"))
    wanted = min(_USUAL_BITS - min(whole_bits, 0), _POSITION_BITS - whole_bits)
    return min(max(wanted, _FEWEST_BITS), _POSITION_BITS)


def _encode(bits: int, rows: Arrays, out: list[Bytes], clamped: Counter[str]) -> None:
    def nearest(what: str, levels: NDArray[Any], low: int, high: int) -> NDArray[Any]:
        clamped[what] += rows_beyond(levels, low - 1, high + 1)
        return np.rint(levels, out=levels).clip(low, high, out=levels)  # type: ignore[no-any-return]

    positions, opacities, colours, scales, rotations, *rest = out
    with np.errstate(over="ignore"):
        fixed = nearest("the means", rows["means"] * 2.0**bits, -(2**_POSITION_BITS), 2**_POSITION_BITS - 1)
        for byte in range(3):
            positions.reshape(-1)[byte::3] = fixed.astype("<i4").view(np.uint8).reshape(-1)[byte::4]
        opacities[:, 0] = opacity_levels(rows["logit_opacities"])
        colours[...] = nearest("the base colours", rows["sh0"][:, 0] * (255 * _SH0_UNIT) + 127.5, 0, 255)
        scales[...] = nearest("the scales", (rows["log_scales"] + 10) * 16, 0, 255)
        rotations.view("<u4")[:, 0] = _rotation_words(rows["quats"])
        if rest:
            values, steps = rows["shN"].reshape(rest[0].shape), _SH_STEPS[: rest[0].shape[1]]
            clamped["shN"] += rows_beyond(values, -1, 1)
            levels = np.rint(values * (128 / steps))
            levels *= steps
            levels += 128
            rest[0][...] = levels.clip(0, 255, out=levels)


def _rotation_words(quats: NDArray[Any]) -> NDArray[np.uint32]:
    """Of unit quaternions with w first."""
    xyzw = quats.T[[1, 2, 3, 0]]
    left_out = np.abs(xyzw).argmax(axis=0)
    levels = np.rint(xyzw * np.copysign(_ROTATION_UNIT, np.choose(left_out, xyzw))).astype(np.int32)
    words: NDArray[np.uint32] = left_out.astype(np.uint32)
    for place in range(3):
        kept = np.where(left_out > place, levels[place], levels[place + 1])
        words = words << 10 | (np.minimum(np.abs(kept), 511) + 512 * (kept < 0)).astype(np.uint32)
    return words

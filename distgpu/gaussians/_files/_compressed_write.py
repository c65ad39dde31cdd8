"""Saving as compressed PLY. A chunk's bounds cover its rows on all ranks, so the split leaves no trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu.comm import Communicator, allgather_objects, collectively
from distgpu.files import Part
from distgpu.gaussians._files._broken import count_not_finite
from distgpu.gaussians._files._compressed_read import CHUNK_ROWS, COLOUR, POSITION, SCALE, WORDS
from distgpu.gaussians._files._fields import FLOAT32, Field
from distgpu.gaussians._files._ply_header import Element, compose_header
from distgpu.gaussians._files._quantised import Visible, level_of, opacity_levels, rows_beyond
from distgpu.gaussians._files._share import Encoded, Save, Share

# As in SuperSplat and gsplat: one vanishing scale must not use up the levels of its whole chunk.
LOG_SCALE_LIMIT = 20.0
_POSITION_BITS = (11, 10, 11)
_BOUNDS = [f"{end}_{axis}" for axes in (POSITION, SCALE, COLOUR) for end in ("min", "max") for axis in axes]


def chunk_bounds(comm: Communicator, share: Share, layout: list[Field]) -> NDArray[np.float32]:
    """The least and greatest `_values` of each chunk with rows on this rank: (chunks, 2, 9). Collective."""
    chunks = _chunks(share.rows)
    with collectively(comm, "save"):
        # The greatest are kept as the least of the negated values. NaN stands for none yet.
        least = np.full((len(chunks), 2, 9), np.nan, np.float32)
        for rows, arrays in share.pieces([field for field in layout if field.name != "shN"]):
            values = _values(Visible(arrays)).astype(np.float32)
            values[np.isinf(values)] = np.nan
            touched = _chunks(rows)
            starts = np.maximum(np.array(touched) * CHUNK_ROWS - rows.start, 0)
            known = least[touched.start - chunks.start : touched.stop - chunks.start]
            np.fmin(known, np.fmin.reduceat(np.stack([values, -values], axis=1), starts), out=known)
    ends = {chunks[end]: least[end] for end in (0, -1) if chunks}
    for theirs in allgather_objects(comm, ends):
        for chunk in theirs.keys() & ends.keys():
            np.fmin(ends[chunk], theirs[chunk], out=ends[chunk])
    # Adding zero turns -0, which the order of the comparisons may or may not have left, into +0.
    return np.nan_to_num(least) * np.array([[1], [-1]], np.float32) + np.float32(0)


def encode_compressed(save: Save, bounds: NDArray[Any]) -> Encoded:
    share, layout = save.share, save.layout
    rest = 3 * layout[-1].shape[0] if layout[-1].name == "shN" else 0
    chunk = Element("chunk", len(_chunks(range(share.total))), dict.fromkeys(_BOUNDS, FLOAT32))
    vertex = Element("vertex", share.total, dict.fromkeys(WORDS, np.dtype("uint32")))
    sh = Element("sh", share.total, {f"f_rest_{k}": np.dtype("uint8") for k in range(rest)})
    header = compose_header(save.origin.comments, [chunk, vertex, sh] if rest else [chunk, vertex])
    vertex_start = len(header) + chunk.count * chunk.record.itemsize
    sh_start = vertex_start + vertex.count * vertex.record.itemsize

    def parts() -> Iterator[Part]:
        """The chunks that start among this rank's rows, and then those rows."""
        first, shared = share.rows.start // CHUNK_ROWS, int(share.rows.start % CHUNK_ROWS > 0)
        table = bounds[shared:].reshape(-1, 2, 3, 3).transpose(0, 2, 1, 3)
        yield len(header) + (first + shared) * chunk.record.itemsize, table.astype("<f4")
        for rows, arrays in share.pieces(layout):
            limits, visible = bounds[_chunk_of(share, rows)], Visible(arrays)
            count_not_finite(arrays, visible.broken, save.clamped)
            save.clamped["the scales"] += rows_beyond(visible.log_scales, -LOG_SCALE_LIMIT, LOG_SCALE_LIMIT)
            yield vertex_start + rows.start * vertex.record.itemsize, _words(visible, limits)
            if rest:
                save.clamped["shN"] += rows_beyond(arrays["shN"], -4, 4)
                yield sh_start + rows.start * rest, _sh_levels(arrays["shN"])

    return Encoded(header, sh_start + share.total * rest, parts())


def position_errors(share: Share, rows: range, means: NDArray[Any], bounds: NDArray[Any]) -> NDArray[Any]:
    """How far from the `means` of these rows a load would put them."""
    chunk, squares = _chunk_of(share, rows), np.zeros(len(rows))
    for axis, width in enumerate(_POSITION_BITS):
        low, high = bounds[:, :, axis].astype(np.float64).T
        step = ((high - low) / ((1 << width) - 1))[chunk]
        levels = np.divide(means[:, axis] - low[chunk], step, out=np.zeros(len(rows)), where=step > 0)
        squares += ((levels - np.rint(levels)) * step) ** 2
    return np.sqrt(squares)


def _chunk_of(share: Share, rows: range) -> NDArray[Any]:
    """Each row's place in `chunk_bounds`."""
    return np.arange(rows.start, rows.stop) // CHUNK_ROWS - share.rows.start // CHUNK_ROWS


def _chunks(rows: range) -> range:
    return range(rows.start // CHUNK_ROWS, (rows.stop - 1) // CHUNK_ROWS + 1) if rows else range(0)


def _values(rows: Visible) -> NDArray[Any]:
    """Position, log-scales and colour side by side: the nine values that chunks bound."""
    return np.hstack([rows.means, rows.log_scales.clip(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT), rows.colours])


def _words(rows: Visible, limits: NDArray[Any]) -> NDArray[Any]:
    low, high = limits.astype(np.float64).transpose(1, 0, 2)
    with np.errstate(invalid="ignore", divide="ignore"):  # Equal bounds, for which any level is right.
        t = (_values(rows) - low) / (high - low)
    left_out, kept = rows.smallest_three()
    words = [
        _packed(t[:, :3], _POSITION_BITS),
        left_out.astype(np.uint32) << 30 | _packed(kept, (10, 10, 10)),
        _packed(t[:, 3:6], (11, 10, 11)),
        _packed(t[:, 6:], (8, 8, 8)) << 8 | opacity_levels(rows.logits),
    ]
    return np.stack(words, axis=1).astype("<u4")


def _packed(fractions: NDArray[Any], widths: tuple[int, ...]) -> NDArray[Any]:
    word: NDArray[Any] = np.zeros(len(fractions), np.uint32)
    for column, width in zip(fractions.T, widths, strict=True):
        word = word << width | level_of(column, width)
    return word


def _sh_levels(coefficients: NDArray[Any]) -> NDArray[np.uint8]:
    with np.errstate(invalid="ignore"):
        levels = np.floor(32 * coefficients.clip(-4, 4)) + 128
    return np.nan_to_num(levels, nan=128).clip(0, 255).astype(np.uint8).transpose(0, 2, 1)  # type: ignore[no-any-return]

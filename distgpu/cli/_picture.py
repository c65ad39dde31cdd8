"""A scene before and after relocation. Each rank draws its own rows, and only small images are reduced."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from distgpu.backends import to_numpy
from distgpu.cli._output import counted
from distgpu.comm import Communicator, collectively
from distgpu.files import write_file
from distgpu.gaussians import Gaussians, base_colours, with_three_scales
from distgpu.kernel import Kernel

_SIDE, _CAPTION, _CHANNELS = 560, 36, 5
_FRAMING_ROWS = 8192
_BACKGROUND, _TEXT, _DEAD, _MOVED = (22, 24, 30), (225, 228, 235), (255, 70, 70), (70, 255, 120)

SPLAT = Kernel(
    "const float* view, const float* means, const float* log_scales, const float* quats,"
    "const float* logits, const float* sh0, int64_t side, int64_t* sums",
    "picture_splat(view, means + 3 * i, log_scales + 3 * i, quats + 4 * i, logits[i], sh0 + 3 * i,"
    "side, sums);",
    name="picture",
    preamble='#include "cli/picture.h"',
)


class Comparison:
    """Draws the scene as it is now, and again in `save`. Both are collective."""

    def __init__(self, comm: Communicator, scene: Gaussians) -> None:
        self._comm, self._count = comm, scene.count
        with collectively(comm, "picture"):
            means = to_numpy(scene["means"])
        self._view = _frame(comm, means, scene.first, scene.count)
        self._before = self._draw(scene)
        self._marks = np.zeros((2, _SIDE, _SIDE), np.uint8)

    def mark(self, old_means: NDArray[Any], scene: Gaussians, moved: NDArray[Any]) -> None:
        """Note where this rank's rows `moved` were, and where they are now. Not collective."""
        for marks, means in zip(self._marks, (old_means, to_numpy(scene["means"])), strict=True):
            with np.errstate(invalid="ignore", over="ignore"):
                pixels = (means[moved, None] * self._view[:2, :3]).sum(axis=2) + self._view[:2, 3]
            columns, rows = pixels[((pixels >= 0) & (pixels < _SIDE)).all(axis=1)].astype(int).T
            marks[rows, columns] = 255

    def save(self, path: str, scene: Gaussians, moved: int) -> None:
        """Write both pictures as one PNG."""
        after = self._draw(scene)
        old_marks, new_marks = self._comm.allreduce(self._marks, op="max")
        with collectively(self._comm, "picture"):
            if self._comm.rank == 0:
                sheet = Image.new("RGB", (2 * _SIDE, _CAPTION + _SIDE), _BACKGROUND)
                captions = (
                    f"before: {counted(self._count, 'row')}, the dead ones marked",
                    f"after: {counted(scene.count, 'row')}, {moved:,} moved",
                )
                sheet.paste(_panel(self._before, old_marks, _DEAD, captions[0]), (0, 0))
                sheet.paste(_panel(after, new_marks, _MOVED, captions[1]), (_SIDE, 0))
                _write_png(path, sheet)

    def save_before(self, path: str, dead: int) -> None:
        """Write only the first picture."""
        marks = self._comm.allreduce(self._marks[0], op="max")
        with collectively(self._comm, "picture"):
            if self._comm.rank == 0:
                caption = f"{counted(self._count, 'row')}, {dead:,} dead"
                _write_png(path, _panel(self._before, marks, _DEAD, caption))

    def _draw(self, scene: Gaussians) -> NDArray[np.int64]:
        """The sums of picture.h over all ranks' rows."""
        comm, count = self._comm, scene["means"].shape[0]
        with collectively(comm, "picture"):
            sums = comm.zeros((_SIDE, _SIDE, _CHANNELS), "int64")
            if (rgb := base_colours({name: scene[name] for name in scene})) is not None:
                colours = comm.asarray(rgb)
            elif "sh0" in scene and math.prod(scene["sh0"].shape[1:]) == 3:
                colours = comm.asarray(to_numpy(scene["sh0"]).astype(np.float32, copy=False))
            else:
                colours = comm.ones((count, 1, 3), "float32")
            rows = (
                scene["means"],
                with_three_scales(scene["log_scales"]),
                scene["quats"],
                scene["logit_opacities"],
            )
            SPLAT(count, comm.asarray(self._view), *rows, colours, _SIDE, sums)
            on_host = to_numpy(sums)
        return to_numpy(comm.allreduce(on_host, out=on_host))


def _write_png(path: str, picture: Image.Image) -> None:
    png = io.BytesIO()
    picture.save(png, "PNG")
    write_file(path, [png.getvalue()])


def _frame(comm: Communicator, means: NDArray[Any], first: int, total: int) -> NDArray[np.float32]:
    """The `view` of picture.h: along the scene's thinnest axis, with its bulk filling the image."""
    stride = total // _FRAMING_ROWS + 1
    sample = comm.allgather(means[-first % stride :: stride])
    sample = sample[np.isfinite(sample).all(axis=1)].astype(np.float64)
    # Captured scenes have stray Gaussians far away, which would shrink the subject to a dot.
    low, high = np.quantile(sample, [0.01, 0.99], axis=0) if len(sample) else np.zeros((2, 3))
    extent = np.maximum(high - low, 1e-6)
    # Trainers have y pointing down, so look from above only at a scene that is flat.
    if extent[1] < 0.3 * min(extent[0], extent[2]):
        axes = [0, 2, 1]
    else:
        axes = [2, 1, 0] if extent[0] < extent[2] else [0, 1, 2]
    zoom = 0.84 * _SIDE / extent[axes[:2]].max()
    matrix = np.eye(3)[axes] * np.array([[zoom], [zoom], [0.9 / extent[axes[2]]]])
    if axes != [0, 1, 2]:
        matrix[0] *= -1  # Exchanging two axes makes a mirror image.
    shift = np.array([_SIDE / 2, _SIDE / 2, 0.5]) - matrix @ (low + high) / 2
    return np.column_stack([matrix, shift]).astype(np.float32)


def _panel(
    sums: NDArray[Any], marks: NDArray[Any], colour: tuple[int, int, int], caption: str
) -> Image.Image:
    cover = 1 - np.exp(-sums[..., :1] / 200)
    shade = sums[..., 2:] / np.maximum(sums[..., 1:2], 1)
    picture = Image.fromarray((cover * shade + (1 - cover) * _BACKGROUND).round().astype(np.uint8))

    # A few marks must be easy to find, and many must not hide the scene.
    dots, count = Image.fromarray(marks), np.count_nonzero(marks)
    if count <= 3000:
        dots = dots.filter(ImageFilter.MaxFilter(5 if count <= 30 else 3))
        picture.paste(_BACKGROUND, mask=dots.filter(ImageFilter.MaxFilter(3)))
    picture.paste(colour, mask=dots)

    panel = Image.new("RGB", (_SIDE, _CAPTION + _SIDE), _BACKGROUND)
    panel.paste(picture, (0, _CAPTION))
    pen = ImageDraw.Draw(panel)
    pen.rectangle((16, 15, 24, 23), fill=colour)
    pen.text((34, 9), caption, fill=_TEXT, font=ImageFont.load_default(17))
    return panel

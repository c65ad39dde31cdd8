"""What a scene remembers of where it came from: its file's comments, and its place on a map."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distgpu._errors import BadType, BadValue
from distgpu.backends import to_numpy

Point = tuple[float, float, float]

ZERO: Point = (0.0, 0.0, 0.0)
_NOTE = ["comment", "distgpu", "origin"]


@dataclass(frozen=True)
class Origin:
    """What a save needs, beside the fields, to write a loaded scene as it was."""

    comments: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    our_frame: bool = field(default=False, compare=False)
    """Whether the file said that it needs no turn, though its format usually does."""

    def point(self) -> Point:
        """What was subtracted from the means. Raises ValueError if the comments are unclear about it.

        It is kept as a comment, so that checkpoints and programs that know nothing of it pass it on.
        """
        notes = list(filter(_is_note, self.comments))
        try:
            (point,) = {as_point(list(map(float, note.split()[len(_NOTE) :]))) for note in notes} or {ZERO}
        except ValueError:
            found = "; ".join(notes)[:200]
            raise ValueError(
                f"there must be one origin, of three numbers such as 1.5, not {found!a}"
            ) from None
        return point

    def at(self, point: Point) -> Origin:
        if point == self.point():
            return self
        comments = [comment for comment in self.comments if not _is_note(comment)]
        if point != ZERO:
            comments.append(" ".join([*_NOTE, *map(repr, point)]))
        return replace(self, comments=tuple(comments))


def as_point(value: Any) -> Point:
    fault = f"origin must be three finite numbers, not {value!r:.80}"
    if isinstance(value, str):
        raise BadValue(fault)
    try:
        numbers = np.asarray(value) if isinstance(value, list | tuple) else to_numpy(value)
    except (TypeError, ValueError):
        raise BadType(fault) from None
    if numbers.dtype.kind not in "iuf":
        raise BadType(fault)
    if numbers.shape != (3,) or not all(map(math.isfinite, numbers)):
        raise BadValue(fault)
    # Adding zero turns -0 into 0, so that equal points are spelt alike.
    x, y, z = (float(number) + 0.0 for number in numbers)
    return x, y, z


def _is_note(comment: str) -> bool:
    return comment.split(maxsplit=len(_NOTE))[: len(_NOTE)] == _NOTE

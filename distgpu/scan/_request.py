"""`Scan`: a call's arguments, checked."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from distgpu._arguments import as_axis, as_flag
from distgpu._errors import BadType
from distgpu.backends import Buffer, Device, DType, Shape, as_dtype, check_out
from distgpu.kernel import Operator, operator_for
from distgpu.scan._lines import Lines

_cached_operator = functools.cache(operator_for)


def _axis(axis: Any, ndim: int) -> int | None:
    if isinstance(axis, bool):
        raise BadType(f"axis must be one integer or None, not {axis!r}")
    # NumPy lets a 0-d array pass for one of length 1.
    number = None if axis is None else as_axis(axis, max(ndim, 1))
    return number if ndim else None


class Scan(NamedTuple):
    operator: Operator
    axis: int | None
    reverse: bool
    exclusive: bool
    reproducible: bool

    @staticmethod
    def checked(
        name: str,
        source: DType,
        ndim: int,
        axis: Any,
        dtype: Any,
        reverse: Any,
        inclusive: Any,
        reproducible: Any,
    ) -> Scan:
        return Scan(
            _cached_operator(name, source, None if dtype is None else as_dtype(dtype)),
            _axis(axis, ndim),
            as_flag(reverse, "reverse"),
            not as_flag(inclusive, "inclusive"),
            as_flag(reproducible, "reproducible"),
        )

    def lines(self, shape: Shape) -> Lines:
        return Lines.along(shape, self.axis, self.reverse, self.exclusive)


def check_result(out: Buffer, shape: Shape, dtype: DType, device: Device) -> None:
    if out.dtype != dtype and as_dtype(out.dtype) != dtype:
        raise BadType(
            f"out has dtype {out.dtype}, and the result has {dtype}: pass dtype= to choose the result's"
        )
    check_out(out, shape, dtype, device)

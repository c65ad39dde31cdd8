"""Checks of the arrays that sorts and histograms take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from distgpu._errors import BadType, BadValue
from distgpu.array import DistArray
from distgpu.backends import DType, number_kind
from distgpu.comm import Communicator


def check_distributed(comm: Communicator, arrays: Sequence[Any]) -> None:
    for a in arrays:
        if not isinstance(a, DistArray):
            raise BadType(
                f"if one array is a DistArray then all must be, and one is a {type(a).__name__}: "
                "wrap each rank's rows with dg.from_local"
            )
        if a.comm is not comm:
            raise BadValue("the arrays belong to different communicators")


def check_real(dtype: DType, name: str) -> None:
    if number_kind(dtype) in ("", "c") or dtype.itemsize > 8:
        raise BadType(f"{name} must be bools or real numbers of up to 64 bits, not {dtype}: see astype")

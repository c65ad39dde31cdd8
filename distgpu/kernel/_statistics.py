"""The operators of statistics.h: norms, variances and the places of extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

from distgpu.backends import DType, number_kind
from distgpu.kernel._operators import Operator, supported

STATISTICS = ("norm", "var", "std", "argmin", "argmax")


def statistic_for(name: str, source: DType) -> Operator:
    """With the result dtype that NumPy would give it."""
    source = supported(source)
    kind = number_kind(source)
    if name.startswith("arg"):
        return _Place(name, source, np.dtype(np.int64))
    real = source if kind == "f" else np.dtype(f"f{source.itemsize // 2 if kind == 'c' else 8}")
    return _Statistic(name, source, real)


class _Statistic(Operator):
    @property
    def fields(self) -> list[DType]:
        return [self._scalar] * (1 if self.name == "norm" else 6 if self.source.kind == "c" else 4)

    @property
    def of_partials(self) -> Operator:
        return self

    @property
    def defines(self) -> dict[str, Any]:
        return {
            **super().defines,
            **{f"DG_{name.upper()}": name == self.name for name in STATISTICS},
            "DG_STATISTIC": True,
            "DG_FROM_COMPLEX": self.source.kind == "c",
        }


class _Place(_Statistic):
    @property
    def _scalar(self) -> DType:
        """A key, which orders the elements."""
        return np.dtype(f"i{max(self.source.itemsize // (2 if self.source.kind == 'c' else 1), 4)}")

    @property
    def fields(self) -> list[DType]:
        return [self.result] * 2 + [self._scalar] * (2 if self.source.kind == "c" else 1)

    @property
    def commutes(self) -> bool:
        return False

    @property
    def defines(self) -> dict[str, Any]:
        return {
            **super().defines,
            "DG_KEY_BITS": 8 * self._scalar.itemsize,
            "DG_FROM_FLOAT": number_kind(self.source) in "fc",
            "DG_FROM_UNSIGNED": self.source.kind == "u",
        }

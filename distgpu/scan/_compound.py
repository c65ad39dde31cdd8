"""Operators with a header of their own, which may read and write several arrays: see arrays.h."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distgpu.backends import DType
from distgpu.kernel import Operator, element_type


def _arrays(operator: Operator) -> dict[str, str]:
    sides = {"DG_INPUTS(X)": operator.inputs, "DG_OUTPUTS(X)": operator.outputs}
    return {
        name: " ".join(f"X({at}, {element_type(dtype)})" for at, dtype in enumerate(dtypes))
        for name, dtypes in sides.items()
    }


@dataclass(frozen=True, kw_only=True)
class Compound(Operator):
    """elements.h serves its first input and its first output."""

    header: str
    sources: tuple[DType, ...]
    results: tuple[DType, ...]
    members: tuple[DType, ...]
    own_defines: tuple[tuple[str, Any], ...]

    @staticmethod
    def of(
        header: str,
        inputs: Sequence[DType],
        outputs: Sequence[DType],
        fields: Sequence[DType],
        **defines: Any,
    ) -> Compound:
        """`fields` are the members of its dg_partial: integers or floats of 4 or 8 bytes."""
        return Compound(
            header,
            inputs[0],
            outputs[0],
            header=header,
            sources=tuple(inputs),
            results=tuple(outputs),
            members=tuple(fields),
            own_defines=tuple(defines.items()),
        )

    @property
    def inputs(self) -> tuple[DType, ...]:
        return self.sources

    @property
    def outputs(self) -> tuple[DType, ...]:
        return self.results

    @property
    def headers(self) -> tuple[str, ...]:
        return "scan/arrays.h", self.header

    @property
    def fields(self) -> list[DType]:
        return list(self.members)

    @property
    def of_partials(self) -> Operator:
        return self

    @property
    def rounds(self) -> bool:
        return any(field.kind == "f" for field in self.members)

    @property
    def defines(self) -> dict[str, Any]:
        elements = Operator("sum", self.source, self.result).defines
        return {
            **elements,
            **_arrays(self),
            "DG_SUM": False,
            "DG_CONVERTS": False,
            "DG_COMPOUND": True,
            "DG_SEVERAL": True,
            "DG_ROUNDS": self.rounds,
            "DG_PARTIAL_SIZE": self.partial.itemsize,
            **dict(self.own_defines),
        }


@dataclass(frozen=True, kw_only=True)
class Segmented(Operator):
    """`inner`, started again wherever one more input changes: see segments.h."""

    inner: Operator
    ids: DType
    exclusive: bool

    @staticmethod
    def of(inner: Operator, ids: DType, exclusive: bool) -> Segmented:
        # Only equality counts, so the signed and the unsigned share their kernels.
        ids = ids if ids.kind == "b" else np.dtype(f"u{ids.itemsize}")
        return Segmented("segments", inner.source, inner.result, inner=inner, ids=ids, exclusive=exclusive)

    @property
    def inputs(self) -> tuple[DType, ...]:
        return (*self.inner.inputs, self.ids)

    @property
    def outputs(self) -> tuple[DType, ...]:
        return self.inner.outputs

    @property
    def headers(self) -> tuple[str, ...]:
        return "scan/arrays.h", *self.inner.headers[1:], "scan/segments.h"

    @property
    def _id(self) -> DType:
        return np.dtype(f"u{max(self.ids.itemsize, 4)}")

    @property
    def fields(self) -> list[DType]:
        return [self._id, self._id, *self.inner.fields, np.dtype(np.int32)]

    @property
    def of_partials(self) -> Operator:
        return self

    @property
    def rounds(self) -> bool:
        return self.inner.rounds

    @property
    def defines(self) -> dict[str, Any]:
        return {
            **self.inner.defines,
            **_arrays(self),
            "DG_SEVERAL": True,
            "DG_ID": element_type(self._id),
            "DG_ID_OF(x)": f"((x).at{len(self.inner.inputs)}{' != 0' * (self.ids.kind == 'b')})",
            "DG_SEES_ELEMENT": self.exclusive,
            "DG_PARTIAL_SIZE": self.partial.itemsize,
        }

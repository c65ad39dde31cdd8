"""From a function `combine(left, right)` to the statements of a scan's operator."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

from distgpu._errors import BadType
from distgpu.backends import DType
from distgpu.kernel._jit._reading import Function, Watched
from distgpu.kernel._jit._statements import Statements
from distgpu.kernel._jit._translation import compile_errors
from distgpu.kernel._jit._values import (
    Group,
    Scalar,
    Unusable,
    Value,
    cast,
    constant,
    describe,
    held,
    meeting,
)
from distgpu.kernel._jit._writer import render


def _member(side: str, at: int, dtype: DType) -> Scalar:
    """A partial has the member `at0` for its first value, or `at0` and `im0` if that is complex."""
    if dtype.kind == "c":
        return Scalar(f"dg_cmake{8 * dtype.itemsize}({side}.at{at}, {side}.im{at})", dtype)
    return Scalar(f"({side}.at{at} != 0)" if dtype.kind == "b" else f"(({held(dtype)}){side}.at{at})", dtype)


def _setting(at: int, value: Scalar) -> str:
    if value.kind == "c":
        return f"dg_p.at{at} = {value.code}.re; dg_p.im{at} = {value.code}.im;"
    return f"dg_p.at{at} = {value.bare};"


def _checked(name: str, result: Value, dtypes: Sequence[DType], is_tuple: bool) -> list[Scalar]:
    if isinstance(result, Unusable):
        raise BadType(f"what {name} returns {result.reason}")
    items = result.items if isinstance(result, Group) else (result,)
    if isinstance(result, Group) != is_tuple or len(items) != len(dtypes):
        wanted = f"a tuple of {len(dtypes)}" if is_tuple else "one number"
        raise BadType(
            f"{name} returns {describe(result)}, and must return {wanted}, as each of its operands is"
        )
    for at, (item, dtype) in enumerate(zip(items, dtypes, strict=True)):
        if not isinstance(item, Scalar) or (meeting(item, dtype) if item.weak else item.dtype) != dtype:
            which = f" as item {at}" * is_tuple
            got = item.reason if isinstance(item, Unusable) else f"is {describe(item)}"
            raise BadType(
                f"what {name} returns{which} {got}, and its operands have {dtype}: "
                "convert the result, or the array"
            )
    return [cast(item, dtype) for item, dtype in zip(items, dtypes, strict=True)]


def combining(
    function: types.FunctionType, dtypes: Sequence[DType], fields: tuple[str, ...] | None
) -> tuple[str, Watched]:
    """One line of C that sets `dg_p` from `dg_left` and `dg_right`. A tuple has `fields`, if only ()."""
    name, translator = function.__name__, Statements()
    writer = translator.writer
    with compile_errors(name):
        text = Function(function)
    writer.place = place = text.place(text.node)
    sides = [
        tuple(_member(side, at, dtype) for at, dtype in enumerate(dtypes)) for side in ("dg_left", "dg_right")
    ]
    with compile_errors(name, place):
        operands = [side[0] if fields is None else Group(side, fields) for side in sides]
        result = writer.keep(translator.call(function, operands, {}))
        for at, value in enumerate(_checked(name, result, dtypes, fields is not None)):
            writer.line(_setting(at, value))
    return " ".join(map(str.strip, render(writer, place)[0].split("\n"))), translator.watched


def setting(values: Sequence[Any]) -> str:
    """One line of C that sets `dg_p` to these NumPy numbers."""
    return " ".join(_setting(at, constant(value)) for at, value in enumerate(values))

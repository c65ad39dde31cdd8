"""The functions of Python, `math`, `cmath` and NumPy that a kernel may call."""

from __future__ import annotations

import cmath
import functools
import inspect
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distgpu.kernel._jit._arithmetic import IN_C, operate, part, ufunc
from distgpu.kernel._jit._values import (
    COMPLEX,
    FLOAT,
    INT,
    PYTHON_TYPES,
    Array,
    Group,
    Refusal,
    Scalar,
    Static,
    Unusable,
    Value,
    cast,
    constant,
    describe,
    either,
    held,
    truth,
)
from distgpu.kernel._jit._writer import Writer
from distgpu.kernel._operators import computable

_MATH = {c: name for name, c in IN_C.items() if hasattr(math, c) and name != "absolute"}
_MATH |= {name: name for name in ("gamma", "isnan", "isinf", "isfinite")}
"""The ufunc for each function of `math`, most of which have C's names."""


def number(value: Value) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if isinstance(value, Unusable):
        raise Refusal(f"this value {value.reason}")
    if isinstance(value, Array):
        raise Refusal(
            f"{value.label} has {value.ndim} axes, and needs an index for each: a kernel works on cells"
        )
    raise Refusal(f"a number is needed here, not {describe(value)}")


def integer(value: Value) -> Scalar:
    if (x := number(value)).kind not in "iu":
        raise Refusal(
            f"an integer is needed here, not {x}" + ": write // for /, or int(...)" * (x.kind == "f")
        )
    return cast(x, INT, True)


def select(condition: Scalar, one: Value, other: Value) -> Value:
    """Of values that have no statements."""
    if isinstance(form := either(one, other), Group):
        return Group(tuple(select(condition, *pair) for pair in zip(one.items, other.items, strict=True)))
    if one == other or not isinstance(form, Scalar):
        return form
    first, second = (cast(x, form.dtype, form.weak).code for x in (one, other))
    widened = f"({held(form.dtype)})" * (form.kind in "biu")
    return Scalar(f"({widened}({condition.code} ? {first} : {second}))", form.dtype, form.weak)


def _python(x: Scalar) -> Scalar:
    return cast(x, x.dtype, True)


def _math(name: str) -> Callable[..., Scalar]:
    """These convert their arguments to Python's floats."""
    known = _MATH[name]
    count = getattr(np, known, np.exp).nin

    def call(writer: Writer, *arguments: Scalar) -> Scalar:
        floats = [cast(x, FLOAT, True) for x in arguments]
        if name == "log" and len(floats) == 2:
            return operate(writer, "divide", operator.truediv, *(call(writer, x) for x in floats))
        if name == "hypot" and len(floats) > 2:
            return call(writer, call(writer, *floats[:-1]), floats[-1])
        if len(floats) != count:
            raise Refusal(f"math.{name} takes {count} arguments here, and got {len(floats)}")
        return _python(ufunc(writer, known, *floats))

    return call


def _whole(name: str) -> Callable[[Writer, Scalar], Scalar]:
    return lambda writer, x: cast(x if x.kind in "biu" else ufunc(writer, name, x), INT, True)


def _extreme(name: str, compare: Callable[..., Any]) -> Callable[..., Value]:
    def call(writer: Writer, *arguments: Value) -> Value:
        if len(arguments) == 1 and isinstance(arguments[0], Group):
            arguments = arguments[0].items
        elif len(arguments) < 2:
            raise Refusal("min and max take two or more numbers, or a tuple")
        best, *others = (writer.keep(number(x)) for x in arguments)
        for x in others:
            wins = truth(operate(writer, name, compare, x, best))
            best = number(
                writer.keep(select(wins, x, best) if wins.constant is None else (best, x)[wins.constant])
            )
        return best

    return call


def _sum(writer: Writer, terms: Value) -> Scalar:
    add = functools.partial(operate, writer, "add", operator.add)
    return functools.reduce(add, map(number, _items(terms)), constant(0))


def _items(value: Value) -> tuple[Value, ...]:
    if not isinstance(value, Group):
        raise Refusal(f"a tuple is needed here, not {describe(value)}: loop over an array with range")
    return value.items


def _divmod(writer: Writer, a: Scalar, b: Scalar) -> Group:
    a, b = writer.keep(a), writer.keep(b)
    pair = ("floor_divide", operator.floordiv), ("remainder", operator.mod)
    return Group(tuple(operate(writer, name, function, a, b) for name, function in pair))


def _complex(writer: Writer, real: Scalar, imaginary: Scalar | None = None) -> Scalar:
    if imaginary is None:
        return cast(real, COMPLEX, True)
    return Scalar(f"dg_cmake128({cast(real, FLOAT).bare}, {cast(imaginary, FLOAT).bare})", COMPLEX, True)


def _where(writer: Writer, condition: Scalar, one: Scalar, other: Scalar) -> Value:
    dtype = _common(one, other)
    return select(truth(condition), cast(one, dtype), cast(other, dtype))


def _common(one: Scalar, other: Scalar) -> Any:
    try:
        return either(one, other).dtype if one.weak or other.weak else np.result_type(one.dtype, other.dtype)
    except TypeError:
        raise Refusal(f"{one} and {other} have no common type") from None


def _angle(writer: Writer, z: Scalar) -> Scalar:
    z = writer.keep(z)
    return ufunc(writer, "arctan2", part(z, "imag"), part(z, "real"))


def _scaled(factor: float) -> Callable[[Writer, Scalar], Scalar]:
    return lambda writer, x: operate(writer, "multiply", operator.mul, cast(x, FLOAT, True), constant(factor))


def _converter(kind: type) -> Callable[[Writer, Scalar], Scalar]:
    return lambda _, x: cast(x, PYTHON_TYPES[kind], True)


def _cmath(name: str) -> Callable[[Writer, Scalar], Scalar]:
    return lambda writer, z: _python(ufunc(writer, name, cast(z, COMPLEX)))


_ON_NUMBERS: dict[Any, Callable[..., Value]] = {
    **{getattr(math, name): _math(name) for name in _MATH},
    **{getattr(math, name): _whole(name) for name in ("floor", "ceil", "trunc")},
    **{getattr(cmath, name): _cmath(name) for name in ("exp", "log", "sqrt")},
    **{kind: _converter(kind) for kind in (bool, int, float)},
    math.radians: _scaled(math.pi / 180),
    math.degrees: _scaled(180 / math.pi),
    cmath.phase: lambda writer, z: _python(_angle(writer, cast(z, COMPLEX))),
    complex: _complex,
    round: _whole("rint"),
    divmod: _divmod,
    abs: lambda writer, x: operate(writer, "absolute", abs, x),
    pow: lambda writer, x, y: operate(writer, "power", operator.pow, x, y),
    np.where: _where,
    np.clip: lambda writer, x, low, high: ufunc(writer, "minimum", ufunc(writer, "maximum", x, low), high),
    np.round: lambda writer, x: x if x.kind in "iu" else ufunc(writer, "rint", x),
    np.real: lambda _, z: part(z, "real"),
    np.imag: lambda _, z: part(z, "imag"),
    np.angle: _angle,
}
_ON_VALUES: dict[Any, Callable[..., Value]] = {
    min: _extreme("less", operator.lt),
    max: _extreme("greater", operator.gt),
    sum: _sum,
    enumerate: lambda _, x: Group(tuple(Group((constant(at), item)) for at, item in enumerate(_items(x)))),
    zip: lambda _, *groups: Group(tuple(map(Group, zip(*map(_items, groups), strict=False)))),
}


def _printed(value: Value) -> tuple[str, list[str]]:
    """A format of printf, and its arguments."""
    if isinstance(value, Static):
        text = str(value.value).replace("%", "%%").encode(errors="replace")
        return re.sub(rb"[^ \w%.,:=+*/()-]", lambda byte: b"\\%03o" % ord(byte[0]), text).decode(), []
    if isinstance(value, Group):
        formats, arguments = _joined(value.items, ", ")
        return f"({formats})", arguments
    if (x := number(value)).kind == "c":
        return "(%.9g%+.9gj)", [cast(part(x, name), FLOAT).bare for name in ("real", "imag")]
    if x.kind == "f":
        return f"%.{15 if x.dtype == FLOAT else 7}g", [cast(x, FLOAT).bare]
    return f'%" DG_LONG "{"u" if x.kind == "u" else "d"}', [f"({'u' * (x.kind == 'u')}int64_t){x.code}"]


def _joined(values: Sequence[Value], separator: str) -> tuple[str, list[str]]:
    pieces = [_printed(value) for value in values]
    return separator.join(text for text, _ in pieces), [code for _, codes in pieces for code in codes]


def print_line(writer: Writer, words: Sequence[Sequence[Value]]) -> None:
    """Each word has the parts of an f-string."""
    pieces = [_joined(parts, "") for parts in words]
    arguments = "".join(f", {code}" for _, codes in pieces for code in codes)
    writer.line(f'dg_print("{" ".join(text for text, _ in pieces)}\\n"{arguments});')


def call_library(writer: Writer, function: Any, arguments: Sequence[Value]) -> Value:
    """None if it is none of these."""
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc) and vars(np).get(name) == function and function.nout == 1:
        if len(arguments) != function.nin:
            raise Refusal(f"np.{name} takes {function.nin} arguments here, and got {len(arguments)}")
        return ufunc(writer, name, *map(number, arguments))
    if isinstance(function, type) and issubclass(function, np.generic) and len(arguments) == 1:
        if not computable(dtype := np.dtype(function)):
            raise Refusal(f"kernels do not compute on {dtype}")
        return cast(number(arguments[0]), dtype)
    known = next(
        (table[one] for table in (_ON_NUMBERS, _ON_VALUES) for one in table if one is function), None
    )
    if known is None:
        return None
    try:
        inspect.signature(known).bind(writer, *arguments)
    except TypeError:
        raise Refusal(f"{name} is not translated with {len(arguments)} arguments") from None
    return known(writer, *(map(number, arguments) if function in _ON_NUMBERS else arguments))

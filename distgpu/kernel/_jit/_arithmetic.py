"""NumPy's ufuncs in C, with NumPy's types. Python's operators are those on NumPy's values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distgpu.backends import DType
from distgpu.kernel._jit._values import (
    BOOL,
    FLOAT,
    INT,
    Refusal,
    Scalar,
    cast,
    constant,
    held,
    meeting,
    part_of,
    rounded,
    truth,
)
from distgpu.kernel._jit._writer import Writer

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_LOGICAL = {"logical_and": "&&", "logical_or": "||", "logical_xor": "!="}

_OWN = ("exp", "expm1", "log", "log1p", "sin", "cos", "arctan2")
_VENDORS = (
    *("sqrt", "cbrt", "floor", "ceil", "trunc", "rint", "fabs", "absolute", "copysign", "fmod"),
    *("tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan", "exp2", "log2", "log10", "hypot", "power"),
    *("erf", "erfc", "fmax", "fmin"),
)
_IN_DOUBLE = ("arcsinh", "arccosh", "arctanh", "gamma", "lgamma")
_RENAMED = {"absolute": "fabs", "power": "pow", "gamma": "tgamma"}
IN_C = {name: _RENAMED.get(name, name.replace("arc", "a")) for name in (*_OWN, *_VENDORS, *_IN_DOUBLE)}
"""What C calls each of them."""

_SAME = {"positive": "{0}", "conjugate": "{0}"}
_ORDERED = {
    "maximum": "({0} > {1} || {0} != {0} ? {0} : {1})",
    "minimum": "({0} < {1} || {0} != {0} ? {0} : {1})",
}
_FLOATS = _SAME | _ORDERED | {
    **{name: f"({{0}} {sign} {{1}})" for name, sign in _SIGNS.items()},
    "negative": "(-{0})",
    "square": "({0} * {0})",
    "reciprocal": "(1 / {0})",
    "sign": "({0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0})",
    "floor_divide": "dg_floor_divide_{word}({0}, {1})",
    "remainder": "dg_remainder_{word}({0}, {1})",
    "isnan": "({0} != {0})",
    "isinf": "({0} == DG_INFF || {0} == -DG_INFF)",
    "isfinite": "({0} - {0} == 0)",
    "signbit": "(dg_double_bits({0}) >> 63 != 0)",
}  # fmt: skip
_WHOLE = _SAME | dict.fromkeys(("floor", "ceil", "trunc"), "{0}") | {
    **dict.fromkeys(("maximum", "fmax"), "({0} > {1} ? {0} : {1})"),
    **dict.fromkeys(("minimum", "fmin"), "({0} < {1} ? {0} : {1})"),
    **{name: f"({{0}} {sign} {{1}})" for name, sign in _BITWISE.items()},
    "isnan": "false",
    "isinf": "false",
    "isfinite": "true",
}  # fmt: skip
_BOOLS = _WHOLE | {"add": "({0} || {1})", "multiply": "({0} && {1})", "invert": "!{0}", "absolute": "{0}"}
_INTEGERS = _WHOLE | {
    # Unsigned, since signed overflow is undefined.
    **{name: f"(({{U}}){{0}} {sign} ({{U}}){{1}})" for name, sign in _SIGNS.items()},
    "negative": "(0 - ({U}){0})",
    "square": "(({U}){0} * ({U}){0})",
    "absolute": "({0} < 0 ? 0 - ({U}){0} : ({U}){0})",
    "sign": "(({0} > 0) - ({0} < 0))",
    "invert": "~{0}",
    "floor_divide": "dg_floor_divide_{word}({0}, {1})",
    "remainder": "dg_remainder_{word}({0}, {1})",
    "left_shift": "dg_left_shift({0}, {1})",
    "right_shift": "dg_right_shift_{family}({0}, {1})",
    "power": "dg_power({0}, {1})",
}  # fmt: skip
_COMPLEX = {
    **{name: f"dg_c{name[:3]}{{n}}({{0}}, {{1}})" for name in _SIGNS},
    **{name: f"dg_c{name}{{n}}({{0}})" for name in ("exp", "log", "sqrt")},
    "positive": "{0}",
    "negative": "dg_cneg{n}({0})",
    "conjugate": "dg_conj{n}({0})",
    "absolute": "dg_cabs{n}({0})",
    "square": "dg_cmul{n}({0}, {0})",
    "reciprocal": "dg_cdiv{n}(dg_cmake{n}(1, 0), {0})",
    "equal": "({0}.re == {1}.re && {0}.im == {1}.im)",
    "not_equal": "({0}.re != {1}.re || {0}.im != {1}.im)",
    "isnan": "({0}.re != {0}.re || {0}.im != {0}.im)",
}

_HIGHEST_PRODUCT = 8
"""Up to this exponent, a power is found by multiplying."""

_LONGEST_CONSTANT = 4096
"""Bits."""


def _loop(name: str, operands: tuple[Scalar, ...]) -> tuple[DType, ...]:
    """The types that the operands are converted to, and that of the result."""
    strong = [x.dtype for x in operands if not x.weak]
    alone = None if strong else np.result_type(*(x.dtype for x in operands))
    dtypes = [x.dtype if not x.weak else meeting(x, strong[0]) if alone is None else alone for x in operands]
    try:
        return getattr(np, name, np.exp).resolve_dtypes((*dtypes, None))
    except TypeError:
        raise Refusal(f"NumPy has no {name} of {' and '.join(map(str, operands))}") from None


def _template(name: str, x: Scalar, count: int) -> str | None:
    if x.kind == "c":
        return _COMPLEX.get(name)
    if name in _COMPARISONS:
        return f"({{0}} {_COMPARISONS[name]} {{1}})"
    if x.kind != "f":
        template = (_BOOLS if x.kind == "b" else _INTEGERS).get(name)
        return template and (template if name.startswith("is") else f"(({{T}}){template})")
    single, listed = x.dtype.itemsize < 8, ", ".join(f"{{{at}}}" for at in range(count))
    if name in _OWN:
        return f"dg_{IN_C[name]}{'f' * single}({listed})"
    if name in _VENDORS:
        return f"{IN_C[name]}f({listed})" if single else f"({IN_C[name]})({listed})"
    return f"(({{T}})({IN_C[name]})((double){{0}}))" if name in _IN_DOUBLE else _FLOATS.get(name)


def _compare_integers(name: str, a: Scalar, b: Scalar) -> Scalar:
    """By their values, whatever their types."""
    sign = _COMPARISONS[name]
    for at, (x, other) in enumerate(((a, b), (b, a))):
        if x.constant is not None and not -(1 << 63) <= int(x.constant) < 1 << 63:
            if other.dtype != np.uint64 or not 0 < int(x.constant) < 1 << 64:
                beyond = 1 if x.constant > 0 else -1
                return constant(getattr(np, name)(*(beyond, 0)[:: -1 if at else 1]))
            return Scalar(f"({cast(a, other.dtype).code} {sign} {cast(b, other.dtype).code})", BOOL)
    if (a.dtype == np.uint64) == (b.dtype == np.uint64):
        common = a.dtype if a.dtype == b.dtype else INT
        return Scalar(f"({cast(a, common).code} {sign} {cast(b, common).code})", BOOL)
    if b.dtype == np.uint64:
        return Scalar(f"(dg_compare({a.bare}, {b.bare}) {sign} 0)", BOOL)
    return Scalar(f"(0 {sign} dg_compare({b.bare}, {a.bare}))", BOOL)


def _by_products(writer: Writer, base: Scalar, exponent: int) -> Scalar:
    if exponent == 0:
        return cast(constant(1), base.dtype)
    if exponent < 2:
        return base if exponent == 1 else ufunc(writer, "reciprocal", base)
    base = writer.keep(base)
    square = ufunc(writer, "square", _by_products(writer, base, exponent // 2))
    return ufunc(writer, "multiply", square, base) if exponent % 2 else square


def _power(writer: Writer, base: Scalar, exponent: Scalar) -> Scalar | None:
    """Of two numbers of one type, if it is not the vendor's."""
    known = exponent.constant
    if known is not None and base.kind in "iu" and known < 0:
        raise Refusal("NumPy takes no negative power of an integer: make one of the two a float")
    if known is not None and (small := complex(known)) in range(-1, _HIGHEST_PRODUCT + 1):
        return _by_products(writer, base, int(small.real))
    if base.kind != "c":
        return None
    return ufunc(writer, "exp", ufunc(writer, "multiply", exponent, ufunc(writer, "log", base)))


def ufunc(writer: Writer, name: str, *operands: Scalar) -> Scalar:
    """A few names are those of `math`, which NumPy lacks."""
    if name in _LOGICAL or name == "logical_not":
        codes = [truth(x).code for x in operands]
        return Scalar(
            f"({f' {_LOGICAL[name]} '.join(codes)})" if name in _LOGICAL else f"(!{codes[0]})", BOOL
        )
    if name in _COMPARISONS and all(x.kind in "biu" for x in operands):
        return _compare_integers(name, *operands)
    *dtypes, result = _loop(name, operands)
    given = [cast(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
    if name == "power" and (power := _power(writer, *given)):
        return power
    x = given[0]
    if (template := _template(name, x, len(given))) is None:
        raise Refusal(f"{name} of {x.dtype} is not translated")
    codes = [
        (writer.keep(one) if template.count(f"{{{at}}}") > 1 else one).code for at, one in enumerate(given)
    ]
    bits, family = max(8 * x.dtype.itemsize, 32), {"f": "float", "u": "uint"}.get(x.kind, "int")
    code = template.format(
        *codes, T=held(result), U=f"uint{bits}_t", family=family, word=f"{family}{bits}", n=bits
    )
    return Scalar(rounded(code, result), result)


def _folded(function: Callable[..., Any], values: list[Any]) -> Scalar:
    grows = function in (operator.pow, operator.lshift) and all(isinstance(x, int) for x in values)
    try:
        if (
            grows
            and values[1] * (values[0].bit_length() if function is operator.pow else 1) > _LONGEST_CONSTANT
        ):
            raise OverflowError("the integer is too large")
        result = function(*values)
        if isinstance(result, int) and result.bit_length() > _LONGEST_CONSTANT:
            raise OverflowError("the integer is too large")
    except (ArithmeticError, TypeError, ValueError) as error:
        raise Refusal(f"Python raises here: {error}") from None
    return constant(result)


def operate(writer: Writer, name: str, function: Callable[..., Any], *operands: Scalar) -> Scalar:
    """Python's operator `function`, which for NumPy's values is the ufunc `name`."""
    if not all(x.weak for x in operands):
        return ufunc(writer, name, *operands)
    if all(x.constant is not None for x in operands):
        return _folded(function, [x.constant for x in operands])
    if name not in _BITWISE:
        operands = tuple(cast(x, INT, True) if x.kind == "b" else x for x in operands)
    if all(x.kind == "i" for x in operands):
        a, b = operands[0], operands[-1]
        if name == "power" and b.constant is None:
            raise Refusal("int ** int is a float if the exponent is negative: write 2.0 ** n, or 1 << n")
        if name == "power" and b.constant < 0:
            operands = cast(a, FLOAT, True), b
        small = any(x.constant is not None and abs(x.constant) < 1 << 16 for x in operands)
        if name in ("add", "subtract") or (name == "multiply" and small):  # Plain, as indices are.
            left = a.bare if name != "multiply" and a.bare.replace(" * ", "").isalnum() else a.code
            return Scalar(f"({left} {_SIGNS[name]} {b.code})", INT, True)
    result = ufunc(writer, name, *operands)
    return cast(result, result.dtype, True)


def part(x: Scalar, name: str) -> Scalar:
    """`real` or `imag`."""
    if x.constant is not None:
        return constant(getattr(x.constant, name))
    if x.kind == "c":
        return Scalar(f"{x.code}.{name[:2]}", part_of(x.dtype), x.weak)
    return x if name == "real" else cast(constant(0), x.dtype, x.weak)

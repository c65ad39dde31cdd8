"""Random expressions over all dtypes, against the same Python on NumPy's scalars."""

import random
import warnings

import numpy as np
import pytest

import distgpu as dg
from tests.kernel.jit_samples import define

DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", ">", ">="]
UNARY = [
    "-",
    "~",
    "not ",
    "abs",
    "np.sqrt",
    "np.floor",
    "np.rint",
    "np.sign",
    "np.isnan",
    "np.square",
    "np.conj",
]
BINARY = ["np.maximum", "np.minimum", "np.copysign", "np.logical_xor", "np.subtract", "np.fmod"]
CONSTANTS = [
    "0",
    "1",
    "3",
    "(-7)",
    "200",
    "2**40",
    "0.1",
    "(-2.5)",
    "1e30",
    "True",
    "2j",
    "i",
    "(i - 9)",
    "h",
]
CELLS, EXPRESSIONS, H = 48, 60, 0.3


def values(rng, dtype):
    if dtype == "bool":
        return rng.integers(0, 2, CELLS).astype(bool)
    if "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = np.array([0, 1, low, high, max(low, -1), 2, 63, 64], dtype)
        wide, small = rng.integers(low, high, 16, dtype), rng.integers(max(low, -9), 9, 24, dtype)
        return rng.permutation(np.concatenate([edges, wide, small]))
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 2.5, 1e-7, 6e4]
    real = np.concatenate([edges, rng.normal(size=CELLS - 10) * 10.0 ** rng.integers(-2, 3, CELLS - 10)])
    return (
        rng.normal(size=CELLS) + 1j * rng.normal(size=CELLS) if "complex" in dtype else rng.permutation(real)
    ).astype(dtype)


class Unpromised(Exception):
    """Python raises, its type varies, or docs/kernels.md promises no bits."""


def evaluated(text, arrays):
    code = compile(text, "", "eval")
    try:
        results = [eval(code, {"np": np, "i": i, "h": H, **arrays}) for i in range(CELLS)]
    except (TypeError, ValueError, ArithmeticError):
        raise Unpromised from None
    if len(set(map(type, results))) > 1 or any(type(x) is int and abs(x) >= 2**63 for x in results):
        raise Unpromised
    return np.array(results)


def expression(choices, arrays, depth):
    """With its values."""
    if not depth:
        text = choices.choice(CONSTANTS) if choices.random() < 0.3 else f"{choices.choice(DTYPES)}_[i]"
        return f"({text})", evaluated(text, arrays)
    while True:
        (a, left), (b, right) = (expression(choices, arrays, choices.randrange(depth)) for _ in range(2))
        sign, unary, binary = map(choices.choice, (OPERATORS, UNARY, BINARY))
        dtype, form = choices.choice(DTYPES).replace("bfloat16", "float16"), choices.choice("oooooubcp")
        text = {
            "o": f"{a} {sign} {b}",
            "u": f"{unary}({a})",
            "b": f"{binary}({a}, {b})",
            "c": f"np.{dtype}({a})",
            "p": f"{a} ** 2",
        }[form]
        kinds = left.dtype.kind + right.dtype.kind
        inexact = (
            "c" in kinds
            and not (form == "c" and "complex" in dtype)
            and (form != "o" or sign not in "+-==!=")
        )
        undefined = form == "c" and "int" in dtype and kinds[0] not in "biu"
        # Which zero is the greater, and which sign a NaN has, is left to the processor.
        signs = form == "b" and binary == "np.copysign" and "_" in b and np.isnan(right.astype(complex)).any()
        tied = form == "b" and "imum" in binary and ((left == 0) & (right == 0)).any()
        # ml_dtypes has ways of its own with Python's numbers and with NaN.
        foreign = "V" in kinds and not (form == "o" and sign in "+-*/" and "_" in a and "_" in b)
        integer_fmod = form == "b" and binary == "np.fmod" and "f" not in kinds
        if not (inexact or undefined or signs or tied or foreign or integer_fmod):
            try:
                return f"({text})", evaluated(text, arrays)
            except Unpromised:
                continue


def bits(x):
    x = x.view(x.real.dtype) if x.dtype.kind == "c" else x
    return np.where(x != x, np.array(np.nan).astype(x.dtype), x).view(np.uint8).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_give_numpys_bits_and_types(comm, seed):
    rng, choices = np.random.default_rng(seed), random.Random(seed)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        arrays = {f"{dtype}_": values(rng, dtype) for dtype in DTYPES}
        cases = [expression(choices, arrays, 1 + number % 3) for number in range(EXPRESSIONS)]
    outs = [f"out{number}" for number in range(EXPRESSIONS)]
    lines = "".join(f"    {out}[i] = {out}_ = {text}\n" for out, (text, _) in zip(outs, cases, strict=True))
    kernel = dg.jit(
        define(f"def f(i, h, {', '.join([*arrays, *outs])}):\n{lines}    return {'_, '.join(outs)}_")
    )
    results = [comm.zeros(CELLS, expected.dtype) for _, expected in cases]
    given = H, *map(comm.asarray, arrays.values()), *results
    kernel(CELLS, *given)
    dtypes = kernel._for(given)[0]._source.results
    with np.errstate(all="ignore"):
        for (text, expected), result, dtype in zip(cases, results, dtypes, strict=True):
            assert dtype == expected.dtype, text
            assert bits(dg.to_numpy(result)) == bits(expected), text

"""Scans in NumPy: exact or in float64, and in the documented order of association."""

import ml_dtypes
import numpy as np

import distgpu as dg

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
SCANS = {
    "sum": dg.cumsum,
    "prod": dg.cumprod,
    "max": dg.cummax,
    "min": dg.cummin,
    "logaddexp": dg.logcumsumexp,
}
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [BFLOAT16, *map(np.dtype, ("f2", "f4", "f8", "c8", "c16"))]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]

_UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "logaddexp": np.logaddexp,
}


def result_dtype(op, dtype):
    if dtype in FLOATS or op in ("max", "min"):
        return dtype
    return np.dtype("f8") if op == "logaddexp" else np.cumsum(np.ones(1, dtype)).dtype


def identity(op, dtype):
    if op in ("sum", "prod"):
        return int(op == "prod")
    if dtype.kind == "b":
        return op == "min"
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min
    worst = np.inf if op == "min" else -np.inf
    return complex(worst, worst) if dtype.kind == "c" and op != "logaddexp" else worst


def sample(op, dtype, shape, seed=0):
    """Values whose scan keeps changing, and stays in range."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < {"prod": 0.99, "min": 0.99, "max": 0.01}.get(op, 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if op == "logaddexp":
            return rng.integers(0, 9, shape, dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) | dtype.type(op == "prod")
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        # Angles below a right angle cannot cancel.
        values = values + 1j * rng.uniform(-0.7, 0.7, shape)
    if op == "prod":
        values = np.exp(values / 256) * rng.choice([-1, 1], shape)
    return np.asarray(values).astype(dtype)


def _wide(dtype):
    return dtype if dtype not in FLOATS else np.dtype("c16" if dtype.kind == "c" else "f8")


def scan(op, x, axis=None, reverse=False, inclusive=True, dtype=None):
    """Exact for integers, and in double precision for floats."""
    x = np.asarray(x)
    dtype = result_dtype(op, x.dtype) if dtype is None else np.dtype(dtype)
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    x = np.moveaxis(x.astype(dtype).astype(_wide(dtype)), axis, 0)[:: -1 if reverse else 1]
    with np.errstate(all="ignore"):
        if op == "logaddexp" and dtype.kind == "c":
            result = np.log(np.cumsum(np.exp(x), axis=0))
        else:
            result = _UFUNCS[op].accumulate(x, axis=0, dtype=x.dtype)
    if not inclusive:
        result = np.concatenate([np.full_like(result[:1], identity(op, dtype)), result[:-1]])
    return np.moveaxis(result[:: -1 if reverse else 1], 0, axis)


def _equal(a, b):
    """A NaN equals a NaN, but one in a complex number does not excuse the other part."""
    real, imag = ((p == q) | (np.isnan(p) & np.isnan(q)) for p, q in ((a.real, b.real), (a.imag, b.imag)))
    return real & imag


def _tolerance(op, x, want, dtype, axis, flags):
    stored = float(ml_dtypes.finfo(dtype).eps)
    length = x.size if axis is None else x.shape[axis]
    carried = min(stored, 2.0**-23) * (8 + 4 * np.sqrt(length))
    if op == "sum":
        # Scaled first, since the magnitudes may overflow where the terms cancel.
        spread = scan(op, carried * np.abs(x.astype(want.dtype)), axis, **{**flags, "dtype": None})
    else:
        spread = carried * (np.abs(want) + (op == "logaddexp"))
    return stored * np.abs(want) + spread


def check(op, got, x, axis=None, **flags):
    """`got` is the scan of `x`, to within the rounding of its dtype. Infinities and NaNs must match."""
    x, want = np.asarray(x), scan(op, x, axis, **flags)
    assert got.dtype == np.dtype(flags.get("dtype") or result_dtype(op, x.dtype))
    assert got.shape == want.shape
    with np.errstate(invalid="ignore", over="ignore"):
        wide = got.astype(want.dtype)
        right = _equal(wide, want.astype(got.dtype).astype(want.dtype))
        if got.dtype in FLOATS and op not in ("max", "min"):
            allowed = _tolerance(op, x, want, got.dtype, axis, flags)
            right |= np.isfinite(allowed) & (np.abs(wide - want) <= allowed)
    wrong = ~right
    assert not wrong.any(), (np.argwhere(wrong)[0], got[wrong][0], want[wrong][0], wrong.sum())


def tree_cumsum(x):
    """The inclusive sum along axis 0, associated as docs/scans.md says, in the arithmetic of `x`."""
    if len(x) < 2:
        return x.copy()
    result = x.copy()
    result[1::2] = tree_cumsum(x[0:-1:2] + x[1::2])
    result[2::2] = result[1:-1:2] + x[2::2]
    return result

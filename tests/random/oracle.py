"""The draws of docs/random.md, in NumPy and Python's integers."""

import bisect
import itertools
import math
from fractions import Fraction

import numpy as np

from tests.kernel.philox_oracle import philox

PI = 4 * np.arctan(np.longdouble(1))


def pair(u, turns):
    """In extended precision, and from the nearest right angle, so that small results keep their digits."""
    radius, quarters = np.sqrt(-2 * np.log(u.astype(np.longdouble))), np.rint(4 * turns)
    point = np.exp(2j * PI * (turns - quarters / 4)) * np.array([1, 1j, -1, -1j, 1])[quarters.astype(int)]
    return [radius * point.real, radius * point.imag]


def cells(name, dtype, indices, seed, step):
    """The values at these flat global indices."""
    single, indices = np.dtype(dtype) == "float32", np.asarray(indices, "uint64")
    blocks, places = np.divmod(indices.ravel(), np.uint64(4 if single else 2))
    x, y, z, w = philox(seed, blocks, step, 2**31 + 2 * (name == "normal") + (not single))
    a, b, exact = y << 32 | x, w << 32 | z, np.longdouble
    if name == "uniform":
        values = (
            [(word >> 8) / 2**24 for word in (x, y, z, w)]
            if single
            else [(a >> 11) / 2**53, (b >> 11) / 2**53]
        )
    elif single:
        first, second = ((word >> 1 | 1).astype("float32") / 2**31 for word in (x, z))
        values = pair(first, y.astype(exact) / 2**32) + pair(second, w.astype(exact) / 2**32)
    else:
        values = pair((a >> 11 | 1) / 2**53, (b >> 10).astype(exact) / 2**54)
    return np.choose(places.astype(int), values).astype(dtype).reshape(indices.shape)


def choice(weights, count, seed, step):
    p = np.asarray(weights).astype("float64").tolist()

    def scaled(shift):
        return [math.floor(Fraction(weight) * Fraction(2) ** shift) for weight in p]

    s = 62 - len(p).bit_length() - math.frexp(max(p))[1]
    ends = list(itertools.accumulate(scaled(s + 62 - (len(p) + sum(scaled(s))).bit_length())))
    x, y, _, _ = philox(seed, np.arange(count), step, 2**31 + 4)
    return np.array([bisect.bisect_right(ends, a * ends[-1] >> 64) for a in (y << 32 | x).tolist()], "int64")

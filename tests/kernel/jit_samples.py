"""Python functions for `jit`, which also run as they are: that is the oracle."""

import cmath
import collections
import itertools
import linecache
import math

import numpy as np

import distgpu as dg

Physics = collections.namedtuple("Physics", "gravity weights")
PHYSICS = Physics(9.81, (0.25, 0.5, 0.25))
_cells = itertools.count()


def define(text, name="f", **names):
    """As a notebook does: the text is in no file."""
    label = f"<cell-{next(_cells)}>"
    linecache.cache[label] = len(text), None, text.splitlines(True), label
    exec(compile(text, label, "exec"), names := {"np": np, "math": math, "dg": dg, **names})
    return names[name]


def minmod(a, b=0.0):
    if a * b <= 0:
        return 0.0
    return a if abs(a) < abs(b) else b


def bump(x, at):
    x[at] += 1
    return x[at], at


def swap_and_sort(i, x, y):
    a, b, c = x[i, 0], x[i, 1], x[i][2]
    for _ in range(3):
        a, b, c = b, c, a
        if a > b:
            a, b = b, a
    low, (y[i, 1], y[i, 2]) = min(a, b, c), (max((a, b, c)), minmod(a, b=b) + minmod(c))
    y[i, 0] = low


def loops(i, x, y):
    n, steps, total = i + 1, 0, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
        if steps > 20:
            break
    else:
        steps = -steps
    for a in range(x.shape[1] - 1, -1, -1):
        if a == i % 4:
            continue
        for b in range(a, i % 7, 1 + i % 2 if i % 3 else -1):
            total += x[i, a] * PHYSICS.weights[b % 3 - 3]
            if total > 1:
                break
    for at, (weight, sign) in enumerate(zip(PHYSICS.weights, (1, -1, 1))):  # noqa: B905
        total = total + sign * weight * x[i, at] * PHYSICS.gravity
    y[i, 0], y[i, 1], y[i, 2] = steps, total, len(x) + x.size + x.ndim


def order_and_logic(i, x, y):
    y[i, 0] = 0
    y[i, 1] = y[i, 0] + bump(y[i], 0)[0] * 10 + y[i, 0] * 100
    if 0 < i < 9 > bump(y, (i, 0))[0] or (i in (0, 11) and bump(y[i], 0)[1] == 0):
        y[i, 1] = -y[i, 1]
    y[i, 2] = (i % 3 and x[i, 0]) or (not x[i, 1] > 0) + divmod(-i, 4)[1] + round(i / 2)


def complex_numbers(i, x, y):
    z, count = 0j, 0
    while abs(z) < 2 and count < 9:
        z, count = z**2 + complex(x[i, 0], x[i, 1]) / 2, count + 1
    w = cmath.exp(1j * x[i, 2]) / (z.conjugate() + 3) + np.sqrt(np.complex64(x[i, 0]))
    y[i, 0], y[i, 1], y[i, 2] = count + z.real, w.imag + np.angle(w), cmath.phase(cmath.log(w)) + abs(w**1.5)


def library(i, x, y):
    a, b = x[i, 0], abs(x[i, 1]) + 1
    y[i, 0] = math.sin(a) * math.log(b, 2) + math.hypot(a, b, 1) + math.floor(a) + math.erf(a) + math.acosh(b)
    y[i, 1] = (
        np.tanh(a) + np.arctan2(a, b) + b**a + a**3 + np.clip(a, -0.5, 0.5) + np.arcsinh(a) + math.gamma(b)
    )
    y[i, 2] = np.where(a > 0, i, b) + x.dtype.type(0.1) + sum((a, b)) + int(a * 3) + math.radians(i) + np.pi


EXACT = [swap_and_sort, loops, order_and_logic]
ROUNDED = [complex_numbers, library]


def deposit(i, bins, values, totals, highest, lowest, count):
    dg.atomic_add(totals, (bins[i], 0), values[i])
    dg.atomic_max(highest, bins[i], values[i])
    dg.atomic_min(lowest, bins[i], values[i])
    if dg.atomic_add(count, (), 1) == 0:
        print('100% "first" of', bins.shape, f"half={0.5}", 1j)


@dg.jit
def relax(i, j, u, v, h2):
    v[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + h2) / 4
    return abs(v[i, j] - u[i, j])


@dg.jit
def statistics(i, x):
    if x[i] == 7:
        return
    return x[i], x[i], x[i], x[i] > 0

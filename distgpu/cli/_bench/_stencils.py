"""The stencils of the kernels suite: in Python, in C, as a hand-written CUDA loop and as Numba's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import distgpu as dg
from distgpu.cli._bench._timing import Call


def plain_copy(i: int, j: int, k: int, u: Any, v: Any, c: float) -> None:
    v[i, j, k] = u[i, j, k]


def points_7(i: int, j: int, k: int, u: Any, v: Any, c: float) -> Any:
    sides = (
        u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k - 1] + u[i, j, k + 1]
    )
    v[i, j, k] = new = c * (u[i, j, k] + sides)
    return abs(new - u[i, j, k])


def points_27(i: int, j: int, k: int, u: Any, v: Any, c: float) -> None:
    total = c
    for a in range(-1, 2):
        for b in range(-1, 2):
            for d in range(-1, 2):
                total += u[i + a, j + b, k + d]
    v[i, j, k] = c * total


def points_5(i: int, j: int, u: Any, v: Any, c: float) -> None:
    v[i, j] = c * (u[i, j] + (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]))


class Stencil(NamedTuple):
    name: str
    axes: int
    python: Callable[..., Any]
    body: str

    def in_c(self, kind: str) -> dg.Kernel:
        axes = ",".join(":" * self.axes)
        return dg.Kernel(f"const T[{axes}] u, T[{axes}] v, T c", self.body, defines={"T": kind})


_AROUND = " + ".join(f"u(i{a:+},j{b:+},k{d:+})" for a, b, d in itertools.product((-1, 0, 1), repeat=3))

STENCILS = [
    Stencil(
        "7 points",
        3,
        points_7,
        "v(i,j,k) = c * (u(i,j,k) + (u(i-1,j,k) + u(i+1,j,k) + u(i,j-1,k) + u(i,j+1,k) "
        "+ u(i,j,k-1) + u(i,j,k+1)));",
    ),
    Stencil("27 points", 3, points_27, f"v(i,j,k) = c * (c + {_AROUND});"),
    Stencil("plain copy", 3, plain_copy, "v(i,j,k) = u(i,j,k);"),
    Stencil("5 points", 2, points_5, "v(i,j) = c * (u(i,j) + (u(i-1,j) + u(i+1,j) + u(i,j-1) + u(i,j+1)));"),
]

_BY_HAND = """
#if AXES == 3
#define AT(i, j, k) [((i) + 1) * (PITCH * PITCH) + ((j) + 1) * PITCH + (k) + 1]
#else
#define AT(i, j) [((i) + 1) * PITCH + (j) + 1]
#endif
#define u(...) u AT(__VA_ARGS__)
#define v(...) v AT(__VA_ARGS__)
extern "C" __global__ void by_hand(const T* __restrict__ u, T* __restrict__ v, T c) {
    const int k = blockIdx.x * blockDim.x + threadIdx.x;
    const int j = AXES == 3 ? blockIdx.y * blockDim.y + threadIdx.y : k;
    #pragma unroll
    for (int n = 0; n < CELLS; n++) {
        const int i = (AXES == 3 ? blockIdx.z : blockIdx.y * blockDim.y + threadIdx.y) * CELLS + n;
        BODY
    }
}"""


def by_hand(cupy: Any, stencil: Stencil, kind: str, u: Any, v: Any, c: Any) -> Iterator[Call]:
    """With constant strides and no test of the bounds, in each of several shapes. The arrays are padded."""
    side = len(u) - 2
    for cells in (1, 4, 8, 16):
        macros = {"T": kind, "AXES": stencil.axes, "PITCH": len(u), "CELLS": cells, "BODY": stencil.body}
        text = "".join(f"#define {name} {value}\n" for name, value in macros.items()) + _BY_HAND
        kernel = cupy.RawKernel(text, "by_hand")
        for x, y in ((64, 4), (128, 2), (256, 1), (128, 4)):
            grid = (
                (side // x, side // y, side // cells)
                if stencil.axes == 3
                else (side // x, side // y // cells)
            )
            yield functools.partial(kernel, grid, (x, y), (u, v, c))


def by_numba(numba: Any, stencil: Stencil, u: Any, v: Any, c: Any) -> Call:
    """Its parallel loop, on the host."""
    cell, side = numba.njit(inline="always")(stencil.python), len(u) - 2

    def planes(u: Any, v: Any, c: Any) -> None:
        for i in numba.prange(1, side + 1):
            for j in range(1, side + 1):
                for k in range(1, side + 1):
                    cell(i + 0, j, k, u, v, c)

    def rows(u: Any, v: Any, c: Any) -> None:
        for i in numba.prange(1, side + 1):
            for j in range(1, side + 1):
                cell(i + 0, j, u, v, c)

    return functools.partial(numba.njit(parallel=True)(planes if stencil.axes == 3 else rows), u, v, c)


def by_numba_cuda(cuda: Any, stencil: Stencil, u: Any, v: Any, c: Any) -> Call:
    """A thread for each cell."""
    cell, side = cuda.jit(device=True)(stencil.python), len(u) - 2

    def planes(u: Any, v: Any, c: Any) -> None:
        k, j, i = cuda.grid(3)
        cell(i + 1, j + 1, k + 1, u, v, c)

    def rows(u: Any, v: Any, c: Any) -> None:
        j, i = cuda.grid(2)
        cell(i + 1, j + 1, u, v, c)

    grid = (side // 128, side // 2, side)[: stencil.axes]
    launch = cuda.jit(planes if stencil.axes == 3 else rows)[grid, (128, 2)]
    return functools.partial(launch, *(cuda.as_cuda_array(x, sync=False) for x in (u, v)), c)

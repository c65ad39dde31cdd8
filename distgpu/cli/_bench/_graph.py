"""Graphs beside the same calls made one by one, and on CUDA beside CuPy's launches and its raw graph.

A figure is the time of one step, out of a batch that ends with a wait for the device.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import distgpu as dg
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure, measure_each

_KERNELS, _LENGTH, _CELLS = 20, 256, 64

INCREMENT = dg.Kernel("float* x", "x[i] += 1;", name="increment")
DIFFUSE = dg.Kernel(
    "const float[:,:,:] u, float[:,:,:] v",
    """v(i,j,k) = (u(i-1,j,k) + u(i+1,j,k) + u(i,j-1,k) + u(i,j+1,k) + u(i,j,k-1) + u(i,j,k+1)
                   + 2 * u(i,j,k)) / 8;""",
    name="diffuse",
)


def _cupy_steps(cupy: Any, x: Any) -> dict[str, Call]:
    increment = cupy.ElementwiseKernel("", "float32 x", "x += 1", "increment")

    def launches() -> None:
        for _ in range(_KERNELS):
            increment(x)

    launches()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        launches()
        return {"CuPy's launches": launches, "a raw CUDA graph": stream.end_capture().launch}


def _tiny_kernels(comm: dg.Communicator, batch: int) -> Row:
    x = comm.zeros(_LENGTH, "float32")
    steps: dict[str, Call] = {
        "one by one": lambda: [INCREMENT(_LENGTH, x) for _ in range(_KERNELS)]  # type: ignore[func-returns-value]
    }
    if (cupy := cupy_of(comm)) and not cupy.cuda.runtime.is_hip:  # CuPy refuses capture on ROCm.
        steps |= _cupy_steps(cupy, x)
    with dg.Graph(comm) as graph:
        for _ in range(_KERNELS):
            graph.add(INCREMENT, _LENGTH, x)
        seconds = measure(comm, lambda: graph.launch(batch)) / batch
    peers = {name: measure_each(comm, step, batch) for name, step in steps.items()}
    return Row(f"{_KERNELS} tiny kernels, in batches of {batch}", seconds, peers)


def _heat(comm: dg.Communicator, batch: int, maximum: bool) -> Row:
    u = dg.zeros(comm, (_CELLS * comm.size, _CELLS, _CELLS), "float32", halo=1, periodic=True)
    v, top = dg.zeros_like(u), comm.zeros((), "float32")
    with dg.Halo(u, corners=False) as halo, dg.Graph(comm) as graph:

        def two_steps(call: Callable[..., object]) -> None:
            for old, new in ((u, v), (v, u)):
                call(halo.exchange, old)
                call(DIFFUSE, old.local.shape, old, new)
                if maximum:
                    call(dg.max, new, out=top)

        two_steps(graph.add)
        seconds = measure(comm, lambda: graph.launch(batch)) / batch
        eager = measure_each(comm, functools.partial(two_steps, operator.call), batch)
    case = f"a heat step on {_CELLS}^3 cells a rank, periodic" + ", and its maximum" * maximum
    return Row(case, seconds / 2, {"one by one": eager / 2})


def run(comm: dg.Communicator, quick: bool) -> Iterator[Row]:
    if comm.size == 1:
        yield _tiny_kernels(comm, 1)
        yield _tiny_kernels(comm, 2 if quick else 100)
    for maximum in (False, True):
        yield _heat(comm, 1 if quick else 20, maximum)

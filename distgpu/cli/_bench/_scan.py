"""Scans of float32, beside a copy of the same bytes, CUB, torch and CuPy on a GPU, and NumPy on the host.

Every scan writes into an existing `out=`. One rank times plain arrays; several time one that is split.
"""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import distgpu as dg
from distgpu.backends import Shape
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure, measure_each, optional
from distgpu.comm import Communicator, device_of
from distgpu.kernel import Program, compiled, operator_for
from distgpu.scan import SCANS, Lines, gpu_block, program

_UFUNCS = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummax": np.maximum,
    "cummin": np.minimum,
    "logcumsumexp": np.logaddexp,
}

_SLOW = 0.005
"""Seconds from which a peer's first call is its figure."""

_MEDIUM_BITS = 22
"""Where a GPU takes about as long as the call."""

_BURST = 200
"""Calls on a small array that are queued before one wait."""

_QUEUED = 5
_QUEUED_CASES = [
    *(("cumsum", dtype) for dtype in ("float32", "float64", "bfloat16", "float16", "int8")),
    ("logcumsumexp", "float32"),
]

# Near 1, so that a product stays in range: NumPy would be slow on subnormals.
_FILL = dg.Kernel(
    "float* x",
    "x[i] = 1 + (int32_t)dg_philox(0, i, 0, 98).x * 0x1p-43f;",
    name="bench_scan",
    preamble='#include "philox.h"',
)


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    on_gpu = cupy_of(comm) is not None
    bits = 18 if quick else 27 if on_gpu else 26
    if comm.size > 1:
        yield from _split(comm, bits, ["cumsum"] if quick else ["cumsum", "logcumsumexp"])
        return
    with ThreadPoolExecutor() as pool:
        if on_gpu and not quick:
            for kernel in _gpu_kernels(bits) | _gpu_kernels(_MEDIUM_BITS):
                pool.submit(compiled, device_of(comm).toolchain, kernel.source("cu"), kernel.name)
        bench = _Bench(comm, 1 << bits, optional("torch") if on_gpu else None)
    for name in ["cumsum"] if quick else _UFUNCS:
        for shape, axis in _shapes(bits):
            yield bench.row(name, shape, axis)
    if on_gpu and not quick:
        for name in _UFUNCS:
            for shape, axis in _shapes(_MEDIUM_BITS):
                yield bench.row(name, shape, axis)
        for name, dtype in _QUEUED_CASES:
            yield bench.queued(name, dtype)
    yield bench.small(1024)


def _shapes(bits: int) -> list[tuple[Shape, int]]:
    """One line; a square, both ways; many short lines; a few long ones, interleaved and apart."""
    size, side = 1 << bits, 1 << bits // 2
    square = (side, size // side)
    narrow = [((size // 32, 32), 1), ((size // 4, 4), 0), ((8, size // 8), 1)]
    return [((size,), 0), (square, 1), (square, 0), *narrow]


def _gpu_kernels(bits: int) -> set[Program]:
    """Compiled one after another, these would take longer than all the timing."""
    kernels = set()
    for name, (shape, axis), reverse in itertools.product(SCANS.values(), _shapes(bits), (False, True)):
        operator, lines = operator_for(name, np.dtype("float32")), Lines.along(shape, axis, reverse)
        kernels.add(program(operator, lines, gpu_block(operator, lines), totals=False))
    return kernels


def _case(name: str, shape: Shape, axis: int) -> str:
    sides = " x ".join(f"2^{n.bit_length() - 1}" if n > 1 << 14 else str(n) for n in shape)
    return f"{name}, {sides}" + (f", axis {axis}" if len(shape) > 1 else "")


class _Bench:
    def __init__(self, comm: Communicator, size: int, torch: Any) -> None:
        self._comm, self._repeats = comm, 3 if device_of(comm).is_host else 21
        self._torch = torch if torch and torch.cuda.is_available() else None
        self._x, self._out = _filled(comm, (size,)), comm.empty(size, "float32")
        self._peers("cumsum", self._x, self._out, 0)  # Builds CUB's kernel.

    def _arrays(self, shape: Shape) -> tuple[Any, Any]:
        size = math.prod(shape)
        return self._x[:size].reshape(shape), self._out[:size].reshape(shape)

    def _timed(self, call: Call) -> float:
        return measure(self._comm, call, repeats=self._repeats)

    def _once(self, call: Call) -> float:
        finish = device_of(self._comm).stream().synchronize
        finish()
        began = time.perf_counter()
        call()
        finish()
        return time.perf_counter() - began

    def _peers(self, name: str, x: Any, out: Any, axis: int) -> dict[str, Call]:
        calls: dict[str, Call] = {}
        cupy = cupy_of(self._comm)
        if device_of(self._comm).is_host:
            calls["NumPy"] = lambda: _UFUNCS[name].accumulate(x, axis, out=out)
        if cupy and not cupy.cuda.runtime.is_hip and name == "cumsum" and x.ndim == 1:
            calls.update(_cub(self._comm, x, out))
        # torch gives each column one thread, and takes 5 to 9 seconds over the longest.
        if (torch := self._torch) and not (x.ndim > 1 and axis == 0 and x.shape[0] > 1 << 20):
            results: Any = torch.as_tensor(out)
            if name in ("cummax", "cummin"):
                results = (results, torch.empty_like(results, dtype=torch.int64))
            calls["torch"] = functools.partial(getattr(torch, name), torch.as_tensor(x), axis, out=results)
        if cupy and name in ("cumsum", "cumprod"):
            calls["CuPy"] = functools.partial(getattr(cupy, name), x, axis, out=out)
        return calls

    def _peer_seconds(self, name: str, x: Any, out: Any, axis: int) -> dict[str, float]:
        """Some cases take a peer long. It loads its kernels on a corner, and a slow case runs once."""
        corner = self._arrays(tuple(min(n, 1 << 16 // x.ndim) for n in x.shape))
        for call in self._peers(name, *corner, axis).values():
            call()
        seconds = {}
        for peer, call in self._peers(name, x, out, axis).items():
            if peer == "CuPy":  # It compiles other kernels for a large array.
                seconds[peer] = measure(self._comm, call, repeats=5)
            else:
                first = self._once(call)
                seconds[peer] = first if first > _SLOW else self._timed(call)
        return seconds

    def row(self, name: str, shape: Shape, axis: int) -> Row:
        x, out = self._arrays(shape)
        device = device_of(self._comm)
        copy = functools.partial(device.stream().copy, device.address(out), device.address(x), x.nbytes)
        scan = functools.partial(getattr(dg, name), x, axis, out=out)
        seconds = self._timed(scan)
        extra = {
            f"{flag}, ms": 1e3 * self._timed(functools.partial(scan, **{flag: True}))
            for flag in ("reverse", "reproducible")
        }
        peers = {"copy": self._timed(copy), **self._peer_seconds(name, x, out, axis)}
        return Row(_case(name, shape, axis), seconds, peers, extra)

    def queued(self, name: str, dtype: str) -> Row:
        """Without Python's time. The result keeps the dtype."""
        x, out = (self._comm.empty(self._x.size, dtype) for _ in range(2))
        x[...] = self._x
        device = device_of(self._comm)
        each = functools.partial(measure_each, self._comm, count=_QUEUED, repeats=self._repeats)
        copy = functools.partial(device.stream().copy, device.address(out), device.address(x), x.nbytes)
        seconds = each(functools.partial(getattr(dg, name), x, dtype=dtype, out=out))
        return Row(
            f"{_case(name, x.shape, 0)} {dtype}, one of {_QUEUED} queued", seconds, {"copy": each(copy)}
        )

    def small(self, size: int) -> Row:
        x, out = self._arrays((size,))
        each = functools.partial(measure_each, self._comm, count=_BURST, repeats=self._repeats)
        peers = {peer: each(call) for peer, call in self._peers("cumsum", x, out, 0).items()}
        return Row(_case("cumsum", (size,), 0), each(lambda: dg.cumsum(x, out=out)), peers)


def _cub(comm: Communicator, x: Any, out: Any) -> dict[str, Call]:
    """Built beforehand, with its scratch memory, so that a call only launches."""
    compute: Any = optional("cuda.compute")
    if compute is None:
        return {}
    arguments = {"d_in": x, "d_out": out, "op": compute.OpKind.PLUS, "init_value": None}
    scan = functools.partial(compute.make_inclusive_scan(**arguments), **arguments, num_items=x.size)
    return {"CUB": functools.partial(scan, temp_storage=comm.empty(scan(temp_storage=None), "uint8"))}


def _split(comm: Communicator, bits: int, names: list[str]) -> Iterator[Row]:
    """Along an axis that the ranks share, beside the first rank's scan of the whole."""
    for shape, axis in _shapes(bits)[0:3:2]:
        a = dg.from_local(comm, _filled(comm, (shape[0] // comm.size, *shape[1:])))
        out = dg.cumsum(a, axis)
        whole = [_filled(comm, a.shape) for _ in range(2)] if comm.rank == 0 else []
        for name in names:
            scan = functools.partial(getattr(dg, name), a, axis, out=out)
            alone = functools.partial(getattr(dg, name), whole[0], axis, out=whole[1]) if whole else int
            extra = {"reproducible, ms": 1e3 * measure(comm, functools.partial(scan, reproducible=True))}
            yield Row(
                _case(name, shape, axis), measure(comm, scan), {"one rank": measure(comm, alone)}, extra
            )


def _filled(comm: Communicator, shape: Shape) -> Any:
    x = comm.empty(shape, "float32")
    _FILL(x.size, x)
    return x

"""Compile kernels ahead of a job, by running each kind of operation on a few elements."""

from __future__ import annotations

import argparse
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import distgpu
from distgpu import fhe
from distgpu._errors import BadValue
from distgpu.backends import DType, as_dtype, number_kind
from distgpu.cli._output import Figures, counted, report
from distgpu.comm import Communicator, collectively, device_of
from distgpu.kernel import cache_error, cache_folder, entry_count

_ROWS = 1 << 12


def _collectives(comm: Communicator, dtypes: Sequence[DType]) -> None:
    for dtype in dtypes:
        comm.allreduce(comm.ones(_ROWS, dtype), op="max" if dtype.kind == "b" else "sum", reproducible=True)


def _reductions(comm: Communicator, dtypes: Sequence[DType]) -> None:
    for dtype in dtypes:
        a = distgpu.zeros(comm, _ROWS, dtype)
        distgpu.sum(a)
        distgpu.vdot(a, a)
        if dtype.kind != "c":
            distgpu.min(a)
            distgpu.max(a)


def _scans(comm: Communicator, dtypes: Sequence[DType]) -> None:
    for dtype in dtypes:
        real = () if dtype.kind == "c" else (distgpu.cummax, distgpu.cummin, distgpu.logcumsumexp)
        line, plane = distgpu.zeros(comm, 1 << 20, dtype), distgpu.zeros(comm, (1 << 10, 1 << 10), dtype)
        for scan in (distgpu.cumsum, distgpu.cumprod, *real):
            scan(line)
            scan(plane, axis=0)
            scan(plane, axis=1)


def _halos(comm: Communicator, dtypes: Sequence[DType]) -> None:
    for dtype in dtypes:
        x, wanted = comm.zeros(_ROWS, dtype), comm.asarray(np.arange(0, _ROWS * comm.size, 7))
        with (
            distgpu.Halo(distgpu.zeros(comm, (_ROWS, 8), dtype, halo=1, periodic=True)) as halo,
            distgpu.IndexHalo(comm, _ROWS, wanted) as ghosts,
        ):
            halo.exchange()
            rows = ghosts.fetch(x)
            if dtype.kind != "b":
                halo.accumulate()
                ghosts.accumulate(rows, x)
        distgpu.migrate(comm, comm.asarray(np.arange(_ROWS) % comm.size), x)


def _random(comm: Communicator, dtypes: Sequence[DType]) -> None:
    for dtype in dtypes:
        if dtype.char in "fd":
            distgpu.random.normal(comm, _ROWS, seed=0, dtype=dtype)
            distgpu.random.choice(distgpu.random.uniform(comm, _ROWS, seed=0, dtype=dtype), _ROWS, seed=0)


def _gaussians(comm: Communicator, dtypes: Sequence[DType]) -> None:
    geometry = (comm.ones((_ROWS, width), "float32") for width in (3, 3, 4))
    logits = comm.asarray(np.linspace(-9, 3, _ROWS, dtype="float32"))
    scene = distgpu.Gaussians(comm, *geometry, logit_opacities=logits)  # type: ignore[misc]
    scene.relocate(step=0)
    scene.add_noise(1.0, step=0)
    scene.grow(_ROWS, step=0)
    scene.rebalance()


def _fhe(comm: Communicator, dtypes: Sequence[DType]) -> None:
    """The default sets' kernels, which do not depend on the storage key's size."""
    for default in (fhe.DEFAULT, fhe.DEFAULT_MULTIBIT):
        params = dataclasses.replace(default, kc=1, Nc=4, lwe_per_glwe=4)
        key = fhe.CompressionKey(params, np.zeros(params._packing.key_shape, np.uint64))
        dkey = fhe.DecompressionKey(params, np.zeros(params._rotation_key_shape, np.uint64))
        item = fhe.Ciphertext(np.zeros((1, params.n + 1), np.uint64), "boolean")
        packed = fhe.compress(comm, key, [item] * (device_of(comm).units + 1))
        for count in (comm.size, None):  # A GPU pairs blocks up once they outnumber its multiprocessors.
            fhe.decompress(comm, dkey, packed, range(len(packed))[:count])


_GROUPS: dict[str, Callable[[Communicator, Sequence[DType]], None]] = {
    "collectives": _collectives,
    "reductions": _reductions,
    "scans": _scans,
    "halos": _halos,
    "random": _random,
    "gaussians": _gaussians,
    "fhe": _fhe,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(_GROUPS)} (default: all)"
    )
    parser.add_argument("--dtype", action="append", help="of the arrays; may be repeated (default: float32)")


def run(args: argparse.Namespace) -> None:
    for name in args.groups:
        if name not in _GROUPS:
            raise BadValue(f"there is no group {name!r}; there are {', '.join(_GROUPS)}")
    dtypes = [as_dtype(name) for name in args.dtype or ["float32"]]
    for dtype in dtypes:
        if not number_kind(dtype):
            raise BadValue(f"--dtype must be a kind of number, and {dtype} is not")
    comm = distgpu.init(args.backend)
    with collectively(comm, "warm"):
        if reason := cache_error():
            raise BadValue(f"cannot write the kernel cache {reason}; set DISTGPU_CACHE_DIR")
        before = entry_count()
    groups, began = list(dict.fromkeys(args.groups or _GROUPS)), time.perf_counter()
    for name in groups:
        _GROUPS[name](comm, dtypes)
    comm.barrier()
    figures = {
        "backend": comm.backend,
        "groups": groups,
        "dtypes": [str(dtype) for dtype in dtypes],
        "cache": str(cache_folder()),
        "compiled": entry_count() - before,
        "seconds": time.perf_counter() - began,
    }
    report(comm, figures, _render, args.json)


def _render(figures: Figures) -> Iterator[str]:
    yield (
        f"Compiled {counted(figures['compiled'], 'new kernel')} for {figures['backend']} "
        f"in {figures['seconds']:.1f} s, into {figures['cache']}"
    )

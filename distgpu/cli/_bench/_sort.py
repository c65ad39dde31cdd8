"""Stable sorts of random keys, and histograms, beside torch and CuPy on a GPU and NumPy on the host.

The peers take the whole array on rank 0, while the other ranks wait. On several ranks, the figures after them
are the ms of each phase when all ranks run it at once, with a wait for the device after it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import distgpu as dg
from distgpu.backends import ordered
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure, optional
from distgpu.comm import device_of
from distgpu.rows import RowSort

_CASES = (
    ("int32", "with indices"),
    ("int32", "with an int64 array"),
    ("int32", "alone"),
    ("float32", "with indices"),
    ("float32", "alone"),
    ("int64", "with indices"),
)


def _keys(comm: dg.Communicator, count: int, dtype: str) -> Any:
    scale = 2.0 ** (8 * np.dtype(dtype).itemsize)
    return ((dg.random.uniform(comm, count, seed=1) - 0.5) * scale).astype(dtype)


def _libraries(comm: dg.Communicator, a: dg.DistArray) -> dict[str, tuple[Any, Any]]:
    """Each peer's module, and the array in its form: whole on rank 0, and empty elsewhere."""
    whole = a.redistribute(cuts=[a.size] + [0] * (comm.size - 1)).local
    if not (cupy := cupy_of(comm)):
        return {"NumPy": (np, whole)} if device_of(comm).is_host else {}
    torch = optional("torch") if comm.rank == 0 else None
    if not comm.mpi.bcast(bool(torch and torch.cuda.is_available())):
        return {"CuPy": (cupy, whole)}
    return {"torch": (torch, torch and torch.from_dlpack(whole)), "CuPy": (cupy, whole)}


def _on_rank_0(comm: dg.Communicator, call: Call) -> float:
    return measure(comm, (lambda: None) if comm.rank else call)


def _their_sort(name: str, module: Any, keys: Any, how: str, array: Any) -> Any:
    if name == "torch":
        order = module.sort(keys, stable=True).indices
    elif how == "alone":
        return module.sort(keys)
    else:
        order = module.argsort(keys, kind="stable")
    return array[order] if how == "with an int64 array" else order


def _phases(
    comm: dg.Communicator, keys: dg.DistArray, arrays: list[dg.DistArray], index: bool
) -> dict[str, Any]:
    with ordered(keys._buffer) as stream:
        begin = functools.partial(
            RowSort, comm, keys.cuts[0], stream, keys._buffer, [a._buffer for a in arrays], index
        )
        rows = begin()
        seconds = {
            "local": measure(comm, begin),
            "splitters": measure(comm, functools.partial(rows.split, "sort")),
        }
        seconds["exchange"] = measure(comm, rows.exchange)
        seconds["merge"] = measure(comm, rows.merge, before=rows.exchange)
    return {phase: 1e3 * time for phase, time in seconds.items()}


def run(comm: dg.Communicator, quick: bool) -> Iterator[Row]:
    bits = 12 if quick else 26 if cupy_of(comm) else 22
    array = _keys(comm, 1 << bits, "int64")
    their_arrays = _libraries(comm, array)
    for dtype, how in _CASES[:2] if quick else _CASES:
        keys, index = _keys(comm, 1 << bits, dtype), how == "with indices"
        arrays = [array] * (how == "with an int64 array")
        peers = {
            name: _on_rank_0(comm, functools.partial(_their_sort, name, *theirs, how, their_arrays[name][1]))
            for name, theirs in _libraries(comm, keys).items()
        }
        ours = measure(comm, functools.partial(dg.sort, keys, *arrays, return_index=index))
        phases = _phases(comm, keys, arrays, index) if comm.size > 1 else {}
        yield Row(f"sort, 2^{bits} {dtype} {how}", ours, peers, phases)

    cells = dg.random.uniform(comm, 1 << bits, seed=1, dtype="float32")
    peers = {
        name: _on_rank_0(comm, functools.partial(_their_histogram, name, *theirs))
        for name, theirs in _libraries(comm, cells).items()
    }
    ours = measure(comm, functools.partial(dg.histogram, cells, 256, (0, 1)))
    yield Row(f"histogram, 2^{bits} float32 in 256 bins", ours, peers)


def _their_histogram(name: str, module: Any, cells: Any) -> Any:
    return module.histc(cells, 256, 0, 1) if name == "torch" else module.histogram(cells, 256, (0, 1))

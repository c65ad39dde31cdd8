"""Scans of float32 with other operators: the user's, segments, and `linear_scan`.

"same bytes" is an elementwise kernel that reads and writes as much. On a GPU, a figure is the time of
one call out of 5 that are queued. The suite `gradients` has the backward pass.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import distgpu as dg
from distgpu.backends import Shape
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure_each, optional
from distgpu.comm import Communicator, device_of

_ROW = 16384

_FILL = dg.Kernel(
    "float* a, float* b, int32_t* ids",
    """a[i] = 0.5f + dg_philox(0, i, 0, 97).x * 0x1p-33f;
       b[i] = (int32_t)dg_philox(0, i, 0, 97).y * 0x1p-31f;
       ids[i] = i / 1000;""",
    name="bench_recurrences",
    preamble='#include "philox.h"',
)

# Sixteen bytes for each load, which a GPU needs to reach its memory's speed.
_QUAD = "typedef struct __attribute__((aligned(16))) { float x, y, z, w; } quad;"
_TWO_TO_ONE = dg.Kernel(
    "const float* a, const float* b, float* out",
    """const quad p = ((const quad*)a)[i], q = ((const quad*)b)[i];
       const quad sum = {p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w};
       ((quad*)out)[i] = sum;""",
    name="bench_same_bytes",
    preamble=_QUAD,
)


def _add(left: Any, right: Any) -> Any:
    return left + right


def _accelerated_scan(a: Any, b: Any, out: Any) -> dict[str, Call]:
    """Its Triton kernel on arrays that exist already, as ours are timed."""
    torch: Any = optional("torch")
    peer: Any = torch and torch.cuda.is_available() and optional("accelerated_scan.scalar")
    if not peer:
        return {}
    a, b, out = map(torch.as_tensor, (a, b, out))
    kernel = peer.forward_scan[len(a), 1]
    return {"accelerated-scan": lambda: kernel(a, b, out, seqlen=a.shape[1], enable_fp_fusion=False)}


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    if comm.size > 1:
        return
    on_gpu = cupy_of(comm) is not None
    bits = 16 if quick else 27 if on_gpu else 24
    size, device = 1 << bits, device_of(comm)
    arrays = [comm.empty(size, dtype) for dtype in ("float32", "float32", "int32", "float32")]
    _FILL(size, *arrays[:3])
    timed = functools.partial(measure_each, comm, count=5 if on_gpu else 1, repeats=7 if on_gpu else 3)
    source, target = (device.address(arrays[at]) for at in (1, 3))
    copy = {"same bytes": timed(functools.partial(device.stream().copy, target, source, 4 * size))}
    three = {"same bytes": timed(functools.partial(_TWO_TO_ONE, size // 4, *arrays[:2], arrays[3]))}

    rows = (size // _ROW, _ROW)
    cases: list[tuple[str, Shape, int]] = [(f"rows of {_ROW}", rows, 1), (f"one row of 2^{bits}", (size,), 0)]
    for case, shape, axis in cases if quick else [*cases, (f"columns of {rows[0]}", rows, 0)]:
        a, b, ids, out = (x.reshape(shape) for x in arrays)
        cumsum = functools.partial(dg.cumsum, b, axis, out=out)
        own = timed(functools.partial(dg.associative_scan, _add, b, axis, identity=0, out=out))
        yield Row(f"left + right, {case}", own, {**copy, "cumsum": timed(cumsum)})
        yield Row(f"segmented cumsum, {case}", timed(functools.partial(cumsum, segments=ids)), three)

        peer = _accelerated_scan(a, b, out) if on_gpu and axis else {}
        linear = timed(functools.partial(dg.linear_scan, a, b, axis, out=out))
        yield Row(f"linear_scan, {case}", linear, three | {name: timed(call) for name, call in peer.items()})
        steady = timed(functools.partial(dg.linear_scan, 0.9, b, axis, out=out))
        yield Row(f"linear_scan with one factor, {case}", steady, copy)

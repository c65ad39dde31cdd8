"""One rank's stable sort of real keys. Libraries differ on NaN and -0, so they only ever get integers."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from distgpu.backends import Buffer, DType, Stream, assign, dense, number_kind, on_host, sort_integers
from distgpu.kernel import Kernel
from distgpu.plan import Plan, Zero, fixed
from distgpu.rows._indices import INDEX

KEYS_HEADER = '#include "rows/sort_keys.h"'


class Coding(NamedTuple):
    """What sort_keys.h needs to know of a dtype."""

    flip: int
    infinity: int


@functools.cache
def coding_of(dtype: DType) -> Coding:
    if number_kind(dtype) == "f":
        return Coding(0, int(np.array(np.inf, dtype).view(f"u{dtype.itemsize}")))
    return Coding((dtype.kind == "i") << 8 * dtype.itemsize - 1, 0)


def key_define(width: int) -> dict[str, str]:
    return {"DG_KEY": f"uint{8 * width}_t"}


@functools.cache
def encoding(width: int) -> Kernel:
    """`unusual` is set if some key cannot be told from its code."""
    return Kernel(
        "const DG_KEY* keys, uint64_t infinity, DG_KEY* codes, int32_t* unusual",
        "const dg_key key = keys[i], code = codes[i] = dg_code(key, 0, infinity);"
        "if (unusual && dg_usual_float(code, infinity) != key) *unusual = 1;",
        name="encode_keys",
        preamble=KEYS_HEADER,
        defines=key_define(width),
    )


@functools.cache
def decoding(width: int) -> Kernel:
    """Only zeros and NaNs are fetched through `order`: a gather of all keys would cost half a sort."""
    return Kernel(
        "const DG_KEY* keys, uint64_t infinity, DG_KEY* codes, const int64_t* order",
        "const dg_key code = codes[i];"
        "codes[i] = order && (code == DG_SIGN || code == DG_LAST) ? keys[order[i]]"
        " : dg_usual_float(code, infinity);",
        name="decode_keys",
        preamble=KEYS_HEADER,
        defines=key_define(width),
    )


def sort_locally(stream: Stream, keys: Buffer, result: Buffer, order: Buffer | None) -> None:
    """`result` gets the 1-D keys in order, with their bits, and `order` their former positions."""
    device, count, width = keys.device, keys.size, keys.dtype.itemsize
    words = result.restride(result.shape, dtype=np.dtype(f"u{width}"))
    if not (infinity := coding_of(result.dtype).infinity) or not count:
        assign(stream, result, keys)
        sort_integers(words if keys.dtype.kind == "b" else result, order)
        return
    operands = count, fixed(dense(stream, keys)), infinity, fixed(words)
    if order is None:
        # Without positions the sort takes half as long, and only -0 and odd NaNs need them.
        unusual = fixed(flag := device.empty((1,), np.dtype(np.int32)))
        Plan(device, [], [Zero(unusual), encoding(width)._step(device, *operands, unusual)]).run(stream)
        order = device.empty((count,), INDEX) if on_host(flag)[0] else None
    else:
        Plan(device, [], [encoding(width)._step(device, *operands, 0)]).run(stream)
    sort_integers(words, order)
    places = 0 if order is None else fixed(order)
    Plan(device, [], [decoding(width)._step(device, *operands, places)]).run(stream)

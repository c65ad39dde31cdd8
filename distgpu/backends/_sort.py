"""Each library's stable sort of integers, in place and with their former positions."""

from __future__ import annotations

import importlib

import numpy as np

from distgpu._errors import OutOfMemory
from distgpu.backends._buffer import Buffer
from distgpu.backends._convert import arithmetic_of
from distgpu.backends._host import host_array


def sort_integers(keys: Buffer, order: Buffer | None) -> None:
    """Sort 1-D `keys` on the current stream, and write to the int64 `order` where each one was.

    Both are contiguous and plain. Equal keys stay in their order.
    """
    if not keys.size:
        return
    device = keys.device
    sort = _by_numpy if device.is_host else _by_dpnp if device.backend == "sycl" else _by_thrust
    try:
        sort(keys, order)
    except MemoryError as error:
        raise OutOfMemory(f"no memory on {device} to sort {keys.size} keys: {error}") from None


def _by_numpy(keys: Buffer, order: Buffer | None) -> None:
    values = host_array(keys)
    if order is None:
        values.sort(kind="stable" if values.itemsize == 1 else None)
        return
    # Only NumPy's unstable sort is vectorised. Keys that end in their positions have no ties.
    places, least, bits = host_array(order), values.min(), (keys.size - 1).bit_length()
    dropped = max((int(values.max()) - int(least)).bit_length() + bits - 64, 0)
    packed, base = places.view(np.uint64), least.astype(np.uint64)
    np.subtract(values, base, out=packed, dtype=np.uint64, casting="unsafe")
    if dropped:
        packed >>= dropped
    packed <<= bits
    packed |= np.arange(keys.size, dtype=np.uint64)
    packed.sort()
    if not dropped:
        np.add(packed >> bits, base, out=values, casting="unsafe")
    packed &= (1 << bits) - 1
    if dropped:  # The stable sort is quick on keys that only their last bits keep out of order.
        nearly = values[places]
        rest = nearly.argsort(kind="stable")
        values[:], places[:] = nearly[rest], places[rest]


def _by_thrust(keys: Buffer, order: Buffer | None) -> None:
    # cupy.argsort makes this call on a copy and drops the sorted keys, which would cost a gather to get back.
    thrust = importlib.import_module("cupy.cuda.thrust")
    if order is None:
        thrust.sort(keys.dtype, keys.address, 0, keys.shape)
    else:
        thrust.argsort(keys.dtype, order.address, keys.address, 0, keys.shape)


def _by_dpnp(keys: Buffer, order: Buffer | None) -> None:
    arithmetic = arithmetic_of(keys.library, keys.device)
    dpnp, values = arithmetic.xp, arithmetic.alias(keys)
    keys.device.stream().synchronize()
    if order is None:
        values[...] = dpnp.sort(values)
    else:
        arithmetic.alias(order)[...] = places = dpnp.argsort(values, kind="stable")
        values[...] = dpnp.take(values, places)
    values.sycl_queue.wait()

"""One rank's part of compression, as plans: blocks to GLWEs, and GLWEs to packed words."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import Device
from distgpu.fhe._parameters import Packing, Storage
from distgpu.fhe._product import PIECE_BITS, Product, round_up
from distgpu.kernel import Kernel
from distgpu.plan import Plan, PlanCache, Region, Step, argument, scratch

PACKING = '#include "fhe/packing.h"'

_BATCH = 4096
"""Blocks at a time: 64 MiB of scratch at the default size, and ten waves of tiles on an H200."""

_PLANS_KEPT = 64

DIGITS = Kernel(
    "const uint64_t* blocks, int64_t n, uint64_t modulus, int base_log, int levels, "
    "int64_t depth, int8_t* digits",
    "dg_write_digits(blocks[i * (n + 1) + j] * modulus, base_log, levels, PIECE, n, digits + i * depth + j);",
    preamble=PACKING,
    defines={"PIECE": PIECE_BITS},
    name="fhe_digits",
)

# GLWE i takes the rows from `i * slots - lead` on, as far as they exist.
FOLD = Kernel(
    "const uint64_t* products, int64_t pitch, const uint64_t* blocks, int64_t n, uint64_t modulus, "
    "int64_t lead, int64_t rows, int slots, int nc, int size, uint64_t* glwes",
    """
    const int64_t start = i * slots - lead;
    const int first = max(-start, 0), last = min(rows - start, slots);
    uint64_t sum = dg_shifted_sum(products + (start + first) * pitch, pitch, first, last, j, size);
    if (j - nc >= first && j - nc < last) sum += blocks[(start + j - nc) * (n + 1) + n] * modulus;
    glwes[i * (nc + size) + j] = sum;
    """,
    preamble=PACKING,
    name="fhe_fold",
)

PACK = Kernel(
    "const uint64_t* glwes, const uint64_t* others, int parts, int64_t bodies, int slots, int nc, int size, "
    "int bits, int pitch, uint64_t* words",
    """
    const int64_t glwe = i / pitch, left = bodies - glwe * slots;
    words[i] = dg_packed_word(glwes + glwe * (nc + size), others, left <= slots ? parts : 0, nc + size,
                              nc + min(left, slots), bits, i % pitch);
    """,
    preamble=PACKING,
    name="fhe_pack",
)


class Keyswitch:
    """A compression key, prepared for one device."""

    def __init__(self, device: Device, packing: Packing, key: NDArray[np.uint64]) -> None:
        self._device, self._packing, self._product = device, packing, Product(device, packing, key)
        self._plans = PlanCache(_PLANS_KEPT)

    def plan(self, rows: int, lead: int, modulus: int) -> Plan:
        """(blocks, glwes): the sums of `rows` blocks, of which the first goes into slot `lead`."""
        if (plan := self._plans.get((rows, lead, modulus))) is None:
            storage = self._packing.storage
            blocks = argument(rows * (self._packing.n + 1), np.uint64)
            glwes = argument(-(-(lead + rows) // storage.lwe_per_glwe) * storage.columns, np.uint64)
            plan = Plan(self._device, [blocks, glwes], self._steps(blocks, glwes, rows, lead, modulus))
            self._plans[rows, lead, modulus] = plan
        return plan

    def _steps(self, blocks: Region, glwes: Region, rows: int, lead: int, modulus: int) -> Iterator[Step]:
        device, packing, product, storage = self._device, self._packing, self._product, self._packing.storage
        n, slots = packing.n, storage.lwe_per_glwe
        batch = max(_BATCH // slots, 1) * slots
        room = round_up(min(rows, batch), product.method.rows)
        digits, products = scratch(room * product.depth, np.int8), scratch(room * product.columns, np.uint64)
        for start in range(-lead, rows, batch) if rows else ():
            first, last = max(start, 0), min(start + batch, rows)
            count, some = last - first, blocks[first * (n + 1) : last * (n + 1)]
            decomposition = packing.base_log, packing.level, product.depth
            yield DIGITS._step(device, (count, n), some, n, modulus, *decomposition, digits)
            yield product.step(count, digits, products)
            yield FOLD._step(
                device,
                (-(-(last - start) // slots), storage.columns),
                *(products, product.columns, some, n, modulus),
                *(first - start, count, slots, storage.nc, storage.Nc),
                glwes[(start + lead) // slots * storage.columns :],
            )


@functools.lru_cache(_PLANS_KEPT)
def pack_plan(device: Device, storage: Storage, bodies: int, parts: int) -> Plan:
    """(glwes, others, words): the words of GLWEs with `bodies` in all. `parts` others add to the last."""
    glwes = argument(-(-bodies // storage.lwe_per_glwe) * storage.columns, np.uint64)
    others, words = argument(parts * storage.columns, np.uint64), argument(storage.words(bodies), np.uint64)
    sizes = storage.lwe_per_glwe, storage.nc, storage.Nc, storage.storage_log_modulus, storage.pitch
    step = PACK._step(device, words.size, glwes, others, parts, bodies, *sizes, words)
    return Plan(device, [glwes, others, words], [step])

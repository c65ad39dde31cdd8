"""The matrix product of the packing keyswitch: int8 digits times the key, as each device likes it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgpu.backends import Device
from distgpu.fhe._parameters import Packing
from distgpu.kernel import Program, skeleton
from distgpu.plan import Launch, Region, table

PIECE_BITS = 6
"""A wider digit is cut into pieces, each with a scaled copy of its key row, so every digit fits an int8."""

_DEPTH_STEP = 64


def _limbs(matrix: NDArray[np.uint64], width: int) -> NDArray[Any]:
    """[column][limb][depth], in signed 16-bit limbs."""
    bias = np.uint64(0x8000_8000_8000_8000)
    limbs = ((matrix + bias) ^ bias).view(np.int16)
    result = np.empty(limbs.shape[::-1], np.int16)
    for start in range(0, len(limbs), _DEPTH_STEP):  # In strips, which stay in the cache.
        result[:, start : start + _DEPTH_STEP] = limbs[start : start + _DEPTH_STEP].T
    return result


def _tiles(matrix: NDArray[np.uint64], width: int) -> NDArray[Any]:
    """[tile][depth][column]."""
    return matrix.reshape(len(matrix), -1, width).transpose(1, 0, 2)


def _fragments(matrix: NDArray[np.uint64], width: int) -> NDArray[Any]:
    """Bytes in the order in which product_tensor.h's threads hand them to mma."""
    # step, quarter of a row of lanes, mma, register, byte; tile, warp, row of lanes; pair of planes, plane
    planes = matrix.view(np.uint8).reshape(len(matrix) // 64, 4, 2, 2, 4, -1, width // 8, 8, 4, 2)
    return np.einsum("sqirbtwgmp->tswmigqrpb", planes)  # type: ignore[no-any-return]


class Method(NamedTuple):
    """The tile of the result that one group computes, and the key's layout."""

    rows: int
    columns: int
    threads: int
    arrange: Callable[[NDArray[np.uint64], int], NDArray[Any]]

    @property
    def program(self) -> Program:
        tensor = self.arrange is _fragments
        return skeleton(
            "fhe/product",
            DG_ROWS=self.rows,
            DG_COLUMNS=self.columns,
            DG_THREADS=self.threads,
            DG_TENSOR=tensor,
        )


# 32 rows of widened digits take 64 KiB. A host group's `threads` only says that it is worth a thread.
HOST_LIMBS = Method(32, 64, 1 << 16, _limbs)
# 16 rows share each key word, and their sums take 48 registers.
LANES = Method(16, 64, 64, _tiles)
# Four warps of 64 x 64 sums, and three stages in 48 KiB of shared memory.
TENSOR = Method(128, 16, 128, _fragments)


def _method(device: Device, largest_sum: int) -> Method:
    if device.is_host:
        return HOST_LIMBS
    return TENSOR if device.int8_mma and largest_sum < 1 << 31 else LANES


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


class Product:
    """A key on one device. Its `depth` and `columns` are padded with zeros, so spare digits do no harm."""

    def __init__(self, device: Device, packing: Packing, key: NDArray[np.uint64]) -> None:
        shifts = range(0, packing.base_log, PIECE_BITS)
        n, columns = packing.n, packing.storage.columns
        self.depth = round_up(n * packing.level * len(shifts), _DEPTH_STEP)
        self.method = _method(device, self.depth * 255 << min(packing.base_log, PIECE_BITS) - 1)
        self.columns = round_up(columns, self.method.columns)
        matrix = np.zeros((self.depth, self.columns), np.uint64)
        for at, (level, shift) in enumerate((j, s) for j in range(packing.level) for s in shifts):
            rows = matrix[at * n : (at + 1) * n, :columns]
            np.left_shift(key[:, level].reshape(n, columns), np.uint64(shift), out=rows)
        self._key = table(device, self.method.arrange(matrix, self.method.columns).ravel())
        self._entry = self.method.program.entry(device, "dg_product", "qqqRRW")

    def step(self, rows: int, digits: Region, products: Region) -> Launch:
        """Both arrays have room for whole tiles of rows."""
        groups = -(-rows // self.method.rows) * (self.columns // self.method.columns)
        sizes = rows, self.depth, self.columns
        return Launch(self._entry, groups, self.method.threads, *sizes, digits, self._key, products)

"""Ciphertext compression at the default parameters, beside kernels that use nothing special of a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import distgpu
from distgpu import fhe
from distgpu.cli._bench._timing import Call, Row, measure
from distgpu.comm import Communicator, device_of
from distgpu.fhe import Rotation

_INTEGER = 32
"""The blocks of one 64-bit integer."""

# A thread for each word of a block's keyswitch. Digits, sums and packing are left out, in the peer's favour.
_PLAIN = distgpu.Kernel(
    "const int8_t* digits, const uint64_t* key, uint64_t* products",
    """
    uint64_t sum = 0;
    for (int at = 0; at < 6144; at++) sum -= digits[i * 6144 + at] * key[at * 1280 + j];
    products[i * 1280 + j] = sum;
    """,
    name="plain_keyswitch",
)


def run(comm: Communicator, quick: bool) -> Iterator[Row]:
    large = not quick and not device_of(comm).host_readable
    bits = np.random.default_rng(0).integers(0, 2, 3072)
    secret = fhe.SecretKey(fhe.DEFAULT, bits[:2048], bits[2048:])
    key = fhe.broadcast_key(comm, secret.compression_key() if comm.rank == 0 else None)
    sizes: tuple[int, ...] = (_INTEGER, 4096, 65536) if large else (_INTEGER,) if quick else (_INTEGER, 512)
    yield from _compression(comm, secret, key, sizes)
    sizes = (_INTEGER, 256, 8192) if large else (_INTEGER,)
    value = secret.encrypt(2**64 - 59, "uint64")
    packed = fhe.compress(comm, key, [value] * (sizes[-1] // _INTEGER) if comm.rank == 0 else [])
    for params in (fhe.DEFAULT,) if quick else (fhe.DEFAULT, fhe.DEFAULT_MULTIBIT):
        secret = fhe.SecretKey(params, secret.compute_key, secret.storage_key)
        rotation = fhe.broadcast_key(comm, secret.decompression_key() if comm.rank == 0 else None)
        yield from _decompression(comm, rotation, packed, sizes, large)


def _row(case: str, count: int, seconds: float, peers: dict[str, float]) -> Row:
    blocks = "one 64-bit integer" if count == _INTEGER else f"{count:,} blocks"
    return Row(f"{case} {blocks}", seconds, peers, {"blocks/s": round(count / seconds)})


def _compression(
    comm: Communicator, secret: fhe.SecretKey, key: fhe.CompressionKey, sizes: tuple[int, ...]
) -> Iterator[Row]:
    random, words = np.random.default_rng(comm.rank), comm.asarray(key.words)
    for count in sizes:
        rows = len(range(comm.rank, count, comm.size))
        blocks = comm.asarray(random.integers(0, 1 << 64, (rows, secret.params.n + 1), np.uint64))
        call: Call = partial(fhe.compress_blocks, comm, key, blocks)
        if count == _INTEGER:
            call = partial(fhe.compress, comm, key, [fhe.Ciphertext(blocks, "unsigned")])
        peers = {}
        if count == _INTEGER or not device_of(comm).host_readable:
            digits = comm.asarray(random.integers(-8, 9, (rows, 6144), np.int8))
            plain = partial(_PLAIN, (rows, 1280), digits, words, comm.empty((rows, 1280), "uint64"))
            peers["uint64 kernel"] = measure(comm, plain, repeats=1 if device_of(comm).host_readable else 2)
        yield _row("compress", count, measure(comm, call), peers)


def _decompression(
    comm: Communicator,
    key: fhe.DecompressionKey,
    packed: fhe.CompressedList,
    sizes: tuple[int, ...],
    large: bool,
) -> Iterator[Row]:
    name = "decompress" if key.params.grouping_factor == 1 else "decompress (multi-bit)"
    general = fhe.DecompressionKey._of(key.params, key.words, key.key_id)
    if large:
        general._prepared[device_of(comm)] = Rotation(device_of(comm), key.params, key.words, general=True)
    for count in sizes:
        items = range(comm.rank, count // _INTEGER, comm.size)
        ours, plain = (partial(fhe.decompress, comm, each, packed, items) for each in (key, general))
        peers = {"general kernel": measure(comm, plain, repeats=1)} if large and count < sizes[-1] else {}
        yield _row(name, count, measure(comm, ours, repeats=None if large else 1), peers)

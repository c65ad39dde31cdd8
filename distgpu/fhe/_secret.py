"""The client: key generation, encryption and decryption, on the host. Unaudited, and not constant-time."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import operator
import re
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distgpu._arguments import expect
from distgpu._errors import BadType, BadValue, OutOfMemory
from distgpu.backends import to_numpy
from distgpu.fhe import _container
from distgpu.fhe._bincode import Words
from distgpu.fhe._ciphertext import Ciphertext, Item, same_keys, view_blocks
from distgpu.fhe._keys import CompressionKey, DecompressionKey, stored_parameters
from distgpu.fhe._noise import noise, uniform_bits, uniform_words
from distgpu.fhe._parameters import DEFAULT, Parameters

_WIDEST = 4096
_CHUNK_WORDS = 1 << 16
"""Of a key that is made at a time, so that the transforms stay in the cache."""


class SecretKey:
    """`compute_key` is `(k, N)` bits and `storage_key` `(kc, Nc)`. No method is collective."""

    def __init__(self, params: Parameters, compute_key: Any, storage_key: Any) -> None:
        expect("params", params, Parameters)
        self.params = params
        self.compute_key = _bits("compute_key", compute_key, (params.k, params.N))
        self.storage_key = _bits("storage_key", storage_key, (params.kc, params.Nc))
        self.key_id = hashlib.sha256(b"distgpu fhe key id" + self._bytes()).hexdigest()[:16]

    @classmethod
    def generate(cls, params: Parameters = DEFAULT) -> Self:
        expect("params", params, Parameters)
        return cls(params, uniform_bits(params.k, params.N), uniform_bits(params.kc, params.Nc))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copied array is writable again, and a change would leave `key_id` behind."""
        vars(self).update(state)
        self.compute_key.flags.writeable = self.storage_key.flags.writeable = False

    def __repr__(self) -> str:
        return f"<SecretKey {self.key_id}>"

    def compression_key(self) -> CompressionKey:
        """A new public key for `compress`. Each call draws another, so make one and broadcast it."""
        p = self.params
        words = _zeros(
            p._packing.key_shape, self.storage_key, p.packing_noise_bound_log2, p.packing_noise_std
        )
        weights = _weights(p.packing_ks_base_log, p.packing_ks_level)
        words[:, :, -1, 0] += self.compute_key.reshape(-1, 1) * weights
        return CompressionKey._of(p._packing, words, self.key_id)

    def decompression_key(self) -> DecompressionKey:
        """A new public key for `decompress`. Each call draws another, so make one and broadcast it."""
        p, group = self.params, self.params.grouping_factor
        words = _zeros(p._rotation_key_shape, self.compute_key, p.glwe_noise_bound_log2, p.glwe_noise_std)
        bits = self.storage_key.ravel()
        if group > 1:
            spelt = bits.reshape(-1, group) @ (1 << np.arange(group)[::-1])
            bits = (spelt[:, None] == np.arange(1 << group)).astype(np.uint8)
        scales = bits[..., None] * _weights(p.br_base_log, p.br_level)
        # Adding to mask c takes that multiple of S_c off the phase, and the mask stays uniform.
        for c in range(p.k + 1):
            words[..., c, c, 0] += scales
        return DecompressionKey._of(p, words, self.key_id)

    def encrypt(self, value: int | bool, type: str) -> Ciphertext:
        """`type` is "bool", or such as "uint8" or "int256", with any whole number of blocks."""
        p = self.params
        item, digits = encode(value, type, p.message_modulus)
        blocks = uniform_words(item.blocks, p.n + 1).copy()
        blocks[:, -1] = blocks[:, :-1] @ self.compute_key.ravel() + digits * np.uint64(p.delta)
        blocks[:, -1] += noise(p.glwe_noise_bound_log2, p.glwe_noise_std, item.blocks)
        return Ciphertext(
            blocks,
            item.kind,
            message_modulus=p.message_modulus,
            carry_modulus=p.carry_modulus,
            key_id=self.key_id,
        )

    def phases(self, blocks: Any) -> Words:
        """For `(rows, n + 1)` uint64 on any device: each block's digit times `params.delta`, plus noise."""
        view_blocks(blocks, self.params.n)
        words = to_numpy(blocks)
        return words[:, -1] - words[:, :-1] @ self.compute_key.ravel()  # type: ignore[no-any-return]

    def decrypt(self, item: Ciphertext) -> int | bool:
        """The value, with any carries added in."""
        expect("item", item, Ciphertext)
        p, moduli = self.params, (item.message_modulus, item.carry_modulus)
        if moduli != (ours := (p.message_modulus, p.carry_modulus)):
            raise BadValue(f"the item has the message and carry moduli {moduli}, and the key {ours}")
        if not same_keys(item.key_id, self.key_id):
            raise BadValue("the item was encrypted under another secret key")
        rounded = (self.phases(item.blocks) + np.uint64(p.delta // 2)) // np.uint64(p.delta)
        value, limit = 0, int(p.message_modulus ** len(rounded))
        for digit in reversed(rounded.tolist()):
            value = value * p.message_modulus + digit % math.prod(moduli)
        value %= limit
        if item.kind == "boolean":
            return bool(value)
        return value - limit if item.kind == "signed" and 2 * value >= limit else value

    def _bytes(self) -> bytes:
        return self.compute_key.tobytes() + self.storage_key.tobytes()

    def save(self, path: _container.Path) -> None:
        """Write a file that only its owner may read. It is not encrypted."""
        header = {"parameters": dataclasses.asdict(self.params)}
        _container.save(path, "secret key", self.key_id, header, self._bytes(), private=True)

    @classmethod
    def load(cls, path: _container.Path) -> Self:
        """Read what `save` wrote."""
        with _container.opened(path, "secret key") as contents:
            p = stored_parameters(contents.header)
            keys = [np.frombuffer(contents.body.bytes(count), np.uint8) for count in (p.n, p.kc * p.Nc)]
            contents.body.end()
            return cls(p, *keys)


def encode(value: Any, name: Any, modulus: int) -> tuple[Item, Words]:
    """The item that a type's name stands for, and the value's digits, lowest first."""
    width = modulus.bit_length() - 1
    if name == "bool":
        item, low, high = Item("boolean", 1), 0, 1
    elif isinstance(name, str) and (match := re.fullmatch(r"(u?)int([1-9][0-9]{0,3})", name)):
        if (bits := int(match[2])) % width or bits > _WIDEST:
            raise BadValue(f"{name}: the width must be a multiple of a block's {width} bits, up to {_WIDEST}")
        item = Item("unsigned" if match[1] else "signed", bits // width)
        low = 0 if match[1] else -(1 << bits - 1)
        high = low + (1 << bits) - 1
    else:
        raise BadValue(f"a type is bool, or such as uint8 or int64, not {name!r:.40}")
    try:
        number = int(value) if isinstance(value, np.bool_) else operator.index(value)
    except TypeError:
        raise BadType(f"only integers and booleans are encrypted, not {type(value).__name__}") from None
    # The value is a secret, so the message leaves it out.
    if not low <= number <= high:
        raise BadValue(f"the value does not fit {name}")
    return item, np.array([number >> at * width & modulus - 1 for at in range(item.blocks)], np.uint64)


def _bits(name: str, values: Any, shape: tuple[int, int]) -> NDArray[np.uint8]:
    array = to_numpy(values)
    if array.shape not in (shape, (math.prod(shape),)):
        raise BadValue(f"{name} must have the shape {shape}, not {array.shape}")
    if array.dtype.kind not in "biu" or ((array != 0) & (array != 1)).any():
        raise BadValue(f"{name} must hold the integers 0 and 1 only")
    bits = array.astype(np.uint8, order="C").reshape(shape)
    bits.flags.writeable = False
    return bits


def _weights(base_log: int, levels: int) -> Words:
    return np.array([1 << 64 - base_log * (levels - level) for level in range(levels)], np.uint64)


def _zeros(shape: tuple[int, ...], key: NDArray[np.uint8], bound_log2: int, std: float | None) -> Words:
    """GLWE encryptions of zero along the last two axes."""
    try:
        words = np.empty(shape, np.uint64)
    except (MemoryError, ValueError):
        raise OutOfMemory(f"no memory holds a key of shape {shape}") from None
    glwes, step = words.reshape(-1, *shape[-2:]), max(_CHUNK_WORDS // key.size, 1)
    for start in range(0, len(glwes), step):
        some = glwes[start : start + step]
        masks = uniform_words(len(some), *key.shape)
        some[:, :-1] = masks
        some[:, -1] = _key_products(masks, key) + noise(bound_log2, std, len(some), shape[-1])
    return words


def _key_products(masks: Words, key: NDArray[np.uint8]) -> Words:
    """The sums of mask times key polynomial, exactly: on 32-bit halves, an FFT errs by far below 1/2."""
    size = key.shape[1]
    twist = np.exp(1j * np.pi / size * np.arange(size))
    low, high = masks.astype(np.int32), ((masks + np.uint64(1 << 31)) >> np.uint64(32)).astype(np.int32)
    spectra = np.fft.fft((low + 1j * high) * twist) * np.fft.fft(key * twist)
    sums = np.fft.ifft(spectra.sum(axis=1)) * twist.conj()
    lows, highs = (np.rint(part).astype(np.int64).view(np.uint64) for part in (sums.real, sums.imag))
    return lows + (highs << np.uint64(32))  # type: ignore[no-any-return]

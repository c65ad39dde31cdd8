"""tfhe-rs's plain bincode for compressed lists and compression keys."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgpu._errors import BadType, BadValue, FormatError
from distgpu.fhe._ciphertext import KINDS, Item
from distgpu.fhe._parameters import Packing, Storage
from distgpu.files import Source

Words = NDArray[np.uint64]

_MODULUS = bytes(16) + struct.pack("<Q", 64)
"""The native ciphertext modulus, 2^64."""

_GLWE_TAIL = "5Q24s"
_LIST_META = "24sQQIIQ"
_KEY_TAIL = "4Q24sQQ"


class Reader:
    """Takes values off the front of some bytes, and trusts no count beyond what is left of them."""

    def __init__(self, data: Any) -> None:
        try:
            self._data = memoryview(data).cast("B")
        except TypeError:
            raise BadType(f"expected contiguous bytes, not {type(data).__name__}") from None
        self._at, self._left = 0, len(self._data)

    def _fetch(self, start: int, stop: int) -> memoryview:
        return self._data[start:stop]

    def bytes(self, count: int) -> memoryview:
        if count > self._left:
            raise BadValue(f"it is truncated: {count:,} more bytes are due, and {self._left:,} are left")
        self._at, self._left = self._at + count, self._left - count
        return self._fetch(self._at - count, self._at)

    def take(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self.bytes(struct.calcsize(f"<{codes}")))

    def count(self, what: str, least_bytes: int) -> int:
        (count,) = self.take("Q")
        if count * least_bytes > self._left:
            raise BadValue(f"it is truncated, or no such data: {self._left:,} bytes hold no {count:,} {what}")
        return int(count)

    def words(self) -> Words:
        return np.frombuffer(self.bytes(8 * self.count("words", 8)), "<u8")

    def end(self) -> None:
        if self._left:
            raise BadValue(f"it is oversized: {self._left:,} bytes follow its end")


class FileReader(Reader):
    """Reads only what is taken, so that a huge file of something else is soon refused."""

    def __init__(self, source: Source) -> None:
        self._source, self._at, self._left = source, 0, source.size

    def _fetch(self, start: int, stop: int) -> memoryview:
        self._source.read_into(start, data := memoryview(bytearray(stop - start)))
        return data


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """What would be a bad argument is, in stored bytes, a format error."""
    try:
        yield
    except (BadType, BadValue) as error:
        raise FormatError(f"cannot read {what}: {error}") from None


def _check_modulus(modulus: bytes) -> None:
    if modulus != _MODULUS:
        raise BadValue("its ciphertext modulus is not 2^64")


def key_bytes(packing: Packing, words: Words) -> bytes:
    storage = packing.storage
    shape = packing.base_log, packing.level, storage.kc + 1, storage.Nc
    tail = struct.pack(f"<{_KEY_TAIL}", *shape, _MODULUS, storage.lwe_per_glwe, storage.storage_log_modulus)
    return b"".join([struct.pack("<Q", words.size), words.data, tail])


def parse_key(reader: Reader) -> tuple[Packing, Words]:
    words = reader.words()
    base_log, level, polynomials, size, modulus, slots, bits = reader.take(_KEY_TAIL)
    reader.end()
    _check_modulus(modulus)
    storage = Storage(polynomials - 1, size, slots, bits)
    if not level or words.size % (level * storage.columns):
        raise BadValue(f"wrong word count: {words.size:,} is no multiple of {level} x {polynomials} x {size}")
    packing = Packing(words.size // (level * storage.columns), base_log, level, storage)
    return packing, words.reshape(packing.key_shape)


def list_bytes(storage: Storage | None, moduli: Sequence[int], items: Sequence[Item], words: Words) -> bytes:
    if storage is None:
        return struct.pack("<QBQ", 0, 0, 0)
    blocks, slots = sum(item.blocks for item in items), storage.lwe_per_glwe
    parts = [struct.pack("<Q", -(-blocks // slots))]
    for number, start in enumerate(range(0, blocks, slots)):
        bodies, own = min(slots, blocks - start), words[number * storage.pitch :][: storage.pitch]
        shape = storage.storage_log_modulus, storage.nc + bodies, storage.kc, storage.Nc, bodies
        parts += struct.pack("<Q", own.size), own.tobytes(), struct.pack(f"<{_GLWE_TAIL}", *shape, _MODULUS)
    parts.append(struct.pack(f"<B{_LIST_META}Q", 1, _MODULUS, *moduli, 0, 0, slots, len(items)))
    for kind, count in items:
        tag = KINDS.index(kind)
        parts.append(struct.pack("<I", tag) if kind == "boolean" else struct.pack("<IQ", tag, count))
    return b"".join(parts)


def _parse_item(reader: Reader) -> Item:
    (tag,) = reader.take("I")
    if tag >= len(KINDS):
        raise BadValue(f"an item has the kind {tag}, and only integers and booleans are read")
    item = Item(KINDS[tag], 1 if KINDS[tag] == "boolean" else reader.take("Q")[0])
    if not item.blocks:
        raise BadValue("an item has no blocks")
    return item


def parse_list(reader: Reader) -> tuple[Storage | None, tuple[int, int], list[Item], Words]:
    least = 8 + struct.calcsize(f"<{_GLWE_TAIL}")
    glwes: list[Any] = [
        (reader.words(), *reader.take(_GLWE_TAIL)) for _ in range(reader.count("GLWEs", least))
    ]
    if reader.take("B")[0] != bool(glwes):
        raise BadValue("a list must have its moduli if it has GLWEs, and only then")
    storage, message, carry, blocks = None, 0, 0, 0
    if glwes:
        modulus, message, carry, pattern, order, slots = reader.take(_LIST_META)
        _check_modulus(modulus)
        if pattern or order:
            raise BadValue("its blocks are not for the standard keyswitch-then-bootstrap order")
        _, bits, _, kc, size, _, _ = glwes[0]
        storage = Storage(kc, size, slots, bits)
        for number, glwe in enumerate(glwes):
            blocks += _bodies(storage, f"GLWE {number}", number == len(glwes) - 1, *glwe)
    items = [_parse_item(reader) for _ in range(reader.count("items", 4))]
    reader.end()
    if (named := sum(item.blocks for item in items)) != blocks:
        raise BadValue(f"its items have {named:,} blocks, and its GLWEs {blocks:,}")
    words = np.concatenate([np.empty(0, np.uint64), *(glwe[0] for glwe in glwes)])
    return storage, (message, carry), items, words


def _bodies(storage: Storage, name: str, last: bool, words: Words, *tail: Any) -> int:
    bits, values, kc, size, bodies, modulus = tail
    _check_modulus(modulus)
    if (bits, kc, size) != (storage.storage_log_modulus, storage.kc, storage.Nc):
        raise BadValue(f"{name} has other parameters than the first")
    if not 0 < bodies <= storage.lwe_per_glwe:
        raise BadValue(f"{name} has {bodies} bodies, and lwe_per_glwe is {storage.lwe_per_glwe}")
    if bodies < storage.lwe_per_glwe and not last:
        raise BadValue(f"{name} is short, with {bodies} bodies of {storage.lwe_per_glwe}, and not the last")
    if values != storage.nc + bodies or words.size != storage.glwe_words(bodies):
        raise BadValue(
            f"wrong word count: {name} has {values} values in {words.size} words, "
            f"not {storage.nc + bodies} in {storage.glwe_words(bodies)}"
        )
    return int(bodies)

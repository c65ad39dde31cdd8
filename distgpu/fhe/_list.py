"""`CompressedList`: packed GLWEs, and the kinds of the items in them."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distgpu._arguments import expect
from distgpu._errors import BadType, BadValue
from distgpu.backends import to_numpy
from distgpu.fhe import _bincode, _container
from distgpu.fhe._ciphertext import Item, checked_item
from distgpu.fhe._parameters import Parameters, Storage, check_moduli

_HOLDS = "compressed list"


class CompressedList:
    """A list on the host. `compress` and `from_bytes` make one; so do the words of `compress_blocks`,
    with a `(kind, blocks)` pair for each item.

    `len` counts the items, and `items` describes them. An empty list has the moduli 0.
    """

    def __init__(self, params: Parameters, words: Any, items: Iterable[tuple[str, int]]) -> None:
        expect("params", params, Parameters)
        described = [item for item in (checked_item(*pair) for pair in items) if item.blocks]
        moduli = params.message_modulus, params.carry_modulus
        self._fill(params._storage, moduli, described, np.array(to_numpy(words)), None)

    @classmethod
    def _of(cls, *parts: Any) -> Self:
        self = cls.__new__(cls)
        self._fill(*parts)
        return self

    def _fill(
        self,
        storage: Storage | None,
        moduli: tuple[int, int],
        items: Iterable[Item],
        words: NDArray[np.uint64],
        key_id: str | None,
    ) -> None:
        self.items, self.words, self.key_id = tuple(items), words, key_id
        self.block_count = sum(item.blocks for item in self.items)
        self._storage = storage = storage if self.items else None
        self.message_modulus, self.carry_modulus = check_moduli(*moduli) if storage else (0, 0)
        if words.dtype != np.uint64:
            raise BadType(f"words must have dtype uint64, not {words.dtype}")
        if words.shape != (due := storage.words(self.block_count) if storage else 0,):
            raise BadValue(f"wrong word count: {self.block_count} blocks take ({due},), not {words.shape}")
        if storage:
            _clear_spare_bits(storage, self.block_count, words)
        words.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copied array is writable again, and a change would leave `_digest` behind."""
        vars(self).update(state)
        self.words.flags.writeable = False

    def __len__(self) -> int:
        return len(self.items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompressedList) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"<CompressedList of {len(self)} items in {self.block_count} blocks>"

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()[:32]

    @functools.cached_property
    def _starts(self) -> NDArray[np.int64]:
        """Each item's first block."""
        return np.cumsum([0, *(item.blocks for item in self.items)])

    def to_bytes(self) -> bytes:
        """The plain bincode of tfhe-rs's integer `CompressedCiphertextList`."""
        moduli = self.message_modulus, self.carry_modulus
        return _bincode.list_bytes(self._storage, moduli, self.items, self.words)

    @classmethod
    def from_bytes(cls, data: Any) -> Self:
        """The inverse of `to_bytes`. Anything else raises `FormatError`."""
        reader = _bincode.Reader(data)
        with _bincode.parsing("the compressed list"):
            return cls._of(*_bincode.parse_list(reader), None)

    def save(self, path: _container.Path) -> None:
        """Write a versioned file with a checksum. Not collective."""
        _container.save(path, _HOLDS, self.key_id, {}, self.to_bytes())

    @classmethod
    def load(cls, path: _container.Path) -> Self:
        """Read what `save` wrote, or a file of tfhe-rs's bytes. Not collective."""
        with _container.opened(path, _HOLDS, bincode=True) as contents:
            return cls._of(*_bincode.parse_list(contents.body), contents.key_id)


def _clear_spare_bits(storage: Storage, blocks: int, words: NDArray[np.uint64]) -> None:
    """tfhe-rs's GPU code can leave unused bodies in a GLWE's last word."""
    full, rest = divmod(blocks, storage.lwe_per_glwe)
    ends = words[storage.pitch - 1 : full * storage.pitch : storage.pitch]
    for bodies, last in ((storage.lwe_per_glwe, ends), (rest, words[-1:])):
        if bodies and (used := (storage.nc + bodies) * storage.storage_log_modulus % 64):
            last &= np.uint64((1 << used) - 1)

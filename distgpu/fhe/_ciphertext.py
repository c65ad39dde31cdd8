"""An encrypted integer or boolean, before compression."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Self

import numpy as np

from distgpu._arguments import integer
from distgpu._errors import BadType, BadValue
from distgpu.array import store
from distgpu.backends import Buffer, to_numpy, view
from distgpu.fhe._parameters import check_moduli

KINDS = ("unsigned", "signed", "boolean")
"""In the order of tfhe-rs's tags."""


class Item(NamedTuple):
    """What a list knows of one item: "unsigned", "signed" or "boolean", and how many blocks it has."""

    kind: str
    blocks: int

    def type_name(self, message_modulus: int) -> str:
        bits = self.blocks * (message_modulus.bit_length() - 1)
        return {"unsigned": f"uint{bits}", "signed": f"int{bits}", "boolean": "bool"}[self.kind]


def checked_item(kind: Any, blocks: Any) -> Item:
    if not isinstance(kind, str) or kind not in KINDS:
        raise BadValue(f"a kind is one of {', '.join(KINDS)}, not {kind!r:.40}")
    count = integer(blocks, "an item's block count", 0, (1 << 32) - 1)
    if kind == "boolean" and count != 1:
        raise BadValue(f"a boolean is one block, not {count}")
    return Item(kind, count)


def view_blocks(blocks: Any, n: int | None = None) -> Buffer:
    buffer = view(blocks)
    if buffer.dtype.kind != "u" or buffer.dtype.itemsize != 8:
        raise BadType(f"blocks must have dtype uint64, not {buffer.dtype}")
    if len(buffer.shape) != 2 or buffer.shape[1] < 2:
        raise BadValue(f"blocks must have the shape (rows, n + 1), not {buffer.shape}")
    if n is not None and buffer.shape[1] != n + 1:
        raise BadValue(f"wrong LWE size: the blocks have {buffer.shape[1]} words, and the key is for {n + 1}")
    return buffer


def same_keys(*ids: str | None) -> bool:
    """Whether nothing says that they come from different secret keys. tfhe-rs's bytes do not say."""
    return len({*ids} - {None}) < 2


def _per_block(name: str, values: Any, count: int) -> tuple[int, ...]:
    if not np.iterable(values):
        return (integer(values, name, 0, (1 << 32) - 1),) * count
    each = tuple(integer(value, name, 0, (1 << 32) - 1) for value in values)
    if len(each) != count:
        raise BadValue(f"{name} has {len(each)} values for {count} blocks")
    return each


class Ciphertext:
    """`blocks` is `(count, n + 1)` uint64 on any device, lowest digit first. It is not copied.

    `kind` is "unsigned", "signed" or "boolean". `degrees` (the bound on a block's digit) and `noise_levels`
    are one number or one for each block, by default those of a fresh encryption. `key_id` names the secret
    key where that is known, so that a key from another set is refused.
    """

    def __init__(
        self,
        blocks: Any,
        kind: str,
        *,
        message_modulus: int = 4,
        carry_modulus: int = 4,
        degrees: int | Sequence[int] | None = None,
        noise_levels: int | Sequence[int] = 1,
        key_id: str | None = None,
    ) -> None:
        self.blocks, self.key_id = blocks, key_id
        self.kind, count = checked_item(kind, view_blocks(blocks).shape[0])
        self.message_modulus, self.carry_modulus = check_moduli(message_modulus, carry_modulus)
        fresh = 1 if kind == "boolean" else self.message_modulus - 1
        self.degrees = _per_block("degrees", fresh if degrees is None else degrees, count)
        self.noise_levels = _per_block("noise_levels", noise_levels, count)

    @property
    def type(self) -> str:
        """Such as "uint8", "int64" or "bool"."""
        return Item(self.kind, len(self.degrees)).type_name(self.message_modulus)

    def __copy__(self) -> Self:
        """With blocks of its own, of the same kind and on the same device."""
        source = view(self.blocks)
        blocks = source.library.empty(source.device, source.shape, source.dtype)
        store(blocks, source)
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), blocks=blocks.owner)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = self.__copy__()
        vars(twin).update(deepcopy({name: x for name, x in vars(self).items() if name != "blocks"}, memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """SYCL memory cannot be pickled, and any call takes blocks from the host."""
        if view(self.blocks).device.backend == "sycl":
            return vars(self) | {"blocks": to_numpy(self.blocks)}
        return vars(self)

    def __repr__(self) -> str:
        return f"<Ciphertext {self.type}>"

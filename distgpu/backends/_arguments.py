"""Kernel arguments as drivers take them: a table with the address of each value."""

from __future__ import annotations

import functools
import struct
import threading
from array import array
from collections.abc import Sequence
from typing import Any

from distgpu.backends._device import struct_codes


@functools.lru_cache(1024)
def _layout(
    signature: str, varying: tuple[int, ...]
) -> tuple[list[int], struct.Struct, struct.Struct, list[int]]:
    """The arguments that vary lie first, so that one write patches them all."""
    order = [*varying, *(at for at in range(len(signature)) if at not in varying)]
    codes = struct_codes("".join(signature[at] for at in order))
    offsets = {at: struct.calcsize(f"@{codes[:place]}0{codes[place]}") for place, at in enumerate(order)}
    whole, head = struct.Struct(f"@{codes}"), struct.Struct(f"@{codes[: len(varying)]}")
    return order, whole, head, [offsets[at] for at in range(len(signature))]


class ArgumentBlock:
    """`patch(*values)` sets those that vary. Hold `lock` from then until the driver has read `table`."""

    def __init__(self, signature: str, arguments: Sequence[Any], varying: tuple[int, ...]) -> None:
        order, whole, head, offsets = _layout(signature, varying)
        block = array("B", whole.pack(*[arguments[at] for at in order]))
        self.start = block.buffer_info()[0]
        self.pointers = array("Q", [self.start + offset for offset in offsets])
        self.patch = functools.partial(head.pack_into, block, 0)
        self.table, self.lock = self.pointers.buffer_info()[0], threading.Lock()

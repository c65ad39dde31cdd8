"""The pool of pinned host memory through which everything is staged."""

from __future__ import annotations

import weakref
from collections import defaultdict

from distgpu._errors import OutOfMemory
from distgpu.backends import HOST, Device, Event, Stream

BLOCK_BYTES = 16 << 20
"""One staged operation holds one block, however large its arrays."""

_MOST_BLOCKS = 8


class _Block:
    def __init__(self, device: Device, nbytes: int, pooled: bool) -> None:
        self.pooled = pooled
        self.last_copy: Event | None = None
        try:
            self.owner, self.address = device.pinned(nbytes) if pooled else HOST.allocate(nbytes)
        except OutOfMemory:  # Pageable memory is only slower, and the peers are already on their way.
            self.owner, self.address = HOST.allocate(nbytes)


_blocks: weakref.WeakSet[_Block] = weakref.WeakSet()
_idle: defaultdict[Device | Stream, list[_Block]] = defaultdict(list)


class Lease:
    """Host memory at `address`, until `release`.

    More than a block is not pinned, and nor is anything while all blocks are out, which keeps the bound.
    Give `stream` only if the memory is first touched on it, or after waiting for it.
    """

    __slots__ = ("_block", "_pool", "address")

    def __init__(self, device: Device, nbytes: int = BLOCK_BYTES, stream: Stream | None = None) -> None:
        # The null stream, which is never destroyed, has blocks of its own. That saves small calls an event.
        self._pool = stream if stream is not None and stream.native == 0 else device
        idle = _idle[self._pool]
        if nbytes <= BLOCK_BYTES and idle:
            block = idle.pop()
            if block.last_copy is not None:
                block.last_copy.synchronize()
        elif nbytes <= BLOCK_BYTES and len(_blocks) < _MOST_BLOCKS:
            _blocks.add(block := _Block(device, BLOCK_BYTES, pooled=True))
        else:
            block = _Block(device, nbytes, pooled=False)
        self._block, self.address = block, block.address

    def release(self, stream: Stream) -> None:
        """Give the memory back. Copies that are still queued on `stream` may go on using it."""
        block = self._block
        del self._block
        if not block.pooled:
            stream.synchronize()
            return
        block.last_copy = None if stream is self._pool else stream.record()
        _idle[self._pool].append(block)

"""The halo exchange in two parts: pack and send; unpack."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from distgpu.backends import Device
from distgpu.halo._boxes import Assignment, View
from distgpu.halo._mailbox import Delivery, Mailbox
from distgpu.halo._traffic import GhostBox, Traffic
from distgpu.halo._walls import constant_bytes
from distgpu.plan import table


def fill_constants(device: Device, boxes: Sequence[GhostBox], cells: Sequence[bytes]) -> Iterator[Assignment]:
    """Set each box's ghost cells to its one cell's bytes."""
    if boxes:
        places = {cell: number for number, cell in enumerate(dict.fromkeys(cells))}
        size = -(-max(map(len, places)) // 8) * 8
        values = table(device, np.frombuffer(b"".join(cell.ljust(size, b"\0") for cell in places), np.uint8))
        for box, cell in zip(boxes, cells, strict=True):
            source = View(values, places[cell] * size, (0,) * len(box.runs))
            yield Assignment(box.shape, box.field.dtype, box.ghosts(), [source])


def _copy(box: GhostBox, target: View, source: View) -> Assignment:
    return Assignment(box.shape, box.field.dtype, target, [source])


def fill_steps(device: Device, traffic: Traffic, mailbox: Mailbox, tag: int) -> Delivery:
    """Sending also writes the ghost cells that need no message, so that it alone reads owned cells."""
    outgoing, incoming = traffic.outgoing, traffic.incoming
    walls = [constant_bytes(box.constant, box.field.dtype) for box in traffic.constant]  # type: ignore[arg-type]
    pack = [
        *(_copy(box, mailbox.leaving(outgoing, box), box.originals()) for box in outgoing.boxes),
        *(_copy(box, box.ghosts(), box.originals()) for box in traffic.local.boxes),
        *fill_constants(device, traffic.constant, walls),
    ]
    unpack = [_copy(box, box.ghosts(), mailbox.arriving(incoming, box)) for box in incoming.boxes]
    return mailbox.delivery(pack, outgoing, incoming, unpack, tag)

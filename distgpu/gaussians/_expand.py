"""Growth's copy of the whole scene into longer arrays."""

from __future__ import annotations

from collections.abc import Sequence

from distgpu.backends import Buffer, Stream
from distgpu.gaussians._scene import Scene
from distgpu.kernel import skeleton
from distgpu.rows import FIELDS, SIGNATURE, Rows, launch_arguments, queue_rows

_TILE = 256
"""The rows and the threads of a group."""

_WIDEST = 4096
"""The bytes of a row up to which the division in expand.cu is exact."""

EXPAND = skeleton("gaussians/expand", DG_TILE=_TILE)


def expand(stream: Stream, scene: Scene, names: Sequence[str], count: int, places: int) -> dict[str, Buffer]:
    """New fields with the old ones' rows at the int64 `places`, and zeros where a place is negative."""
    device = stream.device
    fields: dict[str, Buffer] = {}
    for start in range(0, len(names), FIELDS):
        some = names[start : start + FIELDS]
        fields |= scene.empty(count, some)
        simple: list[tuple[int, int, int]] = []
        other: list[tuple[int, int, int]] = []
        for name, width in zip(some, scene.widths(some), strict=True):
            old, new = scene.fields[name].address, fields[name].address
            fits = device.dialect == "cu" and 0 < width <= _WIDEST and not ((old | width) % 4 or new % 16)
            (simple if fits else other).append((old, new, width))
        if simple and count:
            arguments = launch_arguments(count, _TILE, 0, Rows(()), Rows((), places), simple)
            function = EXPAND.entry(device, "dg_expand", SIGNATURE).function
            function(stream, (-(-count // _TILE), 1, 1), (_TILE, 1, 1), arguments)
        if other:
            sources, targets, widths = zip(*other, strict=True)
            queue_rows(stream, widths, count, Rows(targets), Rows(sources, places))
    return fields

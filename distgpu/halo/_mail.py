"""The launches of mail.h, which pack boxes straight into the neighbours' memory and unpack theirs."""

from __future__ import annotations

from collections.abc import Sequence

from distgpu.backends import Device
from distgpu.comm import Post
from distgpu.halo._boxes import (
    TILES_AT_ONCE,
    Assignment,
    Tiles,
    array_arguments,
    batches,
    boxes_program,
    tiles_of,
)
from distgpu.plan import Mode, Region, Step

_TILES_A_GROUP = {"c": 64, "cu": 6}
"""Up to here the few groups that may wait also do the copying. Beyond, wide launches are faster."""


class Mail:
    def __init__(self, device: Device, post: Post, mode: Mode) -> None:
        self._device, self._post, self._mode = device, post, mode
        self._boxes = list(post.boxes.values())
        self._nothing = tiles_of(device, [], {})

    def _launch(
        self, phases: int, numbers: dict[Region, int], packing: Tiles, unpacking: Tiles
    ) -> list[Step]:
        device, post, arrays = self._device, self._post, array_arguments(numbers)
        program = boxes_program(device.dialect, len(arrays), "halo/mail.h", packing.adds or unpacking.adds)
        entry = program.entry(device, "dg_mail", Post.SIGNATURE + "RqRqi" + "R" * len(arrays))
        at_once = TILES_AT_ONCE[device.dialect]
        groups = -(-max(packing.count, unpacking.count, 1) // at_once)
        shape = (
            min(groups, post.most_waiting) if phases & Post.WAIT else groups,
            max(packing.threads, unpacking.threads) * at_once,
        )
        tables = packing.table, packing.count, unpacking.table, unpacking.count, len(self._boxes)
        return post.steps(
            self._mode, phases, entry, shape, *tables, *arrays, writes=packing.written + unpacking.written
        )

    def _tiles(self, jobs: Sequence[Assignment]) -> list[tuple[dict[Region, int], Tiles]]:
        found = list(batches(jobs, self._boxes)) or [([], {box: at for at, box in enumerate(self._boxes)})]
        return [(numbers, tiles_of(self._device, batch, numbers)) for batch, numbers in found]

    def _few(self, tiles: Tiles) -> bool:
        return tiles.count <= _TILES_A_GROUP[self._device.dialect] * self._post.most_waiting

    def send(self, pack: Sequence[Assignment]) -> list[Step]:
        *earlier, (numbers, tiles) = self._tiles(pack)
        steps = [step for one in earlier for step in self._launch(Post.FILL, *one, self._nothing)]
        return steps + self._launch(Post.FILL | Post.SIGNAL, numbers, tiles, self._nothing)

    def receive(self, unpack: Sequence[Assignment]) -> list[Step]:
        launches = self._tiles(unpack)
        numbers, tiles = launches.pop(0) if self._few(launches[0][1]) else self._tiles([])[0]
        steps = self._launch(Post.WAIT, numbers, self._nothing, tiles)
        return steps + [
            step for numbers, tiles in launches for step in self._launch(0, numbers, self._nothing, tiles)
        ]

    def both(self, pack: Sequence[Assignment], unpack: Sequence[Assignment]) -> list[Step] | None:
        """As one launch, if they are small enough."""
        together = list(batches([*pack, *unpack], self._boxes))
        if len(together) != 1:
            return None
        ((jobs, numbers),), packed = together, sum(len(batch) for batch, _ in batches(pack, self._boxes))
        sides = [tiles_of(self._device, side, numbers) for side in (jobs[:packed], jobs[packed:])]
        return (
            self._launch(Post.FILL | Post.SIGNAL | Post.WAIT, numbers, *sides)
            if all(map(self._few, sides))
            else None
        )

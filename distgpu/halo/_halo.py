"""`Halo`: a lasting plan that fills the ghost cells of several arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from distgpu._errors import BadType, BadValue, Unpicklable
from distgpu.array._dist_array import DistArray
from distgpu.backends._buffer import Buffer, mark_written, ordered
from distgpu.comm._agreement import agreed
from distgpu.comm._progress import Request
from distgpu.comm._threads import collective
from distgpu.halo._accumulate import accumulate_plan
from distgpu.halo._boxes import check_addable
from distgpu.halo._fill import fill_plans
from distgpu.halo._mailbox import Mailbox
from distgpu.halo._regions import Slices, split_block
from distgpu.halo._traffic import Field, Traffic
from distgpu.halo._walls import as_walls, check_constants
from distgpu.plan._plan import Plan


def _blocks(call: str, arrays: Sequence[Any]) -> list[Buffer]:
    """The padded blocks of arrays that one kernel can write side by side."""
    blocks: list[Buffer] = []
    for number, array in enumerate(arrays):
        if not isinstance(array, DistArray):
            raise BadType(f"{call} takes DistArrays, not {type(array).__name__}: wrap it with dg.from_padded")
        block, first = array._padded_buffer, arrays[0]
        if array.grid != first.grid:
            raise BadValue(
                f"{call}: array 0 lies on the grid {first.grid} and array {number} on {array.grid}: "
                "make one with like= the other, or give each its own Halo"
            )
        if array.comm is not first.comm:
            raise BadValue(f"{call}: arrays 0 and {number} belong to different communicators")
        if block.device is not first._buffer.device:
            raise BadType(
                f"{call}: array 0 lies on {first._buffer.device} and array {number} on {block.device}"
            )
        if not block.writable:
            raise BadValue(f"{call}: array {number} is read-only")
        if any(array is other or block.overlaps(other._padded_buffer) for other in arrays[:number]):
            raise BadValue(f"{call}: array {number} shares memory with an earlier one")
        blocks.append(block)
    return blocks


class Halo(Unpicklable):
    """A plan that fills the ghost cells of `arrays`, with one message to each neighbour. Collective.

    The arrays lie on one grid, and may differ in dtype, shape, widths and periodicity. Without `corners`,
    only the ghost cells that lie outside the block along a single axis are touched. `boundary` sets the
    cells beyond a wall as `numpy.pad` does: "edge", "reflect", "symmetric" or a constant; None leaves them
    to the rank at the wall. It may also be given per axis, each entry as one value or (before, after).

    The ranks compare their arguments here, and not again: all must then make the same calls.
    """

    @collective
    def __init__(self, *arrays: DistArray, corners: bool = True, boundary: Any = None) -> None:
        comm = next((array.comm for array in arrays if isinstance(array, DistArray)), None)
        if comm is None:
            raise BadType(
                "Halo takes one or more DistArrays: Halo(u, v), with u from dg.zeros or dg.from_padded"
            )
        self._comm, self._arrays = comm, arrays
        with agreed(comm, "Halo", arrays=len(arrays), corners=bool(corners)) as facts:
            blocks = _blocks("Halo", arrays)
            self._device = device = blocks[0].device
            walls = as_walls(boundary, arrays[0].ndim)
            facts.update(boundary=repr(walls), memory=device.backend, route=comm._peers.route(device))
            for number, array in enumerate(arrays):
                check_constants(walls, array.dtype)
                about = {"dtype": str(array.dtype), **array._layout.facts()}
                facts.update({f"the {name} of array {number}": fact for name, fact in about.items()})
        # Only now is it certain that every rank takes its tags.
        self._fill_tag, self._accumulate_tag = comm._peers.new_tag(), comm._peers.new_tag()
        with agreed(comm, "Halo"), ordered(*blocks):
            self._traffic = Traffic([Field(a._layout, a.dtype, walls) for a in arrays], bool(corners))
            self._make_plans()
        self._closed = False

    def _make_plans(self) -> None:
        self._mailbox = Mailbox(self._comm._peers, self._device, self._traffic)
        self._send, self._unpack = fill_plans(self._device, self._traffic, self._mailbox, self._fill_tag)
        self._accumulate: Plan | None = None
        self._started: tuple[Request[None], Sequence[DistArray]] | None = None

    def __repr__(self) -> str:
        state = "closed" if self._closed else "started" if self._started else "idle"
        return f"<Halo of {len(self._arrays)} arrays, {state}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        # After an error the neighbours may never send, so an exchange in flight is left to the communicator.
        if kind is None or self._started is None:
            self.close()

    @collective
    def exchange(self, *arrays: DistArray) -> None:
        """Fill the ghost cells of the plan's arrays, or of others with the same layouts. Collective."""
        self._run(self._ready("exchange", arrays), self._send, self._unpack)

    @collective
    def start(self, *arrays: DistArray) -> None:
        """Begin an `exchange` of the values as they are now, without waiting for anything. Collective.

        Until `wait`, owned cells may be read and written, and ghost cells neither.
        """
        blocks = self._ready("start", arrays)
        with ordered(*blocks) as stream:
            self._mailbox.take(stream)
            task = self._send.start(self._send.bind(*[block.address for block in blocks]), stream)
            self._started = (
                Request(self._comm._peers, "halo exchange", task, keep=(blocks, self._mailbox)),
                arrays,
            )
            mark_written(*blocks)
            self._mailbox.leave(stream)

    @collective
    def wait(self) -> None:
        """Finish the exchange that `start` began. Later work on the arrays' stream sees the ghost cells."""
        if self._started is None:
            raise BadValue("Halo.wait: no exchange is under way: call start() first")
        (request, arrays), self._started = self._started, None
        request.wait()
        self._run(self._padded(arrays), self._unpack)

    @collective
    def accumulate(self, *arrays: DistArray) -> None:
        """The adjoint of `exchange`: add each ghost cell to the cell that it copies, and zero it. Collective.

        The order of the additions depends only on the layout.
        """
        blocks = self._ready("accumulate", arrays)
        if self._accumulate is None:
            with agreed(self._comm, "Halo.accumulate"), ordered(*blocks):
                for block in blocks:
                    check_addable(block.dtype)
                plan = accumulate_plan(self._device, self._traffic, self._mailbox, self._accumulate_tag)
            self._accumulate = plan
        self._run(blocks, self._accumulate)

    def regions(self, array: DistArray | None = None) -> tuple[Slices, list[Slices]]:
        """`(interior, boundary)` for the block of `array`, by default the plan's first. Not collective.

        Both index `array.local`, and serve as a kernel's extent. A stencil as wide as the halos reads no
        ghost cell from `interior`, which may be empty; the slabs in `boundary` cover the other cells once.
        """
        array = self._arrays[0] if array is None else array
        if not isinstance(array, DistArray) or array.grid != self._arrays[0].grid:
            raise BadValue(
                f"Halo.regions takes a DistArray on the grid {self._arrays[0].grid}, not {array!r}"
            )
        return split_block(array._buffer.shape, [a._layout for a in self._arrays])

    @property
    def interior(self) -> Slices:
        """The slices of the first array's cells that can be computed between `start` and `wait`."""
        return self.regions()[0]

    @property
    def boundary(self) -> list[Slices]:
        """The slices of the first array's other cells, to compute after `wait`."""
        return self.regions()[1]

    def close(self) -> None:
        """Finish an exchange that is under way, and free the buffers. Closing twice is harmless."""
        if self._closed:
            return
        if self._started:
            self.wait()
        self._closed = True
        del self._mailbox, self._send, self._unpack, self._accumulate, self._fill_tag, self._accumulate_tag

    def _ready(self, call: str, arrays: Sequence[DistArray]) -> list[Buffer]:
        """The blocks that a call works on."""
        self._comm._check_open()
        if self._closed or self._started:
            problem = "this plan is closed" if self._closed else "an exchange is under way: call wait() first"
            raise BadValue(f"Halo.{call}: {problem}")
        if not arrays:
            return self._padded(())
        if len(arrays) != len(self._arrays):
            raise BadValue(f"Halo.{call}: the plan is for {len(self._arrays)} arrays, and got {len(arrays)}")
        blocks = _blocks(f"Halo.{call}", arrays)
        for number, (array, planned) in enumerate(zip(arrays, self._arrays, strict=True)):
            if array.dtype != planned.dtype or array._buffer.device is not self._device:
                raise BadType(f"Halo.{call}: array {number} is {array}, and the plan is for {planned}")
            if array.comm is not self._comm:
                raise BadValue(f"Halo.{call}: array {number} belongs to another communicator than the plan")
            if array._layout != planned._layout:
                has, needs = array._layout.facts(), planned._layout.facts()
                name = next(name for name in has if has[name] != needs[name])
                raise BadValue(
                    f"Halo.{call}: array {number} has {name}={has[name]}, and the plan is for {needs[name]}: "
                    "make it with dg.zeros_like"
                )
        return blocks

    def _padded(self, arrays: Sequence[DistArray]) -> list[Buffer]:
        """Asked anew each time, since a block's memory may have moved."""
        return [array._padded_buffer for array in arrays or self._arrays]

    def _run(self, blocks: list[Buffer], *plans: Plan) -> None:
        addresses = [block.address for block in blocks]
        with ordered(*blocks) as stream:
            self._mailbox.take(stream)
            for plan in plans:
                plan.run(stream, *addresses)
            self._mailbox.leave(stream)
        mark_written(*blocks)

"""`DistArray`: one block of a global array on each rank."""

from __future__ import annotations

import math
import numbers
import os
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from distgpu._arguments import as_axis, integer
from distgpu._errors import BadType, BadValue, warn
from distgpu.array._keywords import make_layout, per_axis
from distgpu.array._layout import Layout, lengths, within
from distgpu.array._move import Move
from distgpu.array._npy_write import write_npy
from distgpu.array._owner import owners
from distgpu.backends import (
    HOST,
    Buffer,
    Device,
    DType,
    Library,
    Shape,
    as_array,
    copy_to,
    duplicate,
    ordered,
    view,
)
from distgpu.comm import Communicator, collective, collectively, device_of, peers_of
from distgpu.plan import OWNED, Debug, Ghosts


def as_root(root: Any, comm: Communicator) -> int | None:
    return None if root is None else integer(root, "root", 0, comm.size - 1)


def allocate(comm: Communicator, layout: Layout, dtype: DType, device: Device, library: Library) -> DistArray:
    """An array whose owned cells hold anything, and whose ghost cells are zero. Not collective."""
    padded = library.empty(device, lengths(layout.padded_box), dtype)
    if layout.padded_box != layout.box and padded.size:
        with ordered(padded) as stream:
            stream.zero(padded.address, padded.nbytes)
    result = DistArray(comm, layout, padded)
    if result._ghosts:
        result._ghosts.wrote(OWNED)
    return result


class DistArray:
    """An array cut into blocks over a Cartesian grid of ranks, each with ghost cells around it.

    Make one with `distribute`, `zeros`, `zeros_like`, `from_local`, `from_padded` or `load`.
    """

    def __init__(self, comm: Communicator, layout: Layout, padded: Buffer) -> None:
        self.comm, self._layout = comm, layout
        self._hold(padded)

    def _hold(self, padded: Buffer) -> None:
        layout = self._layout
        self._whole, self._owned, self._local = padded, layout.cells(padded), padded.owner
        if layout.padded_box != layout.box:
            self._local = padded.owner[within(layout.box, layout.padded_box)]
        about = (
            padded.library,
            padded.device,
            padded.dtype,
            padded.writable,
            peers_of(self.comm).watchdog.context,
        )
        self._key = layout.key, *about
        self._ghosts = None
        if Debug.on and layout.padded_box != layout.box and self.ndim <= 3:
            sides = [[not self.at_edge(axis, side) for side in (0, 1)] for axis in range(self.ndim)]
            self._ghosts = Ghosts(padded, layout.widths, sides)

    def _follow(self) -> None:
        """Go where the block's library has moved it, as torch's `share_memory_` and `set_` do."""
        old = self._whole
        if old.library.moved(old):
            new = view(old.owner)
            if (new.shape, new.dtype, new.device) != (old.shape, old.dtype, old.device) or not new.contiguous:
                raise BadValue(
                    f"the block of a DistArray had the shape {old.shape} of {old.dtype} on {old.device}, "
                    "and has since been changed in place: wrap it again"
                )
            self._hold(new)

    @property
    def _buffer(self) -> Buffer:
        """The owned cells."""
        if self._whole.library.watches:
            self._follow()
        return self._owned

    @property
    def _padded_buffer(self) -> Buffer:
        if self._whole.library.watches:
            self._follow()
        return self._whole

    def __repr__(self) -> str:
        place = self._whole.device
        return f"<DistArray {self.shape} {self.dtype} on {place}, grid {self.grid}, halo {self.halo}>"

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise BadType("a DistArray lies on several ranks: use its .local block, or .gather() it")

    def __bool__(self) -> bool:
        warn("a DistArray is always true, whatever it holds: ask dg.any(a), dg.all(a) or `a is not None`")
        return True

    def __eq__(self, other: object) -> Any:
        return self._compared(other, "==", self is other)

    def __ne__(self, other: object) -> Any:
        return self._compared(other, "!=", self is not other)

    __hash__ = object.__hash__

    def _compared(self, other: object, sign: str, answer: bool) -> Any:
        if not (isinstance(other, numbers.Number) or hasattr(other, "shape")):
            return NotImplemented
        warn(
            f"{sign} on a DistArray tells only whether the two are one object: to compare the cells, "
            f'write comm.allreduce(dg.all(a.local {sign} b.local), op="and")'
        )
        return answer

    def __deepcopy__(self, memo: dict[int, Any]) -> DistArray:
        """With cells and ghost cells of its own, on the same communicator. Not collective."""
        return DistArray(self.comm, self._layout, view(duplicate(self.padded, memo)))

    def __copy__(self) -> DistArray:
        return self.__deepcopy__({})

    def __reduce__(self) -> NoReturn:
        raise BadType("a DistArray lies on several ranks, so it cannot be pickled: save() or gather() it")

    @property
    def local(self) -> Any:
        """A view of the cells that this rank owns: the global array's `[slices]`."""
        self._follow()
        return self._local

    @local.setter
    def local(self, values: Any) -> None:
        # `a.local += x` assigns the view to itself.
        if values is not self._local:
            self.local[...] = values

    @property
    def padded(self) -> Any:
        """The owned cells with their ghost cells, C-contiguous."""
        return self._padded_buffer.owner

    @padded.setter
    def padded(self, values: Any) -> None:
        if values is not self.padded:
            self.padded[...] = values

    @property
    def shape(self) -> Shape:
        """The global shape."""
        return self._layout.shape

    @property
    def ndim(self) -> int:
        return len(self._layout.cuts)

    @property
    def size(self) -> int:
        """The global number of cells."""
        return math.prod(self._layout.shape)

    @property
    def dtype(self) -> DType:
        return self._whole.dtype

    @property
    def grid(self) -> Shape:
        """The number of ranks along each axis. Ranks are numbered in C order over it."""
        return self._layout.grid

    @property
    def cuts(self) -> tuple[tuple[int, ...], ...]:
        """The lengths of the blocks along each axis."""
        return self._layout.cuts

    @property
    def halo(self) -> tuple[tuple[int, int], ...]:
        """The ghost widths, as (before, after) for each axis."""
        return self._layout.widths

    @property
    def periodic(self) -> tuple[bool, ...]:
        return self._layout.periodic

    @property
    def slices(self) -> tuple[slice, ...]:
        """Where `local` lies in the global array."""
        return within(self._layout.box, self._layout.whole)

    @property
    def offset(self) -> Shape:
        """The global index of the first owned cell: add it to a kernel's i, j and k."""
        return tuple(axis.start for axis in self._layout.box)

    def coordinates(self, spacing: Any = 1, origin: Any = 0, *, ghosts: bool = False) -> tuple[Any, ...]:
        """`origin + spacing * global index` along each axis, on the array's device. Not collective.

        As with `numpy.ogrid`, each broadcasts against `local`, or with `ghosts` against `padded`.
        `spacing` and `origin` are one number or one per axis; integers give int64, and floats float64.
        """
        box = self._layout.padded_box if ghosts else self._layout.box
        steps, origins = per_axis(spacing, self.ndim, "spacing"), per_axis(origin, self.ndim, "origin")
        indices = np.ix_(*(np.arange(axis.start, axis.stop) for axis in box))
        axes = zip(origins, steps, indices, strict=True)
        return tuple(as_array(self._buffer.device, first + step * index) for first, step, index in axes)

    def at_edge(self, axis: int, side: int) -> bool:
        """Whether this block holds the first (side 0) or last (side 1) cells along `axis`. Not collective.

        The cells beyond that wall are then this rank's to set. A periodic axis has no edge.
        """
        axis = as_axis(axis, self.ndim)
        if integer(side, "side") not in (0, 1):
            raise BadValue(f"side is 0 for the start of the axis or 1 for its end, not {side}")
        edge = self.shape[axis] - 1 if side else 0
        return edge in self._layout.box[axis] and not self.periodic[axis]

    def owner(self, indices: Any) -> Any:
        """The int64 rank that owns each cell, where `indices` lie. Not collective.

        `indices` are global integers: an array (n, ndim), a tuple of one array (n,) per axis, or one cell,
        which gives an int. Periodic axes wrap. A ghost cell beyond a wall counts as the nearest real
        cell, and an index further out is an error.
        """
        return owners(self._layout, indices, device_of(self.comm))

    @collective
    def gather(self, root: int | None = 0) -> NDArray[Any] | None:
        """The whole array in NumPy on `root`, and None elsewhere; with `root=None` on all. Collective."""
        comm, layout = self.comm, self._layout
        with collectively(comm, "DistArray.gather", dtype=str(self.dtype), **layout.facts()) as facts:
            facts["root"] = root = as_root(root, comm)
            receivers = range(comm.size) if root is None else [root]
            wanted = layout.whole if comm.rank in receivers else (range(0),) * self.ndim
            whole = HOST.empty(lengths(wanted), self.dtype)
            block = self._buffer if self._buffer.device.is_host else copy_to(HOST, self._buffer)
            sends = [(rank, layout.box) for rank in receivers]
            move = Move(comm, block, layout.box, sends, whole, wanted, layout.owners(wanted))
        move.run()
        return whole.owner if comm.rank in receivers else None

    @collective
    def redistribute(self, **layout: Any) -> DistArray:
        """A copy with another layout, whose ghost cells are zero. Collective.

        Keywords that are left out take their usual defaults, not this array's values.
        """
        comm, old = self.comm, self._layout
        with collectively(comm, "redistribute", dtype=str(self.dtype), source=old.cuts) as facts:
            new, block = make_layout(self.shape, comm.rank, comm.size, layout), self._buffer
            facts.update(new.facts(), route=peers_of(comm).route(block.device))
            result = allocate(comm, new, self.dtype, block.device, block.library)
            move = Move(
                comm, block, old.box, new.owners(old.box), result._buffer, new.box, old.owners(new.box)
            )
        move.run()
        return result

    @collective
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the global array, without ghost cells, as a standard .npy file. Collective.

        The file appears whole or not at all, and no rank needs more than a few MiB beside its block.
        """
        write_npy(self.comm, path, self._layout, self._buffer)

    def _see(self, key: list[Any]) -> int:
        """As `Library.see`, with the address of the padded block."""
        key += self._key
        whole = self._whole
        return whole.library.see(whole.owner, key) if whole.library.watches else whole.address

"""The ways to make a `DistArray` in new memory."""

from __future__ import annotations

from typing import Any

from distgpu._errors import BadType
from distgpu.array._dist_array import DistArray, allocate, as_root
from distgpu.array._keywords import make_layout
from distgpu.array._layout import Layout, lengths, within
from distgpu.array._move import Move, store
from distgpu.backends import (
    HOST,
    Buffer,
    Device,
    DType,
    Library,
    as_dtype,
    as_shape,
    copy_to,
    library_named,
    ordered,
    refuse_gradients,
    view,
)
from distgpu.comm import (
    Communicator,
    broadcast_object,
    check_communicator,
    collective,
    collectively,
    device_of,
    peers_of,
)

KINDS_KEPT = ("torch", "dpnp")
"""Libraries whose arrays stay what they are in a DistArray, beside each device's own."""


def _zeros(comm: Communicator, layout: Layout, dtype: DType, device: Device, library: Library) -> DistArray:
    padded = library.empty(device, lengths(layout.padded_box), dtype)
    if padded.nbytes:
        with ordered(padded) as stream:
            stream.zero(padded.address, padded.nbytes)
    return DistArray(comm, layout, padded)


@collective
def zeros(comm: Communicator, shape: Any, dtype: Any = "float64", **layout: Any) -> DistArray:
    """An array of zeros with this global shape, on the communicator's device. Collective.

    The layout keywords are `grid`, `cuts`, `like`, `halo` and `periodic`.
    """
    check_communicator(comm, "zeros")
    with collectively(comm, "zeros") as facts:
        cells = make_layout(as_shape(shape), comm.rank, comm.size, layout)
        facts.update(cells.facts(), dtype=str(as_dtype(dtype)))
        result = _zeros(comm, cells, as_dtype(dtype), device_of(comm), device_of(comm).library)
    return result


@collective
def zeros_like(a: DistArray, dtype: Any = None) -> DistArray:
    """Zeros with the whole layout of `a`, ghost cells and periodicity included. Collective."""
    if not isinstance(a, DistArray):
        raise BadType(f"zeros_like takes a DistArray, not {type(a).__name__}")
    with collectively(a.comm, "zeros_like", **a._layout.facts()) as facts:
        dtype = a.dtype if dtype is None else as_dtype(dtype)
        facts["dtype"] = str(dtype)
        result = _zeros(a.comm, a._layout, dtype, a._buffer.device, a._buffer.library)
    return result


def _library(name: str, device: Device) -> Library:
    return library_named(name, device) if name in KINDS_KEPT else device.library


@collective
def distribute(comm: Communicator, x: Any, *, root: int | None = 0, **layout: Any) -> DistArray:
    """Cut up a copy of `x` over the communicator's devices. Ghost cells are zero. Collective.

    Only `root` needs `x`; with `root=None` every rank has it, and nothing is sent.
    The layout keywords are `grid`, `cuts`, `like`, `halo` and `periodic`.
    """
    check_communicator(comm, "distribute")
    device = device_of(comm)
    whole: Buffer | None = None
    with collectively(comm, "distribute") as facts:
        facts["root"] = root = as_root(root, comm)
        if root in (None, comm.rank):
            whole = view(x)
            refuse_gradients(whole)
            if whole.device is not device and not whole.device.is_host:
                whole = copy_to(HOST, whole)
    header: Any = whole and (whole.shape, as_dtype(whole.dtype), whole.device is device, whole.library.name)
    shape, dtype, on_device, kind = header if root is None else broadcast_object(comm, header, root)

    with collectively(comm, "distribute", dtype=str(dtype)) as facts:
        cells = make_layout(shape, comm.rank, comm.size, layout)
        facts.update(cells.facts(), route=peers_of(comm).route(device))
        result = allocate(comm, cells, dtype, device, _library(kind if on_device else "", device))
        if root is None and whole is not None:
            store(result._buffer, whole[within(cells.box, cells.whole)])
        elif root is not None:
            # An array in host memory is cut up there, so that it need not fit one device.
            block = result._buffer if on_device else HOST.empty(result._buffer.shape, dtype)
            sends = cells.owners(cells.whole) if whole else ()
            receives = [(root, cells.box)] if block.size else []
            move = Move(comm, whole or block, cells.whole, sends, block, cells.box, receives)
    if root is not None:
        move.run()
        if not on_device:
            with collectively(comm, "distribute"):
                store(result._buffer, block)
    return result

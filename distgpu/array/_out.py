"""The `DistArray` that a call leaves its result in: the user's `out`, or a new one."""

from __future__ import annotations

from typing import Any

from distgpu._errors import BadType, BadValue
from distgpu.array._dist_array import DistArray, allocate
from distgpu.array._layout import Layout, lengths
from distgpu.backends import DType
from distgpu.comm import Communicator
from distgpu.plan import Call, model_of


def check_distributed_out(out: Any, comm: Communicator) -> None:
    if not isinstance(out, DistArray):
        raise BadType(f"out must be a DistArray, as the result is, not {type(out).__name__}")
    if out.comm is not comm:
        raise BadValue("out belongs to another communicator")


def new_out(call: Call, layout: Layout, dtype: DType, place: int = 1, like: int = 0) -> Layout:
    """Have each run make the call's array at `place`, on the device and in the library of that at `like`."""
    device, library = call.array(like).device, call.array(like).library

    def make(arrays: list[Any]) -> tuple[DistArray, int]:
        made = allocate(arrays[like].comm, layout, dtype, device, library)
        return made, made._padded_buffer.address

    model = model_of(library, device, lengths(layout.padded_box), dtype)
    call.result(place, model, make, layout.cells(model))
    return layout

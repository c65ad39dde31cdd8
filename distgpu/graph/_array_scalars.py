"""Arrays of one element that stand for a scalar. A graph reads them in each run, as an eager call would."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from distgpu.backends import Buffer, Device, DType, Stream, number_kind, on_host, view
from distgpu.kernel import Declaration
from distgpu.plan import Number


class ArrayUse(NamedTuple):
    """Such an array as one call's argument."""

    array: Buffer
    convert: Callable[[Any], Any]
    key: Hashable
    wide_dtype: DType
    """What holds any value that `convert` returns."""

    def __repr__(self) -> str:
        return f"an array of {self.array.dtype}"

    def loads_on(self, device: Device) -> bool:
        """Whether a kernel can read it where it lies, since no value could be refused."""
        array, parameter = self.array, self.key
        if not (isinstance(parameter, Declaration) and array.device is device and array.plain):
            return False
        if parameter.dtype.kind == "f":
            return array.dtype.itemsize <= 8
        return array.dtype.kind in "biu" and np.can_cast(array.dtype, parameter.dtype)

    def convert_into(self, cell: Buffer, stream: Stream) -> None:
        number = self.convert(on_host(self.array).flat[0])
        value = np.array(number if self.wide_dtype.kind == "f" else number % (1 << 64), self.wide_dtype)
        stream = stream if stream.device is cell.device else cell.stream
        stream.copy(cell.address, value.ctypes.data, value.nbytes)
        stream.synchronize()


def array_use(number: Number) -> ArrayUse | None:
    value, convert, key, _ = number
    if not hasattr(value, "shape") or isinstance(value, np.generic):
        return None
    if (array := view(value)).size != 1 or not number_kind(array.dtype):
        return None
    # Only its type is checked now: an earlier node may be what gives it a value.
    sample = convert(array.dtype.type(0))
    return ArrayUse(array, convert, key, np.dtype("f8" if type(sample) is float else "u8"))

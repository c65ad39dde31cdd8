"""Arrays of one element that stand for a scalar. A graph reads them in each run, as an eager call would."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from distgpu.backends._arrays import on_host, view
from distgpu.backends._buffer import Buffer
from distgpu.backends._device import Device, Stream
from distgpu.backends._dtypes import DType, number_kind
from distgpu.kernel._parameters import Parameter
from distgpu.plan._recording import Conversion, Varying


class ArrayUse(NamedTuple):
    """Such an array as one call's argument."""

    array: Buffer
    convert: Conversion
    key: Hashable
    wide_dtype: DType
    """What holds any value that `convert` returns."""

    def __repr__(self) -> str:
        return f"an array of {self.array.dtype}"

    def loads_on(self, device: Device) -> bool:
        """Whether a kernel can read it where it lies, since no value could be refused."""
        array, parameter = self.array, self.key
        if not (isinstance(parameter, Parameter) and array.device is device and array.plain):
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


class ArrayScalar(Varying):
    def __init__(self, array: Buffer) -> None:
        self.array = array

    def _through(self, convert: Conversion, key: Hashable) -> Any:
        # Only its type is checked now: an earlier node may be what gives it a value.
        sample = convert(self.array.dtype.type(0))
        return ArrayUse(self.array, convert, key, np.dtype("f8" if type(sample) is float else "u8"))


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def as_scalar(value: Any, seen: list[Buffer]) -> Any:
    """What to record in place of a scalar argument. An array's memory is added to `seen`."""
    if not is_array(value) or (array := view(value)).size != 1 or not number_kind(array.dtype):
        return value
    seen.append(array)
    return ArrayScalar(array)

"""The SYCL backend's own array: memory with a shape. Only one with no axes has arithmetic."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import dpctl.memory
import numpy as np

from distgpu._errors import BadType, BadValue
from distgpu.backends._arrays import as_array, full, to_numpy, view
from distgpu.backends._buffer import Buffer, Library, ordered
from distgpu.backends._device import Device, Stream
from distgpu.backends._dtypes import DType, Shape, as_dtype
from distgpu.backends._registry import accelerator
from distgpu.backends._transfer import assign, copy_to, dense


class _USM(Library):
    name = "usm"

    def view(self, array: Any) -> Buffer:
        own: Buffer = array._buffer
        return Buffer(array, own.address, own.shape, own._strides, own.dtype, own.device, self, own.writable)

    def current(self, device: Device) -> Stream | None:
        return device.stream()


USM = _USM()


def _layout(buffer: Buffer) -> np.ndarray[Any, Any]:
    """A NumPy array of the same shape and strides, on which NumPy works out views. It is never read."""
    return np.lib.stride_tricks.as_strided(
        np.empty(1, np.uint8), buffer.shape, buffer.strides, writeable=False
    )


def _is_basic(index: Any) -> bool:
    if isinstance(index, int | np.integer):
        return not isinstance(index, bool)
    return index is None or index is ... or isinstance(index, slice)


def _unpickled(values: np.ndarray[Any, Any], ordinal: int) -> Any:
    module = accelerator("sycl")
    return as_array(module.open_device(ordinal % module.device_count()), values)


class USMArray(np.lib.mixins.NDArrayOperatorsMixin):
    """An array in SYCL device memory, with basic slicing and assignment.

    Compute on it with `dg.Kernel`, or with dpnp: `dpnp.asarray(x)` shares its memory. `dg.to_numpy` reads it.
    One with no axes, such as the result of `dg.sum`, is read when it is used as a number.
    """

    __slots__ = ("__weakref__", "_buffer", "_exported", "_twin")

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self._exported: Any = None
        self._twin: Any = None
        """dpnp's array over the same memory, once a DistArray's arithmetic has made it."""

    @property
    def shape(self) -> Shape:
        return self._buffer.shape

    @property
    def dtype(self) -> DType:
        return self._buffer.dtype

    @property
    def strides(self) -> Shape:
        """In bytes, as NumPy's."""
        return self._buffer.strides

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._buffer.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    @property
    def usm_data(self) -> Any:
        """Its memory, as a `dpctl.memory.MemoryUSMDevice`."""
        if self._exported is None:
            # Of a twin, because a reference cycle would keep the memory until the next garbage collection.
            self._exported = dpctl.memory.as_usm_memory(USMArray(self._buffer))
        return self._exported

    @property
    def sycl_queue(self) -> Any:
        """The queue on which other libraries should work on it."""
        # dpnp shares memory only if this is the very object that the memory holds.
        return self.usm_data.sycl_queue if self.size else self.__sycl_usm_array_interface__["syclobj"]

    @property
    def T(self) -> USMArray:
        return USMArray(self._buffer.restride(self.shape[::-1], self.strides[::-1]))

    @property
    def real(self) -> USMArray:
        return self._component(0) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> USMArray:
        return (
            self._component(1)
            if self.dtype.kind == "c"
            else full(self._buffer.device, self.shape, 0, self.dtype)
        )

    def _component(self, number: int) -> USMArray:
        part = np.finfo(self.dtype).dtype
        return USMArray(self._buffer.restride(self.shape, self.strides, number * part.itemsize, part))

    @property
    def __sycl_usm_array_interface__(self) -> dict[str, Any]:
        buffer = self._buffer
        device: Any = buffer.device
        device.share()
        start = buffer.span()[0]
        return {
            "version": 1,
            "data": (start, not buffer.writable),
            "offset": (buffer.address - start) // self.itemsize,
            "shape": self.shape,
            "strides": None if buffer.contiguous else tuple(step // self.itemsize for step in self.strides),
            "typestr": self.dtype.str,
            "syclobj": device.public_queue,
        }

    @property
    def __usm_ndarray__(self) -> Any:
        """What dpnp asks for first. Through the interface above it would copy, and refuse reversed views."""
        tensor, interface = sys.modules.get("dpnp.tensor"), self.__sycl_usm_array_interface__
        if tensor is None or not self.size:
            raise AttributeError("__usm_ndarray__")
        layout = {key: interface[key] for key in ("strides", "offset")}
        array = tensor.usm_ndarray(self.shape, self.dtype, buffer=self.usm_data, **layout)
        array.flags["W"] = self._buffer.writable
        return array

    def __getitem__(self, key: Any) -> USMArray:
        indices = key if isinstance(key, tuple) else (key,)
        if not all(map(_is_basic, indices)):
            raise BadType("a SYCL array takes only integers, slices, None and ... as indices")
        whole = _layout(self._buffer)
        # With an ellipsis NumPy gives a view of even a single element.
        part = whole[indices if ... in indices else (*indices, ...)]
        offset = part.ctypes.data - whole.ctypes.data if part.size else 0
        return USMArray(self._buffer.restride(part.shape, part.strides, offset))

    def __setitem__(self, key: Any, values: Any) -> None:
        target = view(self[key])
        if not target.writable:
            raise BadValue("the array is read-only")
        source = view(as_array(target.device, values, self.dtype))
        with ordered(target) as stream:
            if source.overlaps(target):
                source = dense(stream, source, copy=True)
            leading = max(len(source.shape) - len(target.shape), 0)
            try:
                spread = np.broadcast_to(_layout(source).squeeze(tuple(range(leading))), target.shape)
            except ValueError:
                raise BadValue(
                    f"values of shape {source.shape} do not fit the shape {target.shape}"
                ) from None
            assign(stream, target, source.restride(target.shape, spread.strides))

    def fill(self, value: Any) -> None:
        self[...] = value

    def copy(self) -> USMArray:
        """A new C-contiguous array."""
        return copy_to(self._buffer.device, view(self)).owner  # type: ignore[no-any-return]

    def reshape(self, *shape: Any) -> USMArray:
        """A view of a C-contiguous array, or else a copy."""
        flat = self._buffer if self._buffer.contiguous else self.copy()._buffer
        return USMArray(flat.restride(np.broadcast_to(False, self.size).reshape(*shape).shape))

    def view(self, dtype: Any) -> USMArray:
        """The same bytes as elements of another dtype of the same size."""
        if (wanted := as_dtype(dtype)).itemsize != self.itemsize:
            raise BadValue(f"cannot view {self.dtype} as {wanted}, whose size differs")
        return USMArray(self._buffer.restride(self.shape, self.strides, dtype=wanted))

    def item(self) -> Any:
        return to_numpy(self).item()

    def tolist(self) -> Any:
        return to_numpy(self).tolist()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[USMArray]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(to_numpy(self))

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(to_numpy(self))

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, style: str) -> str:
        return format(to_numpy(self), style)

    def __str__(self) -> str:
        return str(to_numpy(self))

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self._buffer.device}>"

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = (), **options: Any) -> Any:
        if any(hasattr(type(x), "_see") for x in (*inputs, *out)):  # It is a DistArray's turn.
            return NotImplemented
        if any(isinstance(x, USMArray) and x.shape for x in (*inputs, *out)):
            raise BadType("a SYCL array has no arithmetic: compare dg.to_numpy(x), or use dpnp.asarray(x)")
        operands, targets = (
            [to_numpy(x) if isinstance(x, USMArray) else x for x in side] for side in (inputs, out)
        )
        result = getattr(ufunc, method)(*operands, **options, **({"out": tuple(targets)} if out else {}))
        for given, target in zip(out, targets, strict=True):
            if isinstance(given, USMArray):
                given[...] = target
        return result if not out else out if len(out) > 1 else out[0]

    def __eq__(self, other: Any) -> Any:
        return np.equal(self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return np.not_equal(self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise BadType("a SYCL array is not copied to the host implicitly: call dg.to_numpy(x)")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (to_numpy(self), self._buffer.device.ordinal)

    def __copy__(self) -> USMArray:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> USMArray:
        return self.copy()


_COMPARABLE: Any = (USMArray, np.ndarray, np.generic, numbers.Number, list, tuple)

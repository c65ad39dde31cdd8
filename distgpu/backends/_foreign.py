"""Arrays of libraries that we know only through a protocol, and Python's own numbers and sequences."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from distgpu._errors import BadType
from distgpu.backends._buffer import Buffer, Library
from distgpu.backends._device import Device, Stream
from distgpu.backends._dtypes import as_dtype
from distgpu.backends._host import HOST
from distgpu.backends._registry import accelerator, gpu_module
from distgpu.backends._transfer import copy_to

_DLPACK_HOST = (1, 3, 11)  # kDLCPU, kDLCUDAHost, kDLROCMHost
_DLPACK_CUDA, _DLPACK_ROCM, _DLPACK_MANAGED, _DLPACK_ONEAPI = 2, 10, 13, 14
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_DLPACK_BFLOAT = 4
_DLPACK_READ_ONLY_OR_COPIED = 3


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Foreign(Library):
    """Calls on these arrays answer in the communicator's own kind. `native` is their producer's stream."""

    name = "foreign"
    converts = True

    def __init__(self, native: Any = None) -> None:
        self._native = native

    def stream(self, device: Device) -> Stream:
        return device.stream() if self._native is None else device.foreign_stream(self._native)

    def answer(self, result: Buffer, home: Device | None = None) -> Any:
        return result.owner if home in (None, result.device) else copy_to(home, result).owner

    def view(self, array: Any) -> Buffer:
        if interface := getattr(array, "__cuda_array_interface__", None):
            buffer = _from_cuda_interface(array, interface)
        elif hasattr(array, "__sycl_usm_array_interface__"):
            buffer = accelerator("sycl").from_usm_interface(array, _foreign_on)
        elif hasattr(array, "__dlpack__"):
            buffer = self._from_dlpack(array)
        else:
            buffer = self._from_host_object(array)
        # JAX's arrays are immutable, but its DLPack capsules do not say so.
        buffer.writable &= not type(array).__module__.startswith("jax")
        return buffer

    def _from_host_object(self, array: Any) -> Buffer:
        try:
            memory, aliased = memoryview(array), True
        except (TypeError, ValueError):
            memory, aliased = array, hasattr(array, "__array_interface__")
        try:
            converted = np.asarray(memory)
        except (TypeError, ValueError) as error:
            raise BadType(f"this {type(array).__name__} is not an array: {error}") from None
        if converted.dtype.hasobject or (converted.dtype.kind in "SU" and not aliased):
            raise BadType(f"expected an array or a number, and got {type(array).__name__}")
        buffer = HOST.library.view(converted)
        buffer.library, buffer.writable = self, buffer.writable and aliased
        return buffer

    def _from_dlpack(self, array: Any) -> Buffer:
        place, ordinal = array.__dlpack_device__()
        device: Device = HOST
        library = self
        request: dict[str, Any] = {}
        if place in (_DLPACK_CUDA, _DLPACK_ROCM, _DLPACK_MANAGED):
            # DLPack gives managed memory the number 0 wherever it lies. Any GPU reaches it, so ours does.
            device = gpu_module().open_device(
                gpu_module().current_ordinal() if place == _DLPACK_MANAGED else ordinal
            )
            # The producer orders this stream after its own. DLPack calls CUDA's null stream 1.
            request["stream"] = device.stream().native or int(place != _DLPACK_ROCM)
        elif place == _DLPACK_ONEAPI:
            device = accelerator("sycl").open_dlpack_device(ordinal)
            request["stream"] = device.stream().native
            library = _foreign_on(request["stream"])
        elif place not in _DLPACK_HOST:
            raise BadType(f"arrays on DLPack device type {int(place)} are not supported")
        try:
            try:
                capsule = array.__dlpack__(max_version=(1, 0), **request)
            except TypeError:
                capsule = array.__dlpack__(**request)
        except (BufferError, RuntimeError) as error:
            raise BadType(f"this {type(array).__name__} cannot share its memory: {error}") from None

        # The capsule is left unconsumed, so that dropping it releases the memory.
        name = _capsule_name(capsule)
        pointer, writable = _capsule_pointer(capsule, name), True
        if name == b"dltensor_versioned":
            managed = _DLVersioned.from_address(pointer)
            tensor, writable = managed.tensor, not managed.flags & _DLPACK_READ_ONLY_OR_COPIED
        else:
            tensor = _DLTensor.from_address(pointer)
        if tensor.code == _DLPACK_BFLOAT:
            dtype = as_dtype("bfloat16")
        elif tensor.code in _DLPACK_KINDS and tensor.lanes == 1:
            dtype = as_dtype(f"{_DLPACK_KINDS[tensor.code]}{tensor.bits // 8}")
        else:
            raise BadType(f"DLPack type code {tensor.code} with {tensor.lanes} lanes is not supported")
        shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
        strides = tuple(n * dtype.itemsize for n in tensor.strides[: tensor.ndim]) if tensor.strides else None
        address = tensor.data + tensor.byte_offset
        return Buffer((array, capsule), address, shape, strides, dtype, device, library, writable)


_foreign_on = functools.lru_cache(256)(Foreign)
FOREIGN = _foreign_on(None)


def _from_cuda_interface(array: Any, interface: dict[str, Any]) -> Buffer:
    if interface.get("mask") is not None:
        raise BadType("masked arrays are not supported")
    module = gpu_module()
    address, read_only = interface["data"]
    device = module.open_device(module.ordinal_of(address))
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    library = _foreign_on(interface.get("stream"))
    dtype = np.dtype(interface["typestr"])
    if not dtype.isnative:
        raise BadType(f"device arrays must be in native byte order, and this one is {dtype.str}")
    return Buffer(
        array, address or 0, shape, strides and tuple(strides), dtype, device, library, not read_only
    )


class Scalar(Library):
    """A number stands for a 0-d array on the host, and a 0-d result becomes a number again."""

    converts = True

    def __init__(self, name: str) -> None:
        self.name = name

    def view(self, array: Any) -> Buffer:
        buffer = HOST.library.view(np.asarray(array))
        buffer.library, buffer.writable = self, False
        return buffer

    def answer(self, result: Buffer, home: Device | None = None) -> Any:
        if result.shape:
            return FOREIGN.answer(result, home)
        return result.owner.item() if self is PYTHON_SCALAR else result.owner[()]


PYTHON_SCALAR, NUMPY_SCALAR = Scalar("Python scalar"), Scalar("NumPy scalar")

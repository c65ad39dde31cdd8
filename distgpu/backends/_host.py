"""The host backend: NumPy arrays, and kernels compiled to C that run on a pool of threads."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from distgpu._errors import OutOfMemory
from distgpu.backends._buffer import Buffer, Library
from distgpu.backends._c_compiler import CCompiler, cpu_facts, open_library
from distgpu.backends._device import Device, Event, Extent, Function, Stream, Toolchain, struct_codes
from distgpu.backends._dtypes import BYTE, DType, Shape, as_dtype

C_TYPES: dict[str, Any] = {
    "b": ctypes.c_int8, "h": ctypes.c_int16, "i": ctypes.c_int32, "q": ctypes.c_int64,
    "B": ctypes.c_uint8, "H": ctypes.c_uint16, "I": ctypes.c_uint32, "Q": ctypes.c_uint64,
    "f": ctypes.c_float, "d": ctypes.c_double,
}  # fmt: skip

# Waking a thread costs about as much as a simple kernel takes for this many elements.
_ELEMENTS_PER_THREAD = 1 << 16

# NumPy's ABI puts the data pointer right after the object header. Reading it there is several
# times as fast as `array.ctypes.data`, which would dominate a small collective.
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def host_array(buffer: Buffer) -> np.ndarray[Any, Any]:
    """The NumPy array over memory that the host can read."""
    if 0 in buffer.shape:
        return np.empty(buffer.shape, buffer.dtype)
    interface = {
        "version": 3,
        "data": (buffer.address, not buffer.writable),
        "shape": buffer.shape,
        "strides": buffer.strides,
        "typestr": f"|V{buffer.dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=buffer.owner)).view(buffer.dtype)


class _NumPy(Library):
    name = "numpy"

    def view(self, array: Any) -> Buffer:
        dtype, flags = array.dtype, array.flags
        if dtype.hasobject:
            as_dtype(dtype)
        strides = None if flags.c_contiguous and 1 not in array.shape else array.strides
        address = _word_at(id(array) + _DATA_FIELD).value
        return Buffer(array, address, array.shape, strides, dtype, HOST, self, flags.writeable)


class _Finished:
    done = True

    def synchronize(self) -> None:
        """Host work is finished when its call returns."""


class _HostStream(Stream):
    native = None

    def __init__(self, device: Device) -> None:
        self.device = device

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def assign(self, target: Buffer, source: Buffer) -> None:
        host_array(target)[...] = host_array(source)

    def zero(self, target: int, nbytes: int) -> None:
        ctypes.memset(target, 0, nbytes)

    def record(self) -> Event:
        return _Finished()

    def wait(self, event: Event) -> None:
        event.synchronize()

    def synchronize(self) -> None:
        """Host work is finished when its call returns."""


@functools.lru_cache(maxsize=1)
def _workers(count: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too, since a fork inherits the pool but not its threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="distgpu")


def _launch(entry: Any, stream: Stream, groups: Extent, threads: Extent, arguments: Sequence[Any]) -> None:
    count = groups[0]
    parts = count * threads[0] // _ELEMENTS_PER_THREAD
    if parts < 2 or (parts := min(HOST.units, count, parts)) < 2:
        entry(0, count, *arguments)
        return
    pool = _workers(HOST.units - 1, os.getpid())
    cuts = [count * part // parts for part in range(parts + 1)]
    others = [pool.submit(entry, cuts[part], cuts[part + 1], *arguments) for part in range(1, parts)]
    try:
        entry(0, cuts[1], *arguments)
    finally:
        wait(others)


class HostDevice(Device):
    """`units` is the number of threads: one, until `dg.init` shares out the node's cores."""

    backend = "host"
    ordinal = 0
    identity = "host"
    dialect = "c"
    library = _NumPy()
    array_type = np.ndarray
    is_host = host_readable = True

    def __init__(self) -> None:
        self.name = cpu_facts().get("model name", platform.machine())
        self._stream = _HostStream(self)

    @property
    def xp(self) -> ModuleType:
        return np

    @property
    def toolchain(self) -> Toolchain:
        return CCompiler.find(os.environ.get("CC", ""))

    def load(self, binary: bytes) -> Callable[[str, str], Function]:
        library = open_library(binary)

        def function(name: str, signature: str) -> Function:
            # By address: `library[name]` refers to itself, and would delay unloading until a collection.
            kind = ctypes.CFUNCTYPE(None, *(C_TYPES[code] for code in "qq" + struct_codes(signature)))
            entry: Any = kind(ctypes.addressof(ctypes.c_char.in_dll(library, name)))
            entry.library = library
            return functools.partial(_launch, entry)

        return function

    def stream(self) -> Stream:
        return self._stream

    def new_stream(self) -> Stream:
        return self._stream

    def array(self, shape: Shape, dtype: DType) -> Any:
        try:
            return np.empty(shape, dtype)
        except (MemoryError, ValueError) as error:
            raise OutOfMemory(f"no host memory for shape {shape} of {dtype}: {error}") from None

    def address(self, array: Any) -> int:
        return _word_at(id(array) + _DATA_FIELD).value if array.flags.c_contiguous else 0

    def wrap(self, buffer: Buffer) -> Any:
        return host_array(buffer)

    def pinned(self, nbytes: int) -> tuple[object, int]:
        return self.allocate(nbytes)

    def allocate(self, nbytes: int) -> tuple[object, int]:
        array = self.array((nbytes + 63,), BYTE)
        return array, -(-_word_at(id(array) + _DATA_FIELD).value // 64) * 64


HOST = HostDevice()

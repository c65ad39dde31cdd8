"""The functions of CUDA's driver and of HIP that CuPy does not offer. The two differ only in name."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cupy.cuda import driver, runtime

from distgpu._errors import Error
from distgpu.backends._device import Stream

_ACTIVE = 1

RELAXED = 2
"""The capture mode in which a library may still allocate, and load its kernels."""


@functools.cache
def function(name: str) -> Any:
    """Raises AttributeError if the driver is too old to have it."""
    if runtime.is_hip:
        return ctypes.CDLL(driver.__file__)[f"hip{name}"]
    return ctypes.CDLL("libcuda.so.1")[f"cu{name}{'_v2' * (name == 'StreamBeginCapture')}"]


def call(name: str, *arguments: Any) -> None:
    if status := function(name)(*arguments):
        raise Error(str(driver.CUDADriverError(status)))


def capturing(stream: Stream) -> bool:
    state = ctypes.c_int()
    failed = function("StreamIsCapturing")(ctypes.c_void_p(stream.native), ctypes.byref(state))
    return not failed and state.value == _ACTIVE


@contextmanager
def relaxed() -> Iterator[None]:
    """Give this thread that mode, whichever one a capture was begun with."""
    mode = ctypes.c_int(RELAXED)
    call("ThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    try:
        yield
    finally:
        call("ThreadExchangeStreamCaptureMode", ctypes.byref(mode))

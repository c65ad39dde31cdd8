"""The functions of CUDA's driver and of HIP that CuPy does not offer. The two differ only in name."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from cupy.cuda import driver, runtime

from distgpu._errors import Error
from distgpu.backends._device import Stream

_ACTIVE = 1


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

"""Compiled modules on CUDA and HIP: loading them, launching their functions, and unloading dropped ones."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from cupy.cuda import driver, runtime

from distgpu._errors import BadValue
from distgpu.backends import _early_start
from distgpu.backends._arguments import ArgumentBlock
from distgpu.backends._device import Extent, Function, Stream
from distgpu.backends._driver import capturing

_KEPT = 128
"""Dropped modules. Unloading has to wait for the device, so it is done for this many at once."""

_IS_HIP = runtime.is_hip


class _Function:
    def __init__(self, module: Module, name: str, signature: str) -> None:
        self._module, self._name = module, name
        self.handle = driver.moduleGetFunction(module.handle, name)
        self._arguments = ArgumentBlock(signature)
        self._lock = threading.Lock()

    def __call__(self, stream: Stream, groups: Extent, threads: Extent, arguments: Sequence[Any]) -> None:
        if _IS_HIP and groups[0] * threads[0] >> 32:
            raise BadValue(f"{self._name} needs 2^32 threads or more, which HIP refuses: split the array")
        if (used := self._module.modules.captured) is not None:
            used.add(self._module)
        with self._lock:
            self._arguments.pack(*arguments)
            driver.launchKernel(self.handle, *groups, *threads, 0, stream.native, self._arguments.table, 0)


class Module:
    """Calling it finds an entry point."""

    def __init__(self, modules: Modules, binary: bytes) -> None:
        self.modules, self.handle = modules, driver.moduleLoadData(binary)
        self._waits = _early_start.MARK in binary

    def __call__(self, name: str, signature: str) -> Function:
        found = _Function(self, name, signature)
        if self._waits:
            self.modules.waiting[found.handle] = self
        return found


class Modules:
    """Those of one device."""

    def __init__(self) -> None:
        self.waiting: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        """The functions that wait for their predecessor themselves."""
        self.captured: set[Module] | None = None
        """During a capture, those that the graph will need."""
        self._dropped: deque[int] = deque()

    def load(self, binary: bytes, stream: Stream) -> Module:
        """`stream` is the current one."""
        if len(self._dropped) >= 2 * _KEPT and self.captured is None and not capturing(stream):
            oldest = [self._dropped.popleft() for _ in range(_KEPT)]
            runtime.deviceSynchronize()
            for handle in oldest:
                driver.moduleUnload(handle)
        module = Module(self, binary)
        weakref.finalize(module, self._dropped.append, module.handle).atexit = False
        return module

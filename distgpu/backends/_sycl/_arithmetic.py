"""Arithmetic on SYCL, which dpnp does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import dpctl.memory
import numpy as np

from distgpu._errors import BadType
from distgpu.backends._arithmetic import Arithmetic
from distgpu.backends._buffer import Buffer, Library
from distgpu.backends._device import Device
from distgpu.backends._dtypes import DType
from distgpu.backends._sycl._array import USM, USMArray


class DpnpArithmetic(Arithmetic):
    """Once memory is shared with dpnp, our streams wait for its queue: see `SyclStream`."""

    promotes = minds_overlap = fills = False

    def __init__(self, library: Library, device: Device) -> None:
        super().__init__(library, device)
        self._queue = getattr(library, "_queue", None) or device.public_queue  # type: ignore[attr-defined]
        self._number = functools.lru_cache(256)(self._upload)
        """An upload takes several times as long as a small operation."""
        if library is USM:
            self.operand = self._twin

    @functools.cached_property
    def xp(self) -> Any:
        if self.device.xp is None:
            raise BadType("arithmetic on SYCL needs dpnp: pip install 'distgpu[sycl]'")
        return self.device.xp

    def _twin(self, array: USMArray) -> Any:
        if array._twin is None:
            array._twin = self.alias(array._buffer)
        return array._twin

    def _upload(self, number: bytes, dtype: DType) -> Any:
        return self.xp.asarray(np.frombuffer(number, dtype).reshape(()), sycl_queue=self._queue)

    def _check(self, dtype: DType) -> None:
        if dtype.isbuiltin == 2 or dtype.char not in "?bBhHiIlLqQefdFD":
            raise BadType(f"dpnp does not compute on {dtype}: convert the array with a kernel")

    def alias(self, buffer: Buffer) -> Any:
        self._check(buffer.dtype)
        if not buffer.size:
            return self.xp.empty(buffer.shape, dtype=buffer.dtype, sycl_queue=self._queue)
        interface = USMArray(buffer).__sycl_usm_array_interface__ | {"syclobj": self._queue}
        memory = dpctl.memory.as_usm_memory(
            SimpleNamespace(__sycl_usm_array_interface__=interface, owner=buffer.owner)
        )
        layout = {key: interface[key] for key in ("strides", "offset")}
        return self.xp.asarray(
            self.xp.tensor.usm_ndarray(buffer.shape, buffer.dtype, buffer=memory, **layout)
        )

    def protect(self, array: Any) -> None:
        if isinstance(array, USMArray):
            array._buffer.writable = False
        else:
            array.flags["W"] = False

    def function(self, ufunc: Any, dtypes: Sequence[DType]) -> Callable[..., Any]:
        for dtype in dtypes:
            self._check(dtype)
        compute = self.xp.where if ufunc is np.where else super().function(ufunc, dtypes)

        def call(*operands: Any, out: Any) -> None:
            arrays = [
                self._number(x.tobytes(), x.dtype) if isinstance(x, np.generic) else x for x in operands
            ]
            compute(*arrays, out=out)

        return call

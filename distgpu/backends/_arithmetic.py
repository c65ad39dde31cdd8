"""NumPy's elementwise functions, computed by the library that an array belongs to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distgpu._errors import BadType
from distgpu.backends._buffer import Buffer, Library
from distgpu.backends._device import Device
from distgpu.backends._dtypes import DType

_WORDS = {size: np.dtype(code) for size, code in {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}.items()}


class Arithmetic:
    """That of NumPy and CuPy. Its work is queued on the library's stream, which must be the current one."""

    promotes = True
    """Whether its functions take operands of other dtypes than those that they compute in."""

    minds_overlap = True
    """Whether its functions are right when `out` overlaps an operand."""

    fills = True
    """Whether a number reaches the device as a kernel's argument, with no copy."""

    operand: Callable[[Any], Any] | None = None
    """Makes one of the library's arrays fit for `function`, if it is not as it stands."""

    def __init__(self, library: Library, device: Device) -> None:
        self.library, self.device = library, device

    @functools.cached_property
    def xp(self) -> Any:
        return self.device.xp

    def alias(self, buffer: Buffer) -> Any:
        """An array of `xp` over the same memory."""
        return self.device.wrap(buffer)

    def bits(self, buffer: Buffer) -> Any:
        """An `alias` for work that only moves elements, and so can serve dtypes that `xp` lacks."""
        word = _WORDS.get(buffer.dtype.itemsize, buffer.dtype)
        return self.alias(buffer.restride(buffer.shape, buffer.strides, dtype=word))

    def protect(self, array: Any) -> None:
        """Make one of the library's arrays read-only, if it can be."""
        if isinstance(array, np.ndarray):
            array.flags.writeable = False

    def function(self, ufunc: Any, dtypes: Sequence[DType]) -> Callable[..., Any]:
        """The library's form of a ufunc or of `numpy.where`, whose inputs and outputs have these dtypes.

        It takes arrays and NumPy scalars, and as `out` an array or a tuple of them in the operands' shape.
        """
        if ufunc is np.where:
            return self._where
        if self.xp is np:
            return ufunc  # type: ignore[no-any-return]
        name = ufunc.__name__
        if getattr(np, name, None) is not ufunc or not hasattr(self.xp, name):
            raise BadType(f"{self.xp.__name__} does not have this function: write it with dg.jit")
        return getattr(self.xp, name)  # type: ignore[no-any-return]

    def _where(self, *operands: Any, out: Any) -> None:
        out[...] = self.xp.where(*operands)

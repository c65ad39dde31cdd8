"""What each library's local Fourier transforms look like from outside."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distgpu._errors import import_extra
from distgpu.backends._buffer import Buffer
from distgpu.backends._device import Stream
from distgpu.backends._dtypes import DType, Shape

_LIBRARIES = {
    "host": ("_fft_scipy", "SciPy", "pip install 'distgpu[fft]'"),
    "cuda": ("_fft_cufft", "cuFFT", "pip install 'distgpu[cuda13]', or 'distgpu[cuda12]'"),
    "hip": ("_fft_cufft", "hipFFT", "install ROCm's hipfft package"),
    "sycl": ("_sycl._fft", "dpnp", "pip install 'distgpu[sycl]'"),
}


class Fourier(NamedTuple):
    """`target = scale * DFT(source)` along `axes`, with no other factor in either direction.

    The arrays are models: all about them counts but their addresses, of which only the alignment does. They
    are not empty and have any strides. They do not overlap, unless they are the same cells. The source has
    any numbers, and the target's dtype gives the precision.
    """

    target: Buffer
    source: Buffer
    axes: Shape = ()
    inverse: bool = False
    real: bool = False
    """Whether the last of `axes` has only half of its spectrum. An inverse that has other axes too needs a
    spare source in the spectrum's dtype."""

    spare: bool = False
    """Whether the source may be overwritten."""

    scale: float | Buffer = 1
    """A number, or a C-contiguous array like the target."""

    @property
    def dtype(self) -> DType:
        """That of the spectrum."""
        return np.result_type(self.target.dtype, np.complex64)


class LocalTransform(ABC):
    work_bytes = 0

    scale_left = 1.0
    """The caller multiplies the target by this afterwards. Unless it is 1, the target is contiguous and
    aligned to 16 bytes."""

    needs_symmetry = False
    """Whether the caller must first make the spare source exactly the spectrum of a real array. NumPy ignores
    what is not so, where cuFFT's result is undefined."""

    @abstractmethod
    def __call__(self, stream: Stream, target: int, source: int, work: int) -> None:
        """Each is an address. `work` is aligned as an allocation is."""


def local_transforms(backend: str) -> Callable[[Fourier, dict[Any, Any]], LocalTransform]:
    """Transforms that are made with one dict keep what they can share there, and must not run at once."""
    module, library, cure = _LIBRARIES[backend]
    found = import_extra(f"distgpu.backends.{module}", f"FFTs on {backend} need {library}", cure)
    return found.Transform  # type: ignore[no-any-return]


def placed(model: Buffer, address: int) -> Buffer:
    return model.restride(model.shape, model.strides, address - model.address)

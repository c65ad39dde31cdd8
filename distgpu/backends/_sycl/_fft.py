"""Local Fourier transforms on SYCL: dpnp's, which allocate their results."""

from __future__ import annotations

from typing import Any

import dpnp

from distgpu.backends._buffer import Buffer
from distgpu.backends._convert import arithmetic_of
from distgpu.backends._device import Stream
from distgpu.backends._fft import Fourier, LocalTransform, placed


class Transform(LocalTransform):
    def __init__(self, job: Fourier, shared: dict[Any, Any]) -> None:
        self._job, device = job, job.target.device
        self._alias = arithmetic_of(device.library, device).alias
        self._alias(job.source.restride((0,)))  # Refuses a dtype that dpnp lacks, before the ranks agree.

    def __call__(self, stream: Stream, target: int, source: int, work: int) -> None:
        job = self._job
        stream.synchronize()
        out, values = self._alias(placed(job.target, target)), self._alias(placed(job.source, source))
        for axis in job.axes if job.inverse else job.axes[::-1]:
            halved = job.real and axis == job.axes[-1]
            dtype = out.real.dtype if halved and not job.inverse else job.dtype
            # oneMKL's real transforms take few layouts, so every line is made contiguous.
            lines = dpnp.moveaxis(values, axis, -1).astype(dtype, order="C")
            if not job.inverse:
                lines = (dpnp.fft.rfft if halved else dpnp.fft.fft)(lines)
            else:
                lines = (dpnp.fft.irfft if halved else dpnp.fft.ifft)(lines, out.shape[axis], norm="forward")
            values = dpnp.moveaxis(lines, -1, axis)
        out[...] = values
        if job.scale != 1:
            out *= self._alias(job.scale) if isinstance(job.scale, Buffer) else job.scale
        out.sycl_queue.wait()

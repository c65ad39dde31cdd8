"""Local Fourier transforms on CUDA and HIP, by cuFFT's plans, which allocate nothing and can be captured.

A plan transforms up to three adjacent axes, for a batch whose members lie at one distance from each other.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import cufft, runtime

from distgpu._errors import BadValue, OutOfMemory
from distgpu.backends._buffer import Buffer
from distgpu.backends._device import Stream
from distgpu.backends._dtypes import DType, Shape
from distgpu.backends._fft import Fourier, LocalTransform
from distgpu.backends._transfer import assign

_KINDS = {
    "FF": cufft.CUFFT_C2C,
    "fF": cufft.CUFFT_R2C,
    "Ff": cufft.CUFFT_C2R,
    "DD": cufft.CUFFT_Z2Z,
    "dD": cufft.CUFFT_D2Z,
    "Dd": cufft.CUFFT_Z2D,
}
"""By the dtypes of the source and the target."""

_ALLOC_FAILED = 2
_LARGEST_INT = (1 << 31) - 1

_FEW_LAUNCHES, _LAUNCH_BYTES = 4, 1 << 20
"""Axes in the middle take a launch for each index before them. Beyond a few launches, and with fewer bytes
for each, two transposing copies cost less."""

_TARGET, _SOURCE, _WORK = range(3)
"""The owners of the models here, whose addresses are offsets from those of a call."""


def _groups(axes: Sequence[int]) -> list[range]:
    """The axes of each plan, from the last."""
    groups: list[range] = []
    for axis in sorted(axes, reverse=True):
        joins = groups and groups[-1].start == axis + 1 and len(groups[-1]) < 3
        groups.append(range(axis, groups.pop().stop if joins else axis + 1))
    return groups


def _launches(shape: Shape, group: range) -> int:
    return math.prod(shape[: group.start]) if group.stop < len(shape) else 1


def _new_plan(shape: Shape, source: tuple[Any, ...], target: tuple[Any, ...], batch: int) -> Any:
    """Each side is its lengths, its stride, the distance within the batch, and its dtype."""
    kind = source[3].char + target[3].char
    try:
        if batch * max(math.prod(source[0]), math.prod(target[0])) <= _LARGEST_INT:
            return cufft.PlanNd(shape, *source[:3], *target[:3], _KINDS[kind], batch, "C", -1, None)
        dtype = np.dtype(kind[0].upper())
        return cufft.XtPlanNd(shape, *source, *target, batch, dtype, order="C", last_axis=-1, last_size=None)
    except (MemoryError, cufft.CuFFTError) as error:
        failure = OutOfMemory if getattr(error, "result", _ALLOC_FAILED) == _ALLOC_FAILED else BadValue
        raise failure(f"cannot plan {batch} FFTs of shape {shape} ({error}): use more ranks") from None


def _execute(plan: Any, direction: int, launches: int, stream: Stream, *sides: Buffer) -> None:
    target, source = (x.device.wrap(x.restride((launches, x.size // launches))) for x in sides)
    for at in range(launches):
        plan.fft(source[at], target[at], direction)


def _copy(scale: float | Buffer, stream: Stream, target: Buffer, source: Buffer) -> None:
    same, wrap = target.address == source.address, target.device.wrap
    if scale == 1 and target.dtype == source.dtype:
        if not same:
            assign(stream, target, source)
        return
    out = wrap(target)
    if scale == 1:
        cupy.copyto(out, wrap(source), "unsafe")
    else:
        factor = wrap(scale) if isinstance(scale, Buffer) else target.dtype.type(scale)
        # CuPy copies an operand that overlaps `out`, unless it is the very same object.
        cupy.multiply(out if same else wrap(source), factor, out=out)


def _zero(stream: Stream, target: Buffer) -> None:
    target.device.wrap(target).fill(0)


class Transform(LocalTransform):
    """All arrays are seen without their axes of length 1, and with the others in the order that is used."""

    def __init__(self, job: Fourier, shared: dict[Any, Any]) -> None:
        self._job, self._shared = job, shared
        self._actions: list[tuple[Callable[..., None], tuple[Buffer, ...]]] = []
        whole = (job.target if job.inverse else job.source).shape
        kept = [axis for axis, length in enumerate(whole) if length > 1] or [0]
        axes = [axis for axis in job.axes if whole[axis] > 1]
        real = job.real and job.axes[-1] in axes
        shape = tuple(whole[axis] for axis in kept)
        most = max((_launches(shape, one) for one in _groups([*map(kept.index, axes)])), default=1)
        # Strided real transforms may overwrite their input, and their lines need not be aligned.
        if (real and axes[-1] != kept[-1]) or most > max(_FEW_LAUNCHES, job.target.nbytes // _LAUNCH_BYTES):
            kept = [axis for axis in kept if axis not in axes] + axes

        def seen(x: Buffer, owner: Any, address: int = 0) -> Buffer:
            shape, strides = (tuple(each[axis] for axis in kept) for each in (x.shape, x.strides))
            return Buffer(owner, address, shape, strides, x.dtype, x.device, x.device.library)

        target, source = seen(job.target, _TARGET), seen(job.source, _SOURCE)
        groups = _groups([*map(kept.index, axes)])
        with target.device.stream():
            if not (job.real and job.inverse):
                result = self._to_complex(target, source, groups, real)
            elif real:
                result = self._to_real(target, source, groups)
            else:  # Along an axis of one point, it only takes the real part.
                result = self._to_complex(self._room(target.shape, job.dtype), source, groups, False)
                result = result.restride(result.shape, result.strides, dtype=target.dtype)
        if isinstance(scale := job.scale, Buffer):
            self._add(functools.partial(_copy, seen(scale, scale.owner, scale.address)), target, result)
        elif result is target and (scale == 1 or not job.target.address % 16):
            self.scale_left = scale
        else:
            self._add(functools.partial(_copy, scale), target, result)

    def _add(self, action: Callable[..., None], *arrays: Buffer) -> None:
        self._actions.append((action, arrays))

    def _room(self, shape: Shape, dtype: DType) -> Buffer:
        device = self._job.target.device
        room = Buffer(_WORK, self.work_bytes, shape, None, dtype, device, device.library)
        self.work_bytes += -(-room.nbytes // 256) * 256
        return room

    def _fits(self, x: Buffer, dtype: DType) -> bool:
        """Real arrays too must be aligned as complex numbers are."""
        address = (self._job.target.address, self._job.source.address, 0)[x.owner]
        return x.contiguous and x.dtype == dtype and not address % self._job.dtype.itemsize

    def _copied(self, target: Buffer, source: Buffer) -> Buffer:
        self._add(functools.partial(_copy, 1), target, source)
        return target

    def _plan(self, target: Buffer, source: Buffer, group: range) -> Buffer:
        inner, launches = math.prod(source.shape[group.stop :]), _launches(source.shape, group)
        into, out_of = (x.shape[group.start : group.stop] for x in (target, source))
        sides = [
            (lengths, inner, 1 if inner > 1 else math.prod(lengths), x.dtype)
            for lengths, x in ((out_of, source), (into, target))
        ]
        key = max(into, out_of), sides[0], sides[1], source.size // (launches * math.prod(out_of))
        if key not in self._shared:
            self._shared[key] = _new_plan(*key)
        direction = cufft.CUFFT_INVERSE if self._job.inverse else cufft.CUFFT_FORWARD
        self._add(functools.partial(_execute, self._shared[key], direction, launches), target, source)
        return target

    def _to_complex(self, target: Buffer, source: Buffer, groups: list[range], real: bool) -> Buffer:
        dtype, parts = target.dtype, np.finfo(target.dtype).dtype
        if not groups and source.dtype == dtype:
            return source
        place = target if self._fits(target, dtype) else self._room(target.shape, dtype)
        # hipFFT overwrites the input of a real transform.
        if real and not (self._fits(source, parts) and (self._job.spare or not runtime.is_hip)):
            source = self._copied(self._room(source.shape, parts), source)
        elif not (real or self._fits(source, dtype)):
            source = self._copied(place, source)
        for group in groups:
            source = self._plan(place, source, group)
        return source

    def _to_real(self, target: Buffer, source: Buffer, groups: list[range]) -> Buffer:
        if not (self._job.spare and self._fits(source, self._job.dtype)):  # The plans overwrite it.
            source = self._copied(self._room(source.shape, self._job.dtype), source)
        for group in groups[1:]:
            self._plan(source, source, group)
        self.needs_symmetry = len(self._job.axes) > 1
        if not self.needs_symmetry:  # Along one axis, it is enough that the ends are real.
            ends = source[
                (*[slice(None)] * (len(source.shape) - 1), slice(0, None, (target.shape[-1] + 1) // 2))
            ]
            self._add(_zero, ends.restride(ends.shape, ends.strides, target.dtype.itemsize, target.dtype))
        place = target if self._fits(target, target.dtype) else self._room(target.shape, target.dtype)
        return self._plan(place, source, groups[0])

    def __call__(self, stream: Stream, target: int, source: int, work: int) -> None:
        starts = target, source, work
        with stream:
            for action, arrays in self._actions:
                action(stream, *(x.restride(x.shape, x.strides, starts[x.owner]) for x in arrays))

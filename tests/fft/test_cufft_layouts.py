"""The code for cuFFT, on the host, against a stand-in that takes every liberty that cuFFT documents."""

import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import distgpu as dg
from tests.fft.cases import check_case

pytestmark = pytest.mark.once

KINDS = {"C2C": "FF", "R2C": "fF", "C2R": "Ff", "Z2Z": "DD", "D2Z": "dD", "Z2D": "Dd"}


class PlanNd:
    """Element (x, y, z) of member b is at `b * distance + ((x * embed[1] + y) * embed[2] + z) * stride`."""

    def __init__(self, shape, inembed, istride, idist, onembed, ostride, odist, kind, batch, *unused):
        assert 1 <= len(shape) <= 3 and min(shape) > 1 and batch > 0
        self.shape, self.kind, self.batch = shape, kind, batch
        self.layouts = (inembed, istride, idist), (onembed, ostride, odist)

    def members(self, x, side):
        (embed, stride, distance), shape = self.layouts[side], list(self.shape)
        assert x.dtype == self.kind[side] and x.ctypes.data % np.dtype(self.kind[0].upper()).itemsize == 0
        if self.kind[side].isupper() and not self.kind.isupper():
            shape[-1] = shape[-1] // 2 + 1
        steps = np.array([distance, *(stride * np.prod(embed[at + 1 :]) for at in range(len(shape)))], int)
        assert steps @ (np.array([self.batch, *shape]) - 1) < x.size
        return as_strided(x, (self.batch, *shape), steps * x.itemsize)

    def fft(self, a, out, direction):
        x, y, axes = self.members(a, 0), self.members(out, 1), range(1, len(self.shape) + 1)
        assert not np.shares_memory(a, out) or (self.kind.isupper() and a.ctypes.data == out.ctypes.data)
        if self.kind.isupper():
            y[...] = np.fft.fftn(x, axes=axes) if direction < 0 else np.fft.ifftn(x, None, axes, "forward")
        elif self.kind[0].islower():
            y[...] = np.fft.rfftn(x, axes=axes)
        else:
            y[...] = np.fft.irfftn(x, self.shape, axes, "forward")
            assert np.allclose(np.fft.rfftn(y, None, axes, "forward"), x, atol=1e-3), "it is not Hermitian"
        if self.kind[1].islower() or (self.kind[0].islower() and (RUNTIME.is_hip or self.layouts[0][1] > 1)):
            x[...] = np.nan


def wide_plan(shape, inembed, istride, idist, given, onembed, ostride, odist, result, batch, dtype, **unused):
    assert dtype == np.result_type(given, result)
    return PlanNd(shape, inembed, istride, idist, onembed, ostride, odist, given.char + result.char, batch)


RUNTIME = SimpleNamespace(is_hip=False)
CUFFT = SimpleNamespace(
    PlanNd=PlanNd,
    XtPlanNd=wide_plan,
    CuFFTError=RuntimeError,
    CUFFT_FORWARD=-1,
    CUFFT_INVERSE=1,
    **{f"CUFFT_{name}": kind for name, kind in KINDS.items()},
)


@pytest.fixture(scope="module")
def host():
    with dg.init("host") as comm:
        yield comm


@pytest.fixture
def cufft(monkeypatch):
    spec = importlib.util.find_spec("distgpu.backends._fft_cufft")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", np)
        patch.setitem(sys.modules, "cupy.cuda", SimpleNamespace(cufft=CUFFT, runtime=RUNTIME))
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setattr("distgpu.fft._workspace.local_transforms", lambda backend: module.Transform)
    return module


@pytest.mark.parametrize("seed", range(60))
def test_the_plans_describe_the_arrays(host, cufft, seed, monkeypatch):
    monkeypatch.setattr(RUNTIME, "is_hip", seed % 3 == 0)
    if seed % 7 == 0:
        monkeypatch.setattr(cufft, "_LARGEST_INT", 0)
    check_case(host, seed)

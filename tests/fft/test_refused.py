"""A mistake raises on every rank, and changes nothing."""

import sys

import numpy as np
import pytest

import distgpu as dg

pytestmark = [pytest.mark.mpi, pytest.mark.once]


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda a: dg.fft.fftn(a.local), TypeError, "takes a DistArray"),
        (lambda a: dg.fft.Plan(a.local), TypeError, "takes a DistArray"),
        (lambda a: dg.fft.fftn(a, axes=2), ValueError, "out of range"),
        (lambda a: dg.fft.fftn(a, axes=[0.0]), TypeError, "must be an integer"),
        (lambda a: dg.fft.fftn(a, axes=(1, -1)), ValueError, "twice"),
        (lambda a: dg.fft.Plan(a, norm="unit"), ValueError, "fft.Plan: norm is"),
        (lambda a: dg.fft.rfftn(a, axes=()), ValueError, "at least one axis"),
        (lambda a: dg.fft.rfftn(a * 1j), TypeError, "must be real"),
        (lambda a: dg.fft.irfftn(a, (6, 8)), ValueError, "has no spectrum of shape"),
        (lambda a: dg.fft.irfftn(a, None), TypeError, "a shape is"),
        (lambda a: dg.fft.fftn(a[:0]), ValueError, "no points"),
        (lambda a: dg.fft.Plan(a).frequencies(0), ValueError, "spacing"),
        (lambda a: dg.fft.Plan(a).frequencies((1, 2, 3)), ValueError, "spacing"),
        (lambda a: dg.fft.Plan(a).forward(a[1:]), ValueError, "the plan is for"),
        (lambda a: dg.fft.Plan(a).forward(a.astype("f")), TypeError, "the plan is for float64"),
        (lambda a: dg.fft.Plan(a).forward(a, out=a.local), TypeError, "out must be a DistArray"),
        (lambda a: dg.fft.Plan(a).backward(a, out=a), ValueError, "s has shape"),
        (lambda a: dg.Graph(a.comm).add(dg.fft.Plan(a).forward, a), ValueError, "needs out="),
    ],
)
def test_bad_arguments(comm, call, kind, words):
    a = dg.ones(comm, (6, 8))
    with pytest.raises(kind, match=words) as caught:
        call(a)
    assert isinstance(caught.value, dg.Error) and np.all(a.gather(None) == 1)


def test_one_ranks_mistake_reaches_all(comm):
    a, other = dg.ones(comm, (6, 8)), dg.ones(comm, (6, 8), grid=(1, comm.size))
    plan, last = dg.fft.Plan(a), comm.rank == comm.size - 1
    s = dg.zeros_like(plan.forward(a))
    with pytest.raises(dg.Error, match="must be a DistArray"):
        plan.forward(None if last else a, out=s)
    if comm.size > 1:
        with pytest.raises(dg.Error, match="the plan's layout"):
            plan.forward(other if last else a, out=s)
        with pytest.raises(dg.MismatchError, match="norm"):
            dg.fft.fftn(a, norm="ortho" if last else "backward")
    assert not s.gather(None).any() and plan.forward(a)[0, 0] == 48


def test_without_scipy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.fft", None)
    monkeypatch.delitem(sys.modules, "distgpu.backends._fft_scipy", raising=False)
    with dg.init("host") as comm, pytest.raises(ImportError, match=r"pip install 'distgpu\[fft\]'"):
        dg.fft.fftn(dg.ones(comm, (4, 4)))

"""Seeded transforms of every kind, compared with `numpy.fft`."""

import numpy as np

import distgpu as dg
from tests.array.samples import random_layout, random_shape


def noise(rng, shape, dtype):
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return (values if np.dtype(dtype).kind == "c" else 9 * values.real).astype(dtype)


def assert_close(found, expected, dtype):
    assert (found.shape, found.dtype) == (expected.shape, dtype)
    tolerance = 30 * np.finfo(dtype).eps * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(found.gather(None), expected, rtol=0, atol=tolerance)


def spread(comm, rng, x):
    """With any cuts and marked ghost cells, or as a view with gaps."""
    if gaps := rng.random() < 0.2:
        x = np.repeat(x, 2, axis=-1)
    layout = random_layout(rng, x.shape, comm.size, widest=int(rng.integers(2)))
    a = dg.zeros(comm, x.shape, x.dtype, **layout)
    a.padded[...] = 77
    a[...] = x
    return a[..., 1::2] if gaps else a


def check_case(comm, seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, 1 + seed % 5) if seed % 5 else (int(rng.integers(1, 50)),)
    axes = tuple(rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)].tolist())
    axes = tuple(range(len(shape))) if rng.random() < 0.4 else axes
    options = {"axes": axes, "norm": str(rng.choice(["backward", "ortho", "forward"]))}
    dtype = np.dtype("fdFD"[seed % 4])
    real, wide, spectral = dtype.kind == "f", np.result_type(dtype, "d"), np.result_type(dtype, "F")
    x = noise(rng, shape, dtype)
    expected = (np.fft.rfftn if real else np.fft.fftn)(x.astype(wide), **options)
    # It is not Hermitian, so that what NumPy ignores of a real array's spectrum is not zero.
    y = noise(rng, expected.shape, spectral)
    back = (np.fft.irfftn if real else np.fft.ifftn)(y.astype("D"), [shape[at] for at in axes], **options)

    a, other = spread(comm, rng, x), spread(comm, rng, y)
    assert_close((dg.fft.rfftn if real else dg.fft.fftn)(a, **options), expected, spectral)
    found = dg.fft.irfftn(other, shape, **options) if real else dg.fft.ifftn(other, **options)
    assert_close(found, back, dtype)
    if real:
        assert_close(dg.fft.fftn(a, **options), np.fft.fftn(x.astype(wide), **options), spectral)

    plan = dg.fft.Plan(a, **options)
    assert_close(s := plan.forward(a), expected, spectral)
    s = dg.zeros(comm, s.shape, spectral, like=s, halo=seed % 3 // 2)
    assert plan.forward(a, out=s) is s
    assert_close(s, expected, spectral)
    np.testing.assert_array_equal(a.gather(None), x)

    s[...] = y
    ghosts = 0 if a._strided else np.count_nonzero(dg.to_numpy(a.padded) == 77)
    assert plan.backward(s, out=a) is a
    assert_close(a, back, dtype)
    assert not ghosts or np.count_nonzero(dg.to_numpy(a.padded) == 77) == ghosts
    np.testing.assert_array_equal(s.gather(None), y)
    np.testing.assert_array_equal(other.gather(None), y)

"""`uniform` and `normal`."""

import hashlib
import itertools
import math

import numpy as np
import pytest

import distgpu as dg
from distgpu.array import allocate, make_layout
from distgpu.random import _fill
from tests.array.samples import assert_identical, random_layout, random_shape
from tests.random import oracle

pytestmark = pytest.mark.mpi

KINDS = list(itertools.product(("uniform", "normal"), ("float32", "float64")))
SEED, STEP = 0xFEDCBA9876543210, 0xF0E1D2C3


def draw(comm, name, dtype, shape, seed=SEED, step=STEP, **layout):
    return getattr(dg.random, name)(comm, shape, seed=seed, step=step, dtype=dtype, **layout)


def assert_as_documented(found, name, indices):
    expected = oracle.cells(name, found.dtype, indices, SEED, STEP)
    np.testing.assert_array_max_ulp(found, expected, 4 * (name == "normal"))


@pytest.mark.parametrize(
    ("name", "dtype", "first", "digest"),
    [
        ("uniform", "float32", [0.6147946, 0.40861446, 0.5747681, 0.6471268, 0.39033532], "9946524909bbcd0d"),
        (
            "uniform",
            "float64",
            [0.5910746607667314, 0.7305511888256501, 0.8107710384610856],
            "05356b3cc72af3fb",
        ),
        ("normal", "float32", [-2.0489178, 0.68934536, 1.0287043, 1.9568849, -1.7080458], "e35a1812c0927083"),
        (
            "normal",
            "float64",
            [0.47390004805318015, -0.2252974277490939, -1.3690381872897734],
            "c883b17e48621e08",
        ),
    ],
)
def test_the_draws_follow_their_definition_and_are_pinned(comm, name, dtype, first, digest):
    assert_identical(draw(comm, name, dtype, len(first), seed=1, step=2).gather(None), np.array(first, dtype))
    found = draw(comm, name, dtype, 20_001).gather(None)
    assert_as_documented(found, name, np.arange(found.size))
    assert hashlib.sha256(found.tobytes()).hexdigest()[:16] == digest


@pytest.mark.parametrize(("name", "dtype"), KINDS)
def test_any_layout_has_the_same_cells_and_zero_ghosts(comm, name, dtype):
    rng, flat = np.random.default_rng(1), draw(comm, name, dtype, 2000).gather(None)
    for shape in [(0, 3), (3, 1, 1), (5, 203), (2, 3, 2, 3, 5), *(random_shape(rng) for _ in range(16))]:
        a = draw(comm, name, dtype, shape, **random_layout(rng, shape, comm.size, rng.integers(3)))
        assert_identical(a.padded, np.pad(flat[: math.prod(shape)].reshape(shape)[a.slices], a.halo))


def test_threads_that_take_several_batches_give_the_same_cells(comm, monkeypatch):
    expected = draw(comm, "normal", "float32", (7, 9001)).gather(None)
    monkeypatch.setattr(_fill, "FULL", 32)
    assert_identical(draw(comm, "normal", "float32", (7, 9001), halo=1).gather(None), expected)


@pytest.mark.parametrize(("name", "dtype"), KINDS)
def test_indices_pass_32_bits(comm, name, dtype):
    """One rank's block of an array that no memory holds."""
    rows, columns = 2**20 + 1, 2**34 + 3
    layout = make_layout((rows, columns), 3, 4, {"cuts": [[rows - 3, 3], [columns - 70, 70]]})
    a = allocate(comm, layout, np.dtype(dtype), comm._device, comm._device.library)
    _fill._fill(name, a, SEED, STEP)
    assert_as_documented(
        dg.to_numpy(a.local), name, np.add.outer(*map(np.multiply, layout.box, (columns, 1)))
    )


@pytest.mark.once
def test_the_numbers_have_their_distribution_and_are_uncorrelated(comm):
    count, erf = 8000, np.vectorize(math.erf)
    streams = [(dg.random.choice(dg.distribute(comm, np.ones(count)), count, seed=1).gather(None) / count, 1)]
    for (name, dtype), (seed, step) in itertools.product(KINDS, [(1, 0), (1, 1), (0, 1)]):
        x = draw(comm, name, dtype, count, seed, step).gather(None)
        streams.append((x if name == "uniform" else (1 + erf(x / math.sqrt(2))) / 2, 16 // x.itemsize))
    # Kolmogorov and Smirnov's statistic passes 2.2 once in 8,000 times.
    assert abs(np.sort([x for x, _ in streams]) - np.arange(count) / count).max() < 2.2 / math.sqrt(count)
    # Each place in a Philox block against every other, and so too for the distance from the middle.
    lanes = np.array([x[at::v][: count // 4] for x, v in streams for at in range(v)])
    for values in (lanes, abs(lanes - 0.5)):
        assert abs(np.triu(np.corrcoef(values), 1)).max() < 5 / math.sqrt(count // 4)


def test_bad_arguments_are_refused_on_every_rank(comm):
    for wrong, kind, message in [
        ({"seed": -1}, ValueError, "seed must be from 0 to 18446744073709551615"),
        ({"seed": None}, TypeError, "seed must be an integer"),
        ({"step": 2**32}, ValueError, "step must be from 0 to 4294967295"),
        ({"dtype": "int32"}, TypeError, "float32 or float64, not int32"),
        ({"shape": ()}, ValueError, "at least one axis"),
        ({"scale": 2}, TypeError, "'scale' is not a layout keyword"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            dg.random.normal(comm, **{"shape": 5, "seed": 1} | (wrong if comm.rank == 0 else {}))
        assert isinstance(caught.value, dg.Error)
    if comm.size > 1:
        with pytest.raises(dg.MismatchError, match="disagree on seed"):
            dg.random.uniform(comm, 5, seed=comm.rank)
        with pytest.raises(dg.MismatchError, match="different calls"):
            draw(comm, "uniform" if comm.rank else "normal", "float64", 5)

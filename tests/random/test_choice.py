import numpy as np
import pytest

import distgpu as dg
from distgpu.random import _choice, _sampler
from tests.array.samples import assert_identical, random_layout
from tests.random import oracle

pytestmark = pytest.mark.mpi


def chosen(comm, weights, count, seed=1, step=2, **layout):
    a = dg.distribute(comm, np.asarray(weights), root=None, **layout)
    result = dg.random.choice(a, count, seed=seed, step=step)
    assert result.cuts == dg.zeros(comm, count).cuts
    assert_identical(a.gather(None), np.asarray(weights))
    return result.gather(None)


def test_the_draws_are_pinned(comm):
    assert chosen(comm, [1, 0, 2, 3, 0.5], 12).tolist() == [3, 2, 3, 0, 0, 3, 0, 0, 3, 3, 2, 2]


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_the_draws_follow_their_definition_on_any_layout(comm, dtype):
    rng = np.random.default_rng(2)
    for count in (0, 1, 3, 16, 17, 100, 333, 1000):
        size, seed, step = rng.integers(1, 200), int(rng.integers(2**64, dtype="uint64")), rng.integers(2**32)
        weights = (rng.random(size) ** 8 * (rng.random(size) < 0.6)).astype(dtype)
        weights[rng.integers(size)] = 0.5
        found = chosen(comm, weights, count, seed, step, **random_layout(rng, (size,), comm.size))
        assert_identical(found, oracle.choice(weights, count, seed, step))
        assert weights[found].all()


@pytest.mark.parametrize("scale", [1, 2.0**-1074, 2.0**1021])
def test_draws_are_in_proportion_at_any_scale(comm, scale):
    weights, count = np.array([-0.0, 7, 1, 0, 0, 4, 7, 2, 0]), 5000
    found = chosen(comm, weights * scale, count)
    assert_identical(found, oracle.choice(weights, count, 1, 2))
    expected = count * abs(weights) / weights.sum()
    assert (abs(np.bincount(found, minlength=9) - expected) <= 4 * np.sqrt(expected)).all()


def test_the_integer_weights_are_the_documented_ones(comm, monkeypatch):
    """Draws would hardly ever show a coarser scale, which drops small weights."""
    lengths, tally = [], _sampler.Sampler.tally
    monkeypatch.setattr(_sampler.Sampler, "tally", lambda self: (tally(self), lengths.append(self.length)))
    chosen(comm, [1.0] + [2.0**-61] * 999 + [2.0**-62], 1)
    assert lengths == [2**61 + 999]


def test_a_rank_with_all_the_weight_holds_only_a_share_of_the_draws(comm, monkeypatch):
    arrivals, allocate = [0], _sampler.Sampler.allocate
    monkeypatch.setattr(
        _sampler.Sampler, "allocate", lambda self: (allocate(self), arrivals.append(self.arrivals))
    )
    monkeypatch.setattr(_choice, "SMALLEST_ROUND", 10)
    weights, count = [0.0] * 20 + [1.0, 2.0], 1003
    assert_identical(chosen(comm, weights, count), oracle.choice(weights, count, 1, 2))
    assert max(arrivals) <= count / comm.size + comm.size


@pytest.mark.parametrize(
    ("weights", "kind", "message"),
    [
        ([1, 2, -1e-300], ValueError, "not negative, and one is -1e-300"),
        ([1, np.nan, 1], ValueError, "one is nan"),
        ([np.inf, 0, 1], ValueError, "one is inf"),
        ([0.0, -0.0], ValueError, "all weights are zero"),
        ([], ValueError, r"not the shape \(0,\)"),
        ([[1.0]], ValueError, "one axis"),
        ([1j], TypeError, "real numbers, not complex128"),
    ],
)
def test_bad_weights_are_refused_on_every_rank(comm, weights, kind, message):
    with pytest.raises(kind, match=message) as caught:
        chosen(comm, weights, 4)
    assert isinstance(caught.value, dg.Error)


def test_bad_arguments_are_refused_on_every_rank(comm):
    weights = dg.distribute(comm, np.ones(4))
    with pytest.raises(TypeError, match="takes a DistArray, not ndarray"):
        dg.random.choice(np.ones(4), 1, seed=1)
    with pytest.raises(ValueError, match="count must be at least 0"):
        dg.random.choice(weights, 1 if comm.rank else -1, seed=1)
    if comm.size > 1:
        with pytest.raises(dg.MismatchError, match="disagree on count"):
            dg.random.choice(weights, comm.rank, seed=1)

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import kstest

from tests.gaussians import oracle
from tests.gaussians.scenes import assert_same_bits, spread

pytestmark = pytest.mark.mpi


def noisy(comm, fields, scale, **options):
    g = spread(comm, fields)
    g.add_noise(scale, **options)
    got = g.gather(None)
    assert_same_bits({**got, "means": fields["means"]}, fields)
    return got["means"]


def assert_close(got, expected):
    """Rounding errors are relative to the vector's length, not to each component."""
    assert np.isfinite(expected).all()
    assert np.all(np.abs(got - expected) <= 2e-4 * np.linalg.norm(expected, axis=1, keepdims=True) + 1e-30)


def test_noise_follows_the_formula(comm):
    fields = oracle.scene(500, dead=0.5)
    fields["means"][:] = 0
    got = noisy(comm, fields, 80.0, step=7, seed=2**40 + 1)
    assert_close(got, oracle.noise(fields, 80.0, step=7, seed=2**40 + 1))
    got = noisy(comm, fields, 2.0, step=0, opacity_k=5, opacity_t=0.4)
    assert_close(got, oracle.noise(fields, 2.0, step=0, steepness=5, threshold=0.4))


def test_a_quaternion_may_have_any_length_and_zero_is_no_rotation(comm):
    fields = oracle.scene(8, dead=1)
    fields["means"][:] = 0
    fields["quats"] *= np.array([0, 1e-40, 1e-30, 1e-10, 1, 1e10, 1e30, 1e38], "float32")[:, None]
    assert_close(noisy(comm, fields, 1.0, step=0), oracle.noise(fields, 1.0, step=0))


def test_broken_and_opaque_rows_stay_where_they_are(comm):
    fields = oracle.scene(7, dead=1)
    fields["logit_opacities"][:2] = np.nan, np.inf
    fields["means"][2, 0] = np.uint32(0xFFC00123).view("float32")
    fields["quats"][3, 1] = fields["log_scales"][4, 2] = np.inf
    fields["log_scales"][5, 0] = np.nan
    got = noisy(comm, fields, 10.0, step=0)
    assert got[:6].tobytes() == fields["means"][:6].tobytes()
    assert np.all(got[6] != fields["means"][6])


def test_noise_is_normal_with_the_stated_covariance_and_new_at_each_step(comm):
    one = {name: values for name, values in oracle.scene(1, seed=4, dead=1).items() if name in oracle.MAIN}
    one["means"][:], one["log_scales"][:] = 0, [-1.0, -0.3, 0.4]
    count, scale = 40_000, 3.0
    fields = {name: np.repeat(values, count, axis=0) for name, values in one.items()}
    factor = oracle.covariances(one)[0] * expit(-100 * (expit(one["logit_opacities"][0]) - 0.005)) * scale
    draws = [noisy(comm, fields, scale, step=step, seed=seed) for step, seed in ((0, 0), (1, 0), (0, 1))]
    white = np.hstack([moves @ np.linalg.inv(factor).T for moves in draws])
    np.testing.assert_allclose(np.cov(white.T), np.eye(9), atol=4 * (2 / count) ** 0.5)
    assert kstest(white.ravel(), "norm").pvalue > 0.01

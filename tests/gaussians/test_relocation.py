import numpy as np
import pytest
from scipy.special import expit, logit

import distgpu as dg
from tests.gaussians import oracle

# Opacity, n, the new opacity, and the factor on the scales.
TABLE = [
    (0.5, 1, 0.5, 1),
    (0.5, 2, 0.292893219, 0.952151954),
    (0.9, 3, 0.535841117, 0.827764879),
    (0.1, 10, 0.0104807418, 0.986284233),
    (0.999, 51, 0.126673838, 0.584770807),
    (1, 2, 0.999654733, 0.773580053),
    (1, 51, 0.268454447, 0.504469983),
    (0.006, 4, 0.005, 0.301595101),
]


def split(comm, log_scales, logits, ratios, **options):
    arrays = (
        comm.asarray(log_scales, "float32"),
        comm.asarray(logits, "float32"),
        comm.asarray(ratios, "int64"),
    )
    results = dg.gaussians.relocation(*arrays, **options)
    assert all(type(result) is type(arrays[0]) and result.dtype == "float32" for result in results)
    return [dg.to_numpy(result).astype("float64") for result in results]


def test_the_formula_gives_the_published_values(comm):
    opacities, ratios, parts, factors = np.transpose(TABLE)
    logits, log_scales = split(comm, np.zeros((len(TABLE), 3)), logit(opacities), ratios)
    np.testing.assert_allclose(expit(logits), parts, rtol=1e-6)
    np.testing.assert_allclose(np.exp(log_scales), np.outer(factors, [1, 1, 1]), rtol=1e-6)


def test_every_ratio_matches_the_double_sum_and_is_clamped(comm):
    rng = np.random.default_rng(0)
    ratios = np.array([-3, 10**12, *range(60)])
    old, sizes = (rng.uniform(-6, 9, (62, width)).astype("float32") for width in (1, 3))
    logits, log_scales = split(comm, sizes, old, ratios, min_opacity=0.02)
    pairs = zip(expit(old.ravel().astype("float64")), ratios.tolist(), strict=True)
    parts, factors = np.transpose([oracle.split(opacity, n, 0.02) for opacity, n in pairs])
    np.testing.assert_allclose(logits, logit(parts)[:, None], atol=1e-6)
    np.testing.assert_allclose(log_scales, sizes + np.log(factors)[:, None], atol=1e-6)


def test_no_rows_give_no_rows(comm):
    assert [x.shape for x in split(comm, np.zeros((0, 3)), [], [])] == [(0,), (0, 3)]


@pytest.mark.once
def test_float64_and_strided_inputs_are_read_and_left_alone():
    sizes, old = np.zeros((3, 2)).T, np.zeros(4)[::2]
    logits, log_scales = dg.gaussians.relocation(sizes, old, np.array([1, 2], "uint8"))
    np.testing.assert_allclose(expit(logits), [0.5, 0.292893219], rtol=1e-9)
    np.testing.assert_allclose(np.exp(log_scales[:, 2]), [1, 0.952151954], rtol=1e-9)
    assert not sizes.any() and not old.any()


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((np.zeros((2, 4)), np.zeros(2), [1, 1]), ValueError, r"log_scales must have shape \(N, 3\)"),
        ((np.zeros((2, 3)), np.zeros(3), [1, 1]), ValueError, "logit_opacities has shape"),
        ((np.zeros((2, 3)), np.zeros(2), [1.5, 1]), TypeError, "ratios must hold integers"),
        ((np.zeros((2, 3), int), np.zeros(2), [1, 1]), TypeError, "log_scales must be float32"),
        ((np.zeros((2, 3)), np.zeros(2), [1, 1], 1.0), ValueError, "min_opacity"),
    ],
)
def test_bad_arguments_are_named(arguments, kind, message):
    with pytest.raises(kind, match=message):
        dg.gaussians.relocation(*arguments)

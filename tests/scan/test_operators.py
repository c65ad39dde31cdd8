"""Each operator on each dtype, against an exact or double-precision oracle."""

import itertools

import numpy as np
import pytest

import distgpu as dg
from tests.scan.oracle import BFLOAT16, DTYPES, SCANS, check, sample

# Every dtype, and every branch of operators.h. A GPU compiles fast enough for all the other pairs too.
EVERYWHERE = {
    "sum": ["bool", "int64", "uint8", "bfloat16", "float32", "complex128"],
    "prod": ["int16", "float32", "complex64"],
    "max": ["bool", "int8", "float32", "complex64"],
    "min": ["uint32", "float16"],
    "logaddexp": ["uint16", "float32", "complex64"],
}
WITH_EVERY_OPERATOR = ["int32", "uint64", "float64"]
PAIRS = [
    pytest.param(
        op,
        dtype,
        id=f"{op}-{dtype}",
        marks=() if dtype.name in EVERYWHERE[op] + WITH_EVERY_OPERATOR else pytest.mark.gpu,
    )
    for op, dtype in itertools.product(SCANS, DTYPES)
]
INF, NAN = np.inf, np.nan


def scanned(comm, op, values, dtype, **flags):
    return dg.to_numpy(SCANS[op](comm.asarray(np.array(values, dtype)), **flags))


@pytest.mark.parametrize(("op", "dtype"), PAIRS)
def test_scan_agrees_with_the_oracle(comm, op, dtype):
    for shape, flags in [((20011,), {}), ((1500, 21), {"reverse": True, "inclusive": False})]:
        x = sample(op, dtype, shape)
        check(op, dg.to_numpy(SCANS[op](comm.asarray(x), 0, **flags)), x, 0, **flags)


@pytest.mark.parametrize(
    ("op", "source", "dtype"), [("sum", "f8", "f2"), ("sum", "f4", "u1"), ("sum", "i4", "?")]
)
def test_input_is_converted_to_dtype_first(comm, op, source, dtype):
    x = np.concatenate([[0, 0], np.random.default_rng(1).uniform(0, 9, 500)]).astype(source)
    check(op, dg.to_numpy(SCANS[op](comm.asarray(x), dtype=dtype)), x, dtype=dtype)


@pytest.mark.parametrize(
    ("op", "dtype", "first"),
    [
        ("sum", "f4", 0.0),
        ("prod", "f4", 1.0),
        ("max", "f4", -INF),
        ("max", "i1", -128),
        ("max", "?", False),
        ("min", "u4", 2**32 - 1),
        ("logaddexp", "f4", -INF),
    ],
)
def test_exclusive_scan_starts_with_the_identity(comm, op, dtype, first):
    got = scanned(comm, op, [1, 1], dtype, inclusive=False)
    assert got.tobytes() == np.array([first, 1], dtype).tobytes()


def test_sum_keeps_minus_zero_and_gives_one_nan(comm):
    got = scanned(comm, "sum", [-0.0, -0.0, INF, -INF], "f4")
    assert got.tobytes() == np.array([-0.0, -0.0, INF, NAN], "f4").tobytes()


def test_bfloat16_prefixes_are_rounded_once(comm):
    got = scanned(comm, "sum", np.ones(10000), BFLOAT16)
    assert got.tobytes() == np.arange(1, 10001, dtype="f4").astype(BFLOAT16).tobytes()


def test_any_nonzero_byte_is_one_truth(comm):
    x = np.array([2, 0, 255], "u1").view(bool)
    assert dg.to_numpy(dg.cumsum(comm.asarray(x))).tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1e30, 1e30, 0], [1e30, INF, 0]),
        ([2.0**100, 2.0**100, -(2.0**-120)], [2.0**100, INF, -(2.0**80)]),
        ([2.0**-149, 2.0**-100, 2.0**127], [2.0**-149, 0, 2.0**-122]),
        ([2.0**-100, 1.5 * 2.0**-49, -1], [2.0**-100, 2.0**-148, -(2.0**-148)]),
        ([3, -INF, 2, 0, 1], [3, -INF, -INF, NAN, NAN]),
    ],
)
def test_product_overflows_only_in_its_results(comm, values, expected):
    np.testing.assert_array_equal(scanned(comm, "prod", values, "f4"), np.array(expected, "f4"))


def test_product_comes_back_from_beyond_a_32_bit_exponent(comm):
    x = np.repeat([2.0**1000, 2.0**-1000], 2_200_000)
    assert scanned(comm, "prod", x, "f8")[-3:].tolist() == [INF, 2.0**1000, 1.0]


def test_complex_product_has_a_wide_exponent(comm):
    got = scanned(comm, "prod", [2.0**100 * 1j, 2.0**100 * 1j, 2.0**-140], "c8")
    assert got.tolist() == [2.0**100 * 1j, -INF, -(2.0**60)]


@pytest.mark.parametrize(("op", "dtype"), [("max", "f4"), ("min", "f2")])
def test_nan_stays_in_an_extremum(comm, op, dtype):
    got = scanned(comm, op, [1, 1, -NAN, INF, -INF], dtype)
    assert got.tobytes() == np.array([1, 1, NAN, NAN, NAN], dtype).tobytes()


def test_complex_maximum_is_ordered_as_in_numpy(comm):
    x = np.array([1 + 5j, 1 + 7j, 9j, 2 - 3j, 2 - 4j, complex(0, NAN), 8, complex(NAN, 1)], "c8")
    got = scanned(comm, "max", x, "c8")
    np.testing.assert_array_equal(got.view("f4"), np.maximum.accumulate(x).view("f4"))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1e-20, -INF], [1e-20, 1e-20]),
        ([0, -30], [0, np.exp(-30)]),
        ([-3e38, 3e38, 3e38], [-3e38, 3e38, 3e38]),
        ([1, NAN, INF, 2], [1, NAN, NAN, NAN]),
        ([-INF, INF, -INF, NAN], [-INF, INF, INF, NAN]),
    ],
)
def test_logcumsumexp_of_extremes(comm, values, expected):
    np.testing.assert_allclose(scanned(comm, "logaddexp", values, "f4"), expected, rtol=3e-7)


def test_complex_logcumsumexp_of_huge_infinite_and_nan_parts(comm):
    angle = float(np.float32(1e30))
    x = [complex(-INF, INF), complex(1, angle), 1e30 + 2j, 1e30 + 1j, complex(INF, 3), 5, complex(0, NAN), 1]
    got = scanned(comm, "logaddexp", x, "c8")
    np.testing.assert_allclose(got.real, [-INF, 1, 1e30, 1e30, INF, INF, NAN, NAN], rtol=1e-6)
    turned = np.angle(np.exp(1j * angle))
    np.testing.assert_allclose(got.imag, [0, turned, 2, 1.5, 3, 3, NAN, NAN], rtol=1e-6)


def test_float32_errors_over_2_to_the_24_elements(comm):
    x = np.random.default_rng(2).random(1 << 24, "f4")
    exact = np.cumsum(x, dtype="f8")
    ours = np.abs(scanned(comm, "sum", x, "f4") - exact).max()
    assert ours <= np.abs(np.cumsum(x) - exact).max()
    assert ours < 5e-7 * exact[-1]
    # A steady rise makes every element a new peak.
    for values in (x, np.linspace(1, 9, 1 << 24, dtype="f4")):
        exact = np.log(np.cumsum(np.exp(values, dtype="f8")))
        assert np.abs(scanned(comm, "logaddexp", values, "f4") / exact - 1).max() < 1e-6


@pytest.mark.once
@pytest.mark.parametrize("op", SCANS)
def test_tensors_agree_with_torch(comm, need, op):
    torch = need("torch")
    x = (
        torch.from_numpy(sample(op, "f4", (40, 300)))
        .to("cuda" if comm.backend in ("cuda", "hip") else "cpu")
        .T
    )
    theirs = getattr(torch, SCANS[op].__name__)(x, 0)
    torch.testing.assert_close(
        SCANS[op](x, 0),
        getattr(theirs, "values", None) if op in ("max", "min") else theirs,
        rtol=1e-5,
        atol=1e-4,
    )
    with pytest.raises(ValueError, match="requires gradients"):
        SCANS[op](x.clone().requires_grad_())


def tree_products(x):
    """The float32 prefix products in the documented order, with an unbounded exponent."""
    fractions, exponents = np.frexp(x)

    def times(a, b):
        fraction, carry = np.frexp(a[0] * b[0])
        return fraction, a[1] + b[1] + carry

    prefixes, pending = [(np.float32(1), 0)], []
    for count, node in enumerate(zip(fractions, exponents, strict=True), 1):
        for _ in range((count & -count).bit_length() - 1):
            node = times(pending.pop(), node)
        pending.append(node)
        prefixes.append(times(prefixes[count & (count - 1)], node))
    with np.errstate(over="ignore"):
        return np.array([np.ldexp(*prefix) for prefix in prefixes[1:]], "f4")


@pytest.mark.parametrize("octaves", [3, 13.9, 15, 140])
def test_product_has_the_bits_of_the_tree_with_an_unbounded_exponent(comm, octaves):
    """Mild factors take a short cut, whose limit is 14 octaves. The products leave the range and return."""
    random = np.random.default_rng(0)
    powers = np.repeat(random.choice([-1, 1], 375), 8) * random.uniform(0.9, 1, 3000) * octaves
    x = (random.choice([-1, 1], 3000) * 2 ** powers.clip(max=127)).astype("f4")
    assert dg.to_numpy(dg.cumprod(comm.asarray(x))).tobytes() == tree_products(x).tobytes()


@pytest.mark.parametrize("octave", [-127.5, -126.5, -125.5, 126.5, 127.5, 128.5])
def test_product_that_hovers_at_an_end_of_the_normal_range(comm, octave):
    """Every second prefix is near 2 ** octave, and those between lie on both sides of the limit."""
    swings = np.random.default_rng(0).uniform(-13, 13, 511)
    x = (2 ** np.r_[octave / 2, octave / 2, np.c_[swings, -swings].ravel()]).astype("f4")
    assert dg.to_numpy(dg.cumprod(comm.asarray(x))).tobytes() == tree_products(x).tobytes()

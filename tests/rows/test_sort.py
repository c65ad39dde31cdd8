import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distgpu as dg

pytestmark = pytest.mark.mpi

DTYPES = [*"?bBhHiIqQefd", "bfloat16"]


def drawn(rng, dtype, count, kind):
    """Any bits, a few awkward values, one value, two tight clusters, or already in either order."""
    dtype = np.dtype(dtype)
    keys = np.frombuffer(rng.bytes(count * dtype.itemsize), f"u{dtype.itemsize}")
    keys = keys % 2 == 1 if dtype.kind == "b" else keys.view(dtype)
    if kind == "few" and dtype.kind in "iu":
        return rng.choice(np.array([np.iinfo(dtype).min, 0, 1, np.iinfo(dtype).max], dtype), count)
    if kind == "few" and dtype.kind != "b":
        tiny = ml_dtypes.finfo(dtype).smallest_subnormal
        return rng.choice(np.array([-np.inf, -tiny, -0.0, 0.0, tiny, np.inf, np.nan, -np.nan], dtype), count)
    if kind == "close":
        words = keys.view(f"u{dtype.itemsize}")
        return (rng.choice(words, min(count, 2)).repeat(count)[count // 2 :][:count] ^ words % 99).view(dtype)
    if kind in ("rising", "falling"):
        return keys[stable_order(keys)][:: 1 if kind == "rising" else -1]
    return keys[:1].repeat(count) if kind == "equal" else keys


def stable_order(keys):
    with np.errstate(invalid="ignore"):
        return np.argsort(keys.astype("f4") if keys.dtype.name == "bfloat16" else keys, kind="stable")


def uneven(rng, count, ranks):
    """Often with empty blocks."""
    return np.diff([0, *np.sort(rng.integers(-count // 3, count + 1, ranks - 1).clip(0)), count]).tolist()


def assert_holds(result, like, expected):
    assert (result.cuts, result.halo, result.dtype) == (like.cuts, like.halo, expected.dtype)
    assert dg.to_numpy(result.local).tobytes() == expected[result.slices].tobytes()


def check(comm, whole, rng):
    cuts, order = uneven(rng, len(whole), comm.size), stable_order(whole)
    keys = dg.distribute(comm, whole, cuts=cuts)
    assert_holds(dg.sort(keys), keys, whole[order])
    assert_holds(dg.argsort(keys), keys, order)
    assert_holds(keys, keys, whole)


@pytest.mark.parametrize("dtype", ["uint64", "float64", "int32"])
@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**32),
    count=st.sampled_from([0, 1, 2, 7, 300, 1792, 3585, 20_000]),
    kind=st.sampled_from(["any", "few", "equal", "close", "rising", "falling"]),
)
def test_keys_come_out_as_numpys_stable_sort_in_the_same_cuts(comm, dtype, seed, count, kind):
    rng = np.random.default_rng(seed)
    check(comm, drawn(rng, dtype, count, kind), rng)


@pytest.mark.once
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_real_dtype_keeps_its_bits(comm, dtype):
    if comm.backend == "sycl":
        pytest.skip("dpnp compiles its sort anew for each dtype, in each process")
    rng = np.random.default_rng(1)
    check(comm, drawn(rng, dtype, 5000, "any"), rng)
    check(comm, drawn(rng, dtype, 500, "few"), rng)
    check(comm, rng.integers(-9, 9, 500).astype(dtype), rng)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("names", ["", "x", "a", "xnabe"])
@pytest.mark.parametrize("count", [0, 9000])
def test_rows_follow_their_keys(comm, count, names, index):
    rng = np.random.default_rng(2)
    fields = {
        "x": rng.random((count, 2), "float32"),
        "n": np.arange(count),
        "a": rng.integers(0, 99, (count, 1, 3), "int8"),
        "b": rng.random((count, 3)) + 1j,
        "e": np.zeros((count, 0)),
    }
    wholes = [rng.integers(-50, 50, count, "int32"), *(fields[name] for name in names)]
    cuts, order = uneven(rng, count, comm.size), stable_order(wholes[0])
    arrays = [dg.distribute(comm, x, cuts=[cuts, *[None] * (x.ndim - 1)]) for x in wholes]
    results = dg.sort(*arrays, return_index=index)
    expected = [x[order] for x in wholes] + [order] * index
    likes = arrays + arrays[:1] * index
    for three in zip(results if names or index else [results], likes, expected, strict=True):
        assert_holds(*three)


def test_views_ghost_cells_and_other_cuts_stay_as_they_are(comm):
    rng = np.random.default_rng(3)
    whole, rows = rng.integers(0, 9, 120, "int32"), rng.random((60, 7))
    keys = dg.distribute(comm, whole, cuts=uneven(rng, 120, comm.size))[::2]
    columns = dg.distribute(comm, rows, grid=(1, comm.size))
    padded = dg.distribute(comm, rows, halo=1, cuts=[keys.cuts[0], None])
    padded.padded[:, :1] = comm.ones((len(padded.padded), 1))
    results, order = dg.sort(keys, columns, padded), stable_order(whole[::2])
    for three in zip(
        results, (keys, columns, padded), (whole[::2][order], rows[order], rows[order]), strict=True
    ):
        assert_holds(*three)
    assert not dg.to_numpy(results[2].padded)[:, 0].any()


def test_numpys_functions_are_ours(comm):
    whole = np.array([3, 1, 2, 1, 0], "int32")
    keys = dg.distribute(comm, whole)
    assert_holds(np.sort(keys, axis=None), keys, np.sort(whole))
    assert_holds(np.argsort(keys, kind="stable"), keys, stable_order(whole))
    with pytest.raises(np.exceptions.AxisError):
        np.sort(keys, axis=1)


def test_plain_arrays_are_sorted_where_they_lie(comm):
    keys, rows = comm.asarray([2.0, 9, np.nan, 9, -1, 9, 2])[::2], comm.asarray(np.arange(8).reshape(2, 4)).T
    results = dg.sort(keys, rows, return_index=True)
    expected = [-1, 2, 2, np.nan], [[2, 6], [0, 4], [3, 7], [1, 5]], [2, 0, 3, 1]
    for result, values in zip(results, expected, strict=True):
        assert type(result) is type(keys)
        np.testing.assert_array_equal(dg.to_numpy(result), values)
    np.testing.assert_array_equal(dg.sort(np.array([256.0, -1, 2], ">f8")), [-1, 2, 256])


@pytest.mark.once
def test_tensors_give_tensors(comm, need):
    torch = need("torch")
    place = "cuda" if comm.backend in ("cuda", "hip") else "cpu"
    whole = np.random.default_rng(4).normal(size=(comm.size, 50)).round(1)
    keys = dg.from_local(comm, torch.tensor(whole[comm.rank], device=place))
    results, order = dg.sort(keys, keys, return_index=True), stable_order(whole.ravel())
    for result, expected in zip(results, [whole.ravel()[order]] * 2 + [order], strict=True):
        assert isinstance(result.local, torch.Tensor)
        assert_holds(result, keys, expected)


@pytest.mark.once
def test_morton_keys_on_the_host_need_no_compiler(comm, monkeypatch):
    words = np.arange(9, dtype="uint64")[::-1] + 9 * comm.rank
    keys, rows = dg.from_local(comm, words), dg.from_local(comm, words.astype("float32"))
    dg.sort(keys)  # The communicator compiles what it can use.
    monkeypatch.setattr("distgpu.kernel.Program.entry", None)
    assert_holds(dg.sort(keys, rows)[1], rows, np.arange(9 * comm.size, dtype="float32"))


@pytest.mark.once
def test_equal_keys_take_memory_in_proportion_to_a_share(comm):
    share = 1 << 17
    keys = dg.from_local(comm, np.zeros(share, "int32"))
    dg.argsort(keys)
    tracemalloc.start()
    dg.argsort(keys)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * share


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda comm, keys: [dg.zeros(comm, (4, 2))], "one axis"),
        (lambda comm, keys: [dg.zeros(comm, 4, "complex64")], "real numbers"),
        (lambda comm, keys: [keys, dg.zeros(comm, 5)], "needs 4 rows"),
        (lambda comm, keys: [keys, comm.zeros(4)], "from_local"),
    ],
)
def test_a_mistake_on_one_rank_raises_on_all(comm, make, message):
    keys = dg.zeros(comm, 4, "int32")
    wrong = make(comm, keys)
    with pytest.raises(dg.Error, match=message):
        dg.sort(*([keys] if comm.rank else wrong))
    assert_holds(dg.argsort(keys), keys, np.arange(4))

import functools
import math

import numpy as np
import pytest
from mpi4py import MPI

import distgpu as dg
from distgpu.comm.collectives import _reduce
from distgpu.comm.transports import _mpi
from tests.comm.oracle import REDUCING, UFUNCS, everyones, expected, reduced, same

pytestmark = pytest.mark.mpi

INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]


def test_every_operator_on_every_dtype_is_numpys(routed):
    cases = [(dtype, op) for dtype in INTEGERS for op in UFUNCS]
    cases += [(dtype, op) for dtype in FLOATS for op in ("sum", "prod", "min", "max")]
    for dtype, op in cases:
        arrays = everyones(routed, (67,), dtype)
        x = routed.asarray(arrays[routed.rank])
        for name in ("allreduce", "exscan"):
            same(getattr(routed, name)(x, op=op), expected(name, routed, arrays, op), (name, dtype, op))


@pytest.mark.parametrize("name", REDUCING)
def test_small_sliced_and_pieced_arrays_in_and_out_of_place(routed, name, monkeypatch):
    monkeypatch.setattr(_reduce, "SCRATCH_BYTES", 40_000)
    monkeypatch.setattr(_mpi, "_REDUCED_BYTES", 50_000)
    root = routed.size - 1
    options = {"root": root} if name == "reduce" else {}
    for shape in [(0,), (1,), (2, 0), (7, 3), (2_501,), (10_001, 3)]:
        for op in ("sum", "max"):
            arrays = everyones(routed, shape)
            wanted, x = expected(name, routed, arrays, op, root), routed.asarray(arrays[routed.rank].copy())
            call = functools.partial(getattr(routed, name), op=op, **options)
            same(call(x), wanted, shape)
            same(getattr(routed, f"i{name}")(x, op=op, **options).wait(), wanted, shape)
            same(x, arrays[routed.rank])
            for _ in range(2 if name != "reduce_scatter" else 0):
                x = routed.asarray(arrays[routed.rank].copy())
                assert call(x, out=x) is (None if wanted is None else x)
                same(x, arrays[routed.rank] if wanted is None else wanted, shape)


def test_reduce_scatter_takes_uneven_and_empty_counts(routed):
    for scale in (1, 1500):
        counts = [rank % 3 * scale for rank in range(routed.size)]
        arrays = everyones(routed, (sum(counts), 2), "int32")
        wanted = np.split(reduced("sum", arrays), np.cumsum(counts))[routed.rank]
        same(routed.reduce_scatter(routed.asarray(arrays[routed.rank]), counts=counts), wanted)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_reproducible_results_are_the_fold_in_rank_order_bit_for_bit(routed, dtype):
    def draw(rank, length):
        rng = np.random.default_rng(rank)
        parts = rng.normal(size=2 * length) * 10.0 ** rng.integers(-3, 4, 2 * length)
        return parts.astype("float32").view(dtype) if dtype == "complex64" else parts[:length].astype(dtype)

    def multiply(a, b):
        if dtype != "complex64":
            return a * b
        return np.stack([a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real], 1).view(
            dtype
        )[:, 0]

    for length in (9, 9_000):
        arrays = [draw(rank, length) for rank in range(routed.size)]
        wide = [array.astype(np.float32 if dtype == "bfloat16" else dtype) for array in arrays]
        x = routed.asarray(arrays[routed.rank])
        for op, combine in (("sum", np.add), ("prod", multiply)):
            for call, upto in ((routed.allreduce, routed.size), (routed.scan, routed.rank + 1)):
                wanted = functools.reduce(combine, wide[:upto]).astype(dtype)
                assert dg.to_numpy(call(x, op=op, reproducible=True)).tobytes() == wanted.tobytes()


def test_reproducible_results_have_one_nan_and_the_first_zero(routed):
    x = np.array([-np.nan, np.inf * (-1) ** routed.rank, -0.0 if routed.rank else 0.0], np.float32)
    sums, maxima = (routed.allreduce(routed.asarray(x), op=op, reproducible=True) for op in ("sum", "max"))
    assert dg.to_numpy(sums).view("u4").tolist() == [
        0x7FC00000,
        0x7FC00000 if routed.size > 1 else 0x7F800000,
        0,
    ]
    assert dg.to_numpy(maxima).view("u4").tolist() == [0x7FC00000, 0x7F800000, 0]


@pytest.mark.parametrize("op", ["min", "max"])
def test_a_nan_on_any_rank_wins(routed, op):
    x = np.where(np.arange(routed.size) == routed.rank, np.nan, 1.0)
    assert np.isnan(dg.to_numpy(routed.allreduce(routed.asarray(x), op=op))).all()


def test_half_precision_is_summed_in_float32(comm):
    x = comm.asarray(np.array([256 if comm.rank == 0 else 1], "bfloat16"))
    same(comm.allreduce(x), np.array([255 + comm.size], np.float32).astype("bfloat16"))


def test_mpi_operators_stand_for_their_names(comm):
    arrays = everyones(comm, (5,), "int32")
    for op, name in [(MPI.SUM, "sum"), (MPI.MAX, "max"), (MPI.BXOR, "xor"), (MPI.LAND, "land")]:
        same(comm.allreduce(comm.asarray(arrays[comm.rank]), op=op), reduced(name, arrays))


def test_long_doubles_are_reduced_on_the_host(comm):
    x = np.full(3, 1 + np.finfo(np.longdouble).eps * 4)
    np.testing.assert_array_equal(comm.allreduce(x), functools.reduce(np.add, [x] * comm.size))


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("op", "number"),
    [("sum", 2**62), ("sum", -(2**63)), ("sum", 2**64 - 1), ("sum", True), ("prod", -(2**40))],
)
def test_pythons_integers_and_bools_add_up_as_in_python(comm, op, number):
    def total(count):
        return (sum if op == "sum" else math.prod)([number] * count)

    results = [getattr(comm, name)(number, op=op) for name in ("allreduce", "scan", "exscan")]
    results.append(comm.iallreduce(number, op=op).wait())
    assert results == [total(comm.size), total(comm.rank + 1), total(comm.rank), total(comm.size)]
    assert {type(result) for result in results} == {int}
    assert comm.reduce(number, op=op) == (None if comm.rank else total(comm.size))


@pytest.mark.mpi
def test_numpys_scalars_keep_their_dtype_also_beside_pythons(comm):
    assert comm.allreduce(np.True_) is np.True_ and comm.allreduce(True, op="prod") is True
    total = comm.allreduce(np.int64(3) if comm.rank else 3)
    assert total == 3 * comm.size and type(total) is (np.int64 if comm.rank else int)
    assert comm.allreduce(True, out=np.zeros((), bool)).item() is True

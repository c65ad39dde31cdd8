import math

import numpy as np
import pytest

from distgpu.comm.collectives import _groups, _reduce
from distgpu.comm.collectives._rounds import Rounds
from tests.comm.oracle import REDUCING, everyones, expected, same


@pytest.mark.once
def test_groups_are_small_and_leave_few_ranks_over():
    for ranks in [*range(2, 300), 4095, 4096, 4097]:
        sizes = _groups.group_sizes(ranks)
        assert max(sizes) <= 8 and 0.85 * ranks <= math.prod(sizes) <= ranks
    assert _groups.group_sizes(4096) == [8] * 4


@pytest.mark.mpi
def test_an_allreduce_in_pairs_is_numpys(routed, monkeypatch):
    """Groups of two give a few ranks the rounds, and the ranks left over, that many have."""
    monkeypatch.setattr(_groups, "GROUP", 2)
    monkeypatch.setattr(_reduce, "SMALL_BYTES", 0)
    monkeypatch.setattr(_reduce, "SCRATCH_BYTES", 4000)
    for length in (1, 3, 2501):
        arrays = everyones(routed, (length,))
        wanted, x = expected("allreduce", routed, arrays, "sum"), routed.asarray(arrays[routed.rank].copy())
        same(routed.allreduce(x), wanted)
        same(routed.iallreduce(x).wait(), wanted)
        same(routed.allreduce(x, out=x), wanted)


@pytest.mark.mpi
@pytest.mark.parametrize("group", [2, 3])
def test_forwarded_slices_keep_the_order_of_the_ranks(routed, monkeypatch, group):
    if routed.size <= group:
        pytest.skip("needs more ranks than a group has")
    monkeypatch.setattr(_groups, "GROUP", group)
    monkeypatch.setattr(_reduce, "SMALL_BYTES", 0)
    monkeypatch.setattr(_reduce, "SCRATCH_BYTES", 28_000)
    rounds, transpose = [], Rounds.transpose
    monkeypatch.setattr(Rounds, "transpose", lambda *given: rounds.append(1) or transpose(*given))
    for length in (1, 7, 2501):
        rng = np.random.default_rng(length)
        arrays = list(
            (rng.normal(size=(routed.size, length)) * 10.0 ** rng.integers(-4, 5, length)).astype("f4")
        )
        for name in REDUCING:
            wanted, x = expected(name, routed, arrays), routed.asarray(arrays[routed.rank].copy())
            rounds.clear()
            same(getattr(routed, name)(x, reproducible=True), wanted, name)
            assert rounds or (name, routed.route(name, x)) == ("allreduce", "shared")
            same(getattr(routed, f"i{name}")(x, reproducible=True).wait(), wanted, name)
            if name != "reduce_scatter":
                same(getattr(routed, name)(x, reproducible=True, out=x), wanted, name)

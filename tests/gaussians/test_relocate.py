import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import chisquare

import distgpu as dg
from tests.gaussians import oracle
from tests.gaussians.scenes import assert_as_oracle, assert_same_bits, share, spread

pytestmark = pytest.mark.mpi


def check(comm, fields, cut="uneven", **options):
    """Relocate beside the oracle, and return its dead rows and donors."""
    g = spread(comm, fields, cut)
    arrays = [g[name] for name in g]
    expected, dead, donors = oracle.relocate(fields, **options)
    assert g.relocate(**options) == len(dead)
    assert all(g[name] is array for name, array in zip(g, arrays, strict=True))
    got = g.gather(None)
    assert_as_oracle(got, expected)
    idle = np.setdiff1d(np.arange(g.count), [*dead, *donors])
    assert_same_bits(*({name: values[idle] for name, values in side.items()} for side in (got, fields)))
    return dead, donors


@pytest.mark.parametrize(("count", "cut"), [(15, "uneven"), (320, "even"), (333, "uneven"), (100, "last")])
def test_dead_rows_become_parts_of_their_donors(comm, count, cut):
    dead, _ = check(comm, oracle.scene(count, dead=0.3), cut, step=3, seed=2**63 + 5, reset=["moment"])
    assert len(dead)


def test_opacities_may_be_a_column_and_the_threshold_any(comm):
    fields = oracle.scene(90)
    fields["logit_opacities"] = fields["logit_opacities"][:, None]
    check(comm, fields, step=2**32 - 1, min_opacity=0.3, reset=("moment", "tag", "none"))


def test_more_fields_than_one_launch_takes_all_travel(comm):
    fields = oracle.scene(60)
    fields |= {f"f{n}": np.arange(60 * n, dtype="int16").reshape(60, n) for n in range(20)}
    check(comm, fields, step=0, reset=[f"f{n}" for n in range(10)])


def test_a_rank_whose_rows_are_all_dead_takes_donors_from_the_others(comm):
    fields = oracle.scene(300, dead=0)
    fields["logit_opacities"][:150] = -np.inf
    _, donors = check(comm, fields, "even", step=1)
    assert donors.min() >= 150


def test_one_live_row_serves_all_the_dead(comm):
    fields = oracle.scene(200, dead=1)
    fields["logit_opacities"][77] = np.inf
    assert set(check(comm, fields, step=0, reset=["moment"])[1]) == {77}


def test_broken_rows_are_dead_and_lose_their_moments(comm):
    fields = oracle.scene(64, dead=0.1)
    faults = [("logit_opacities", np.nan), ("means", np.inf), ("means", np.nan), ("quats", -np.inf)]
    faults += [("quats", np.nan), ("log_scales", np.nan), ("log_scales", np.inf)]
    rows = range(0, 63, 9)
    for row, (name, value) in zip(rows, faults, strict=True):
        fields["logit_opacities"][row] = 9
        fields[name].reshape(64, -1)[row, -1] = value
        fields["moment"][row] = np.nan
    fields["logit_opacities"][1], fields["log_scales"][1, 0] = 9, -np.inf  # Flat, which is no fault.
    dead, donors = check(comm, fields, step=0, reset=["moment"])
    assert set(rows) <= set(dead) - set(donors)
    assert 1 not in dead


def test_rows_without_weight_are_never_drawn(comm):
    """A weight of 1 sits between weights of 0, so every point lies on a boundary between rows."""
    fields = oracle.scene(480, dead=0)
    live = [15, 16, 159, 161, 239, 241, 478]
    fields["logit_opacities"][:] = -np.inf
    fields["logit_opacities"][::5] = -30
    fields["logit_opacities"][live] = logit(1.5 * 2.0**-24)
    assert set(check(comm, fields, "even", step=0, min_opacity=0)[1]) == set(live)


@pytest.mark.parametrize("count", [0, 40])
def test_without_dead_rows_nothing_changes(comm, count):
    fields = oracle.scene(count, dead=0)
    g = spread(comm, fields)
    assert g.relocate(step=0, reset=["moment"]) == 0
    assert_same_bits(g.gather(None), fields)


def test_without_live_rows_every_rank_raises_and_nothing_changes(comm):
    fields = oracle.scene(40, dead=1)
    g = spread(comm, fields)
    with pytest.raises(dg.Error, match="no Gaussian is alive"):
        g.relocate(step=0, reset=["moment"])
    assert_same_bits(g.gather(None), fields)


def test_donors_are_drawn_in_proportion_to_global_opacity(comm):
    """Opacity rises fifty-fold from the first rank to the last, and the dead rows lie everywhere."""
    fields = {name: values for name, values in oracle.scene(60_000).items() if name in (*oracle.MAIN, "id")}
    live, opacities = np.arange(0, 60_000, 300), np.geomspace(0.02, 0.99, 200)
    fields["logit_opacities"][:] = -9
    fields["logit_opacities"][live] = logit(opacities)
    g = spread(comm, fields, "even")
    moved = g.relocate(step=0, seed=1)
    draws = np.bincount(g.gather(None)["id"], minlength=60_000)[live] - 1
    assert draws.sum() == moved == 60_000 - 200
    assert chisquare(draws, moved * opacities / opacities.sum()).pvalue > 0.01


def test_the_moves_tell_which_rows_came_from_which_ranks(comm):
    fields = oracle.scene(200)
    _, dead, donors = oracle.relocate(fields, step=0)
    rows = share(comm, 200)
    moves = spread(comm, fields)._relocate(step=0, seed=0, min_opacity=0.005, reset=())
    mine = (dead >= rows.start) & (dead < rows.stop)
    owners = np.searchsorted(comm.allgather(np.array([rows.stop])), donors[mine], side="right")
    np.testing.assert_array_equal(np.sort(dg.to_numpy(moves.rows)), dead[mine] - rows.start)
    np.testing.assert_array_equal(moves.received, np.bincount(owners, minlength=comm.size))


def test_a_real_scene_loses_its_dead_rows(comm, data):
    g = dg.Gaussians.load(comm, data / "splats/biker.compressed.ply")
    assert (g.count, g.relocate(step=0, seed=1)) == (152_746, 141)
    assert expit(g.gather(None)["logit_opacities"]).min() > 0.00499


@pytest.mark.large
def test_more_than_2_to_the_24_rows_are_drawn_in_proportion(comm):
    count = 2**24 + 2**22
    rows = np.arange(count)[share(comm, count, "even")]
    logits = np.where(rows % 20 == 0, -9, np.where(rows < 2**24, logit(0.1), logit(0.8))).astype("float32")
    fields = [comm.ones((len(rows), width), "float32") for width in (3, 3, 4)]
    g = dg.Gaussians(comm, *fields, comm.asarray(logits), id=comm.asarray(rows))
    assert g.relocate(step=0) == count // 20
    draws = comm.allreduce(np.bincount(dg.to_numpy(g["id"])[rows % 20 == 0] >> 20, minlength=20))
    weights = np.array([0.1] * 16 + [0.8] * 4)
    assert chisquare(draws, draws.sum() * weights / weights.sum()).pvalue > 0.001

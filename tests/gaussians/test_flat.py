import numpy as np
import pytest

import distgpu as dg
from tests.gaussians import oracle
from tests.gaussians.ply_samples import ply_columns
from tests.gaussians.scenes import assert_same_bits, spread


def thin_scene():
    """3-D, with a third scale of zero."""
    fields = {name: x for name, x in oracle.scene(120).items() if name in oracle.MAIN}
    fields["log_scales"][:, 2] = -np.inf
    return fields


def flat(fields):
    return fields | {"log_scales": fields["log_scales"][:, :2]}


def test_flat_gaussians_behave_as_those_with_a_third_scale_of_zero(comm):
    fields = thin_scene()
    fields["log_scales"][5, 1], fields["logit_opacities"][4:7] = np.nan, 3
    g = spread(comm, flat(fields))
    g.relocate(step=1)
    g.grow(30, step=1)
    expected, _ = oracle.grow(oracle.relocate(fields, step=1)[0], 30, step=1)
    np.testing.assert_allclose(g.gather(None)["log_scales"], expected["log_scales"][:, :2], rtol=1e-6)
    g.add_noise(20, step=1, opacity_k=0)
    moved = expected["means"] + oracle.noise(expected, 20, step=1, steepness=0)
    np.testing.assert_allclose(g.gather(None)["means"], moved, atol=1e-5)


def test_the_split_formula_takes_two_scales(comm):
    given = np.zeros((3, 2), "float32"), np.zeros(3, "float32"), np.array([1, 2, 2])
    _, log_scales = dg.gaussians.relocation(*map(comm.asarray, given))
    factors = [1, 0.952151954, 0.952151954]
    np.testing.assert_allclose(np.exp(dg.to_numpy(log_scales)), np.outer(factors, [1, 1]), rtol=1e-6)


@pytest.mark.once
def test_ply_and_checkpoints_keep_two_scales_and_other_formats_get_a_third(comm, shared_path):
    g = spread(comm, fields := flat(thin_scene()))
    g.save(shared_path / "flat.ply")
    assert "scale_2" not in ply_columns(shared_path / "flat.ply")
    assert_same_bits(dg.Gaussians.load(comm, shared_path / "flat.ply").gather(None), fields)
    g.save_checkpoint(shared_path / "flat.ckpt")
    assert_same_bits(dg.Gaussians.load_checkpoint(comm, shared_path / "flat.ckpt")[0].gather(None), fields)
    g.save(shared_path / "flat.compressed.ply")
    got = dg.Gaussians.load(comm, shared_path / "flat.compressed.ply").gather(None)["log_scales"]
    np.testing.assert_allclose(got[:, :2], fields["log_scales"], atol=2e-3)
    assert got[:, 2].max() <= -20

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

pytestmark = pytest.mark.once


def test_relocation_lowers_the_loss_of_the_fitted_picture(mpiexec, tmp_path):
    job = mpiexec(2, Path(__file__).parents[2] / "examples/fit_picture.py", "--out", tmp_path / "fit.png")
    assert job.returncode == 0, job.stderr
    with_relocation, without = map(float, re.findall(r"final loss .*: (\S+)", job.stdout))
    assert with_relocation < 0.8 * without
    assert len(Image.open(tmp_path / "fit.png").getcolors(1 << 20)) > 1000


@pytest.mark.mpi
def test_the_gated_model_learns_and_the_ranks_do_not_change_how(comm):
    train = runpy.run_path(Path(__file__).parents[2] / "examples/gated_recurrence.py")["train"]
    losses = [float(loss) for loss in train(comm, batch=4, length=201, width=8, steps=60)]
    assert max(losses[-5:]) < 0.2 * losses[0]
    with comm.split(comm.rank) as alone:
        assert losses[:5] == pytest.approx([float(loss) for loss in train(alone, 4, 201, 8, 5)], rel=1e-3)


@pytest.mark.mpi(min_size=2)
def test_a_sharded_scene_trains_as_on_one_rank(comm):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/compare_with_gsplat.py")
    args = SimpleNamespace(device="cpu", side=8, start=41, cap=45, size=0.1)
    views = example["cameras"]()
    pictures = [torch.full((8, 8, 3), 0.5)] * len(views)

    def train(ranks, steps):
        args.steps = steps
        strategy = example["make_strategy"](ranks, "distgpu", 0, args)
        return example["train"](ranks, strategy, 0, args, views, pictures, comm.size)

    with comm.split(comm.rank) as alone:
        untrained, expected = train(alone, 0), train(alone, 8)
    assert train(comm, 8) == pytest.approx(expected, abs=1e-3)
    assert expected[0] > untrained[0] + 0.1 and expected[1] == 45

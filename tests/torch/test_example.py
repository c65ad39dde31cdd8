import re
import runpy
from pathlib import Path

import pytest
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

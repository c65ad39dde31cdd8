"""The Lennard-Jones fluid conserves energy and momentum, and is the same on any number of ranks."""

import re

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import cKDTree

pytestmark = pytest.mark.once

LENGTH = 7


@pytest.fixture(scope="module")
def runs(run_examples, folder):
    """For each rank count: the first and last energy, and the last positions and velocities."""
    found = {}
    for ranks in (1, 2):
        command = (
            "lennard_jones --side 6 --dimensions 3 --density 0.63 --temperature 1.5 --steps 100 --dt 0.003"
        )
        (line,) = run_examples("fluid", ranks, [f"{command} --save fluid-{ranks}.npy --picture fluid.png"])
        energies = re.search(r"energy (\S+) -> (\S+);", line).groups()
        found[ranks] = *map(float, energies), *np.load(folder / f"fluid-{ranks}.npy")
    return found


def test_the_fluid_conserves_energy_and_momentum(runs):
    for first, last, x, v in runs.values():
        tree = cKDTree(x, boxsize=LENGTH)
        r = tree.sparse_distance_matrix(tree, 2.5, output_type="ndarray")["v"]
        r = r[r > 0]
        potential = 2 * np.sum(r**-12 - r**-6 - (2.5**-12 - 2.5**-6))
        assert potential + np.sum(v**2) / 2 == pytest.approx(last, rel=1e-10)
        assert abs(last - first) < 1e-3 * len(x)
        assert np.abs(v.sum(axis=0)).max() < 1e-10


def test_the_fluid_is_the_same_on_any_ranks(runs, folder):
    for one, other in zip(runs[1], runs[2], strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-9)
    assert np.ptp(np.array(Image.open(folder / "fluid.png"))) > 100

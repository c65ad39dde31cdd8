"""The Taylor-Green vortex: its known solutions, and the same flow on any number of ranks."""

import re

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.once

RANKS = (1, 2)
COMMANDS = {"flat": "--dims 2 --cells 15 --reynolds 10 --until 1", "early": "--cells 11 --until 0.01"}


@pytest.fixture(scope="module")
def results(run_examples, folder):
    """For each run: the energies that it printed, and the component that it saved."""
    found = {}
    for ranks in RANKS:
        words = [
            f"taylor_green {line} --save {name}-{ranks}.npy --picture {name}-{ranks}.png"
            for name, line in COMMANDS.items()
        ]
        for name, line in zip(COMMANDS, run_examples("vortex", ranks, words), strict=True):
            energies = tuple(map(float, re.search(r"energy (\S+) -> (\S+);", line).groups()))
            found[name, ranks] = energies, np.load(folder / f"{name}-{ranks}.npy")
    return found


def test_in_two_dimensions_it_only_decays(results, folder):
    energies, v = results["flat", 2]
    x, y = np.ix_(*[np.arange(15) * 2 * np.pi / 15] * 2)
    assert energies == pytest.approx((0.25, 0.25 * np.exp(-0.4)), rel=1e-7)
    np.testing.assert_allclose(v, -np.cos(x) * np.sin(y) * np.exp(-0.2), atol=1e-8)
    assert len(Image.open(folder / "flat-2.png").getcolors()) > 10


def test_in_three_the_pressure_starts_a_flow_along_z(results):
    x, y, z = np.ix_(*[np.arange(11) * 2 * np.pi / 11] * 3)
    first_order = 0.01 / 8 * (np.cos(2 * x) + np.cos(2 * y)) * np.sin(2 * z)
    np.testing.assert_allclose(results["early", 2][1], first_order, atol=3e-5)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_rank_count_changes_only_the_rounding(results, name):
    np.testing.assert_allclose(results[name, 2][1], results[name, 1][1], rtol=0, atol=1e-14)

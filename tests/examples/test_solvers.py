"""The solver examples: the right answer, and the same one on any number of ranks."""

import re

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from PIL import Image

import distgpu as dg
from tests.examples.conftest import EXAMPLES

RANKS = (1, 4, 6)


def commands(ranks):
    listed = {
        "heat": "heat --cells 15",
        "water": "shallow_water --cells 23 --steps 40",
    }
    if ranks == 1:
        listed["potential"] = "multigrid --cells 16 --series whole/run"
        listed |= {
            "half": f"heat --cells 15 --until {2**-8}",
            "fine": "heat --cells 31",
            "finer": "heat --cells 63",
        }
    if ranks == 4:
        listed["begun"] = "multigrid --cells 16 --cycles 3 --series parts/run"
    if ranks == 6:
        listed["resumed"] = "multigrid --cells 16 --series parts/run"
        listed["restarted"] = f"heat --restart half-1.npy {2**-8}"
    if ranks in (1, 4):
        listed["density"] = "particle_in_cell --cells 16 --particles 3000 --steps 12"
        listed["graph"] = f"heat --cells 15 --graph --until {15 * 2**-11}"
        listed["odd"] = f"heat --cells 15 --until {15 * 2**-11}"
        listed["plate"] = "conjugate_gradients --cells 9"
    return {f"{name}-{ranks}": command for name, command in listed.items()}


@pytest.fixture(scope="module")
def results(run_examples, folder):
    """For each run: the line that it printed, the array that it saved, and its picture."""
    found = {}
    for ranks in RANKS:
        runs = commands(ranks)
        words = [f"{command} --save {name}.npy --picture {name}.png" for name, command in runs.items()]
        for name, line in zip(runs, run_examples("solvers", ranks, words), strict=True):
            found[name] = line, np.load(folder / f"{name}.npy"), np.array(Image.open(folder / f"{name}.png"))
    return found


def masses(line):
    return map(float, re.search(r"mass (\S+) -> (\S+);", line).groups())


@pytest.mark.parametrize("name", ["heat", "water"])
def test_any_rank_count_gives_the_same_bits_and_picture(results, name):
    _, values, picture = results[f"{name}-1"]
    for ranks in RANKS[1:]:
        assert results[f"{name}-{ranks}"][1].tobytes() == values.tobytes()
        assert np.array_equal(results[f"{name}-{ranks}"][2], picture)


def test_every_picture_shows_something(results):
    for _, _, picture in results.values():
        assert len(Image.fromarray(picture).getcolors(picture.size)) > 10


def test_heat_converges_at_second_order(results):
    errors = []
    for name in ("heat-1", "fine-1", "finer-1"):
        u = results[name][1]
        x, y, z = np.ix_(*[np.pi * np.arange(1, len(u) + 1) / (len(u) + 1)] * 3)
        slow, fast = np.exp(-(np.pi**2) * 2**-7 * np.array([3, 14]))
        exact = np.sin(x) * (slow * np.sin(y) * np.sin(z) + fast * np.sin(2 * y) * np.sin(3 * z))
        errors.append(np.abs(u - exact).max())
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.1)


def test_heat_restarts_on_another_rank_count(results):
    assert results["restarted-6"][1].tobytes() == results["heat-1"][1].tobytes()


def test_heat_as_a_graph_gives_the_same_bits(results):
    assert results["odd-1"][0].startswith("15 steps")
    assert results["graph-1"][1].tobytes() == results["graph-4"][1].tobytes() == results["odd-1"][1].tobytes()


def test_shallow_water_conserves_mass_while_the_drop_spreads(results):
    line, depth, _ = results["water-6"]
    y, x = (np.indices(depth.shape) + 0.5) / len(depth)
    start = 1 + 0.2 * np.exp(-300 * ((x - 0.35) ** 2 + (y - 0.4) ** 2))
    np.testing.assert_allclose([depth.sum(), *masses(line)], start.sum(), rtol=1e-14)
    assert 1e-3 < np.ptp(depth) < np.ptp(start) / 2


def test_the_deposit_conserves_mass_and_agrees_with_numpy(results):
    n, numbers = 16, np.arange(3000)
    along, across, heavy = ((numbers * np.sqrt(prime)) % 1 for prime in (2, 3, 5))
    y, x, mass = n * (0.35 + 0.3 * across), n * along, 0.5 + heavy
    for _ in range(12):
        y = (y + n / 100 * np.sin(2 * np.pi * x / n)) % n
        x = (x - n / 100 * np.sin(2 * np.pi * y / n)) % n
    rows, columns = (np.maximum(1 - abs((p[:, None] - np.arange(n) + n / 2) % n - n / 2), 0) for p in (y, x))
    for ranks in (1, 4):
        line, density, _ = results[f"density-{ranks}"]
        np.testing.assert_allclose([density.sum(), *masses(line)], mass.sum(), rtol=1e-13)
        np.testing.assert_allclose(density, rows.T @ (mass[:, None] * columns), atol=1e-10)


def test_multigrid_agrees_with_a_fourier_solver_and_restarts_on_another_rank_count(results, folder, comm):
    charge = dg.random.normal(comm, (16, 16), seed=1).gather(None)
    one = 16**2 * (2 - 2 * np.cos(2 * np.pi * np.arange(16) / 16))
    eigenvalues = one[:, None] + one
    eigenvalues[0, 0] = np.inf
    exact = np.fft.ifft2(np.fft.fft2(charge) / eigenvalues).real
    np.testing.assert_allclose(results["potential-1"][1], exact, atol=1e-9 * abs(exact).max())
    assert results["resumed-6"][0].startswith("7 cycles after 3")
    whole, parts = ([x.read_bytes() for x in sorted(folder.glob(f"{name}/*"))] for name in ("whole", "parts"))
    assert len(whole) == 11 and whole == parts


def test_conjugate_gradients_agree_with_a_direct_solver(results, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from conjugate_gradients import plate

    matrix = scipy.sparse.csr_array(plate(np.arange(81), 9)[::-1])
    np.testing.assert_allclose(
        results["plate-4"][1], scipy.sparse.linalg.spsolve(matrix, np.ones(81)), rtol=1e-8
    )
    assert results["plate-4"][1].tobytes() == results["plate-1"][1].tobytes()

"""The scan examples: the right answer, and the same one on any number of ranks."""

import numpy as np
import pytest

RANKS = (1, 3)
COMMANDS = {
    "primes": "compaction --below 5000",
    "prime": "compaction --below 3",
    "track": "particle_filter --particles 20000 --steps 8",
}


@pytest.fixture(scope="module")
def results(run_examples, folder):
    for ranks in RANKS:
        run_examples("scans", ranks, [f"{line} --save {name}-{ranks}.npy" for name, line in COMMANDS.items()])
    return {name: [np.load(folder / f"{name}-{ranks}.npy") for ranks in RANKS] for name in COMMANDS}


@pytest.mark.parametrize(("name", "below"), [("primes", 5000), ("prime", 3)])
def test_compaction_keeps_the_primes_in_order(results, name, below):
    prime = np.arange(below) > 1
    for n in range(2, below):
        prime[2 * n :: n] = False
    for found in results[name]:
        np.testing.assert_array_equal(found, np.flatnonzero(prime))


def test_the_particle_filter_agrees_with_a_kalman_filter(results):
    alone, split = results["track"]
    np.testing.assert_array_equal(split, alone)
    mean = variance = 0.0
    for reading, estimate in alone.T:
        gain = (variance + 1) / (variance + 1.25)
        mean, variance = mean + gain * (reading - mean), (1 - gain) * (variance + 1)
        assert estimate == pytest.approx(mean, abs=0.02)

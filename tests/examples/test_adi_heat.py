"""The ADI example: the right answer, and the same one on any number of ranks."""

import numpy as np

CELLS, STEPS, UNTIL = 12, 3, 0.02


def test_each_mode_decays_as_douglas_scheme_says(run_examples, folder):
    x, y, z = (axis * np.pi / CELLS for axis in np.ogrid[:CELLS, 1:CELLS, 1:CELLS])
    discrete = exact = 0
    for waves in np.array([(0, 1, 1), (2, 1, 2)]):
        mode = np.cos(waves[0] * x) * np.sin(waves[1] * y) * np.sin(waves[2] * z)
        halves = 2 * UNTIL / STEPS * (CELLS * np.sin(waves * np.pi / CELLS / 2)) ** 2
        discrete += mode * (1 - 2 * halves.sum() / (1 + halves).prod()) ** STEPS
        exact += mode * np.exp(-(np.pi**2) * (waves**2).sum() * UNTIL)
    for ranks in (1, 4):
        command = f"adi_heat --cells {CELLS} --steps {STEPS} --until {UNTIL} --save adi-{ranks}.npy"
        (line,) = run_examples("adi", ranks, [command])
        u = np.load(folder / f"adi-{ranks}.npy")
        np.testing.assert_allclose(u, discrete, rtol=0, atol=1e-13)
        assert f"error {abs(u - exact).max():.3e}" in line and abs(u - exact).max() < 0.01

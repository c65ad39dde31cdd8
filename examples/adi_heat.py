"""Heat diffusion in a square duct with cold walls, by alternating-direction implicit (ADI) steps.

    mpiexec -n 4 python examples/adi_heat.py --cells 64 --picture adi.png

Douglas's scheme is stable for any time step. Each step solves tridiagonal systems along all three axes,
whichever of them are split over the ranks. The duct is periodic along axis 0.
"""

import argparse
import math

import numpy as np
from _picture import save_picture

import distgpu as dg

PERIODIC = (True, False, False)


def solution(t, x, y, z):
    def mode(a, b, c):
        decay = math.exp(-(math.pi**2) * (a * a + b * b + c * c) * t)
        return decay * np.cos(a * np.pi * x) * np.sin(b * np.pi * y) * np.sin(c * np.pi * z)

    return mode(0, 1, 1) + mode(2, 1, 2)


@dg.jit
def explicit_change(i, j, k, rate, u, change):
    around = (
        u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k - 1] + u[i, j, k + 1]
    )
    change[i, j, k] = rate * (around - 6 * u[i, j, k])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cells", type=int, default=64, help="along each axis")
    parser.add_argument("--until", type=float, default=0.01, help="the time at which to stop")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--save", metavar="NPY")
    parser.add_argument("--picture", metavar="PNG", default="adi.png")
    args = parser.parse_args()

    comm = dg.init()
    n, spacing = args.cells, 1 / args.cells
    u = dg.zeros(comm, (n, n - 1, n - 1), "float64", grid="auto", halo=1, periodic=PERIODIC)
    points = [dg.to_numpy(axis) for axis in u.coordinates(spacing, origin=(0, spacing, spacing))]
    u.local = comm.asarray(solution(0, *points))

    rate = args.until / args.steps / spacing**2
    change = dg.zeros(comm, u.shape, u.dtype, cuts=u.cuts)
    with dg.Halo(u, corners=False, boundary=0) as halo:
        for _ in range(args.steps):
            halo.exchange(u)
            explicit_change(u.local.shape, rate, u, change)
            for axis, periodic in enumerate(PERIODIC):
                dg.solve_tridiagonal(
                    -rate / 2, 1 + rate, -rate / 2, change, axis, periodic=periodic, out=change
                )
            u += change

    mine = np.abs(dg.to_numpy(u.local) - solution(args.until, *points)).max(initial=0)
    error = comm.allreduce(mine, op="max")
    if args.save:
        u.save(args.save)
    plane = u[0].gather()
    if comm.rank == 0:
        save_picture(args.picture, plane)
    comm.print(f"steps {6 * rate:.3g} times the explicit limit; error {error:.3e}; see {args.picture}")


if __name__ == "__main__":
    main()

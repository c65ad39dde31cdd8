"""Multigrid for the potential of random charges in a periodic square.

    mpiexec -n 4 python examples/multigrid.py --cells 256 --cycles 3
    mpiexec -n 3 python examples/multigrid.py

Each V-cycle is a step of a series, whose index ParaView opens. A run goes on from the last step that it finds
there, and ends with the same bits whatever the ranks were.
"""

import argparse

from _picture import save_picture

import distgpu as dg


def around(u, i, j):
    return u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]


@dg.jit
def smooth(i, j, colour, h2, f, u):
    if (i + u.offset[0] + j + u.offset[1]) % 2 == colour:
        u[i, j] = (around(u, i, j) + h2 * f[i, j]) / 4


@dg.jit
def residual(i, j, h2, f, u, r):
    r[i, j] = f[i, j] + (around(u, i, j) - 4 * u[i, j]) / h2


@dg.jit
def restrict(i, j, fine, coarse):
    y, x = 2 * (i + coarse.offset[0]) - fine.offset[0], 2 * (j + coarse.offset[1]) - fine.offset[1]
    coarse[i, j] = (fine[y, x] + fine[y, x + 1] + fine[y + 1, x] + fine[y + 1, x + 1]) / 4


def nearest(cell, offset):
    """The coarse cell over this fine one, and its neighbour on the same side."""
    at = cell // 2 - offset
    return at, at + 2 * (cell % 2) - 1


@dg.jit
def correct(i, j, coarse, fine):
    y, y2 = nearest(i + fine.offset[0], coarse.offset[0])
    x, x2 = nearest(j + fine.offset[1], coarse.offset[1])
    fine[i, j] += (9 * coarse[y, x] + 3 * (coarse[y2, x] + coarse[y, x2]) + coarse[y2, x2]) / 16


class Level:
    """-laplace(u) = f on one grid, with all the coarser ones."""

    def __init__(self, f):
        self.f, self.u, self.r = f, dg.zeros_like(f), dg.zeros_like(f)
        self.halo, self.h2, self.coarse = dg.Halo(f), 1 / f.size, None
        if (n := f.shape[0] // 2) > 1:
            self.coarse = Level(dg.zeros(f.comm, (n, n), like=f, coarsen=2, halo=1, periodic=True))

    def relax(self):
        for colour in (0, 1, 0, 1):
            self.halo.exchange(self.u)
            smooth(self.u.local.shape, colour, self.h2, self.f, self.u)

    def residual(self):
        self.halo.exchange(self.u)
        residual(self.u.local.shape, self.h2, self.f, self.u, self.r)
        return self.r

    def cycle(self):
        self.relax()
        if coarse := self.coarse:
            self.halo.exchange(self.residual())
            restrict(coarse.f.local.shape, self.r, coarse.f)
            coarse.u[...] = 0
            coarse.cycle()
            coarse.halo.exchange(coarse.u)
            correct(self.u.local.shape, coarse.u, self.u)
        self.relax()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cells", type=int, default=256, choices=[2**k for k in range(1, 17)], metavar="2^K")
    parser.add_argument("--cycles", type=int, default=10, help="in all, with those of earlier runs")
    parser.add_argument("--series", default="multigrid/run")
    parser.add_argument("--save", metavar="NPY", help="for the potential")
    parser.add_argument("--picture", metavar="PNG", default="multigrid.png")
    args = parser.parse_args()

    comm, n = dg.init(), args.cells
    charge = dg.random.normal(comm, (n, n), seed=1, grid="auto", halo=1, periodic=True)
    charge -= charge.mean(reproducible=True)
    top, series = Level(charge), dg.Series(comm, args.series, spacing=1 / n, origin=0.5 / n)
    if done := len(series.paths):
        dg.load(comm, series.paths[-1], name="potential", out=top.u)

    for cycle in range(done + 1, args.cycles + 1):
        top.cycle()
        top.u -= top.u.mean(reproducible=True)
        series.write(cycle, {"potential": top.u, "residual": top.residual()})

    left = float(dg.norm(top.residual())) / float(dg.norm(charge))
    if args.save:
        top.u.save(args.save)
    picture = top.u.gather(step=max(n // 512, 1))
    if comm.rank == 0:
        save_picture(args.picture, picture)
        print(f"{len(series.paths) - done} cycles after {done}; residual {left:.1e}; see {series.index}")


if __name__ == "__main__":
    main()

"""A Lennard-Jones fluid in a periodic box, at constant energy. The default one gathers into clusters.

    mpiexec -n 4 python examples/lennard_jones.py --side 40 --dimensions 3 --picture fluid.png

Lengths are in particle diameters, and so are the cells that divide the box among the ranks. The neighbour
lists reach a skin beyond the forces. They last until a particle has moved half of that, and until then a
step only refreshes the ghosts' positions.
"""

import argparse
import math

import numpy as np
from _picture import save_picture

import distgpu as dg

CUTOFF, SKIN = 2.5, 0.5
OFFSET = 4 * (CUTOFF**-12 - CUTOFF**-6)


@dg.jit
def wrap(i, j, length, x, cell):
    inside = x[i, j] % length
    x[i, j] = inside if inside < length else 0.0  # The remainder of -1e-20 rounds to the length.
    cell[i, j] = int(x[i, j])


@dg.jit
def drift(i, dt, x, v, force, moved):
    """Returns the square of the distance that the particle has moved since the lists were made."""
    square = 0.0
    for axis in range(x.shape[1]):
        v[i, axis] += dt / 2 * force[i, axis]
        x[i, axis] += dt * v[i, axis]
        moved[i, axis] += dt * v[i, axis]
        square += moved[i, axis] ** 2
    return square


def gap(x, ghosts, row, other, axis):
    return x[row, axis] - (x[other, axis] if other < x.shape[0] else ghosts[other - x.shape[0], axis])


@dg.jit
def kick(i, dt, x, ghosts, starts, others, v, force):
    """Returns the particle's kinetic energy, and half the potential energy of each of its pairs."""
    energy, axes = 0.0, x.shape[1]
    for axis in range(axes):
        force[i, axis] = 0
    for at in range(starts[i], starts[i + 1]):
        square = 0.0
        for axis in range(axes):
            square += gap(x, ghosts, i, others[at], axis) ** 2
        if square < CUTOFF**2:
            sixth = 1 / (square * square * square)
            energy += 2 * sixth * (sixth - 1) - OFFSET / 2
            for axis in range(axes):
                force[i, axis] += 24 * sixth * (2 * sixth - 1) / square * gap(x, ghosts, i, others[at], axis)
    for axis in range(axes):
        v[i, axis] += dt / 2 * force[i, axis]
        energy += v[i, axis] ** 2 / 2
    return energy


def make_particles(comm, side, axes, length, temperature):
    """A lattice at rest as a whole. Each particle follows from its number, whatever rank makes it."""
    v = dg.random.normal(comm, (side**axes, axes), seed=1) * math.sqrt(temperature)
    v -= dg.mean(v, axis=0).gather(root=None)
    numbers = v.offset[0] + np.arange(v.local.shape[0])
    x = (np.stack(np.unravel_index(numbers, (side,) * axes), axis=1) + 0.5) * (length / side)
    return comm.asarray(x), v.local, comm.asarray(numbers)


def discs(x, length, pixels=512):
    """How many particles cover each pixel, seen along the third axis."""
    centres = np.histogram2d(x[:, 0], x[:, 1], pixels, [(0, length)] * 2)[0]
    away = np.fft.fftfreq(pixels) * length
    disc = np.hypot(away[:, None], away) < 0.45
    return np.fft.irfft2(np.fft.rfft2(centres) * np.fft.rfft2(disc))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--side", type=int, default=36, help="particles along each axis")
    parser.add_argument("--dimensions", type=int, choices=(2, 3), default=2)
    parser.add_argument("--density", type=float, default=0.3)
    parser.add_argument("--temperature", type=float, default=0.1, help="at the start")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--dt", type=float, default=0.005)
    parser.add_argument("--save", metavar="NPY", help="for the final positions and velocities")
    parser.add_argument("--picture", metavar="PNG", default="fluid.png")
    args = parser.parse_args()

    comm, axes = dg.init(), args.dimensions
    length = round(args.side / args.density ** (1 / axes))
    box = dg.empty(comm, (length,) * axes, "int8", grid="auto", periodic=True)
    x, v, numbers = make_particles(comm, args.side, axes, length, args.temperature)

    farthest = math.inf
    for step in range(args.steps + 1):
        if farthest > SKIN / 2:
            cell = comm.empty(x.shape, "int64")
            wrap(x.shape, length, x, cell)
            x, v, numbers = dg.migrate(comm, box.owner(cell), x, v, numbers)
            near = dg.ParticleHalo(box, x, CUTOFF + SKIN)
            starts, others = dg.neighbours(x, CUTOFF + SKIN, near.positions)
            force, moved = comm.empty(x.shape), comm.zeros(x.shape)
        else:
            near.refresh(x)
        energy = dg.reduce(
            kick, len(x), args.dt if step else 0.0, x, near.positions, starts, others, v, force
        )
        if step == 0:
            first = float(comm.allreduce(energy))
        if step < args.steps:
            square = dg.reduce(drift, len(x), args.dt, x, v, force, moved, op="max")
            farthest = math.sqrt(float(comm.allreduce(square, op="max")))

    last = float(comm.allreduce(energy))
    numbers, x, v = (comm.gather(dg.to_numpy(field), root=0) for field in (numbers, x, v))
    if comm.rank == 0:
        x %= length
        if args.save:
            np.save(args.save, np.stack([x, v])[:, np.argsort(numbers)])
        save_picture(args.picture, discs(x, length))
        momentum = np.linalg.norm(v.sum(axis=0))
        print(
            f"{args.steps} steps; energy {first!r} -> {last!r}; momentum {momentum:.1e}; see {args.picture}"
        )


if __name__ == "__main__":
    main()

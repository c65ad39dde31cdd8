"""Results on many ranks, against NumPy and the other tests' oracles. Some ranks own nothing."""

import numpy as np
from mpi4py import MPI

import distgpu as dg
from distgpu.comm.transports._routes import MOVING, REDUCING
from tests.comm.oracle import everyones, expected, same
from tests.gaussians import oracle
from tests.gaussians.scenes import assert_as_oracle, assert_same_bits, spread


def collectives(comm, folder):
    for route in ("direct", "composed", "staged"):
        with dg.init(comm=comm) as routed:
            routed._peers.routes.forced = route
            for rows in (5, 3001):
                arrays = everyones(comm, (rows, 2))
                for name in (*REDUCING, *MOVING):
                    same(
                        getattr(routed, name)(arrays[comm.rank]), expected(name, comm, arrays), (route, name)
                    )
                same(routed.iallreduce(arrays[comm.rank]).wait(), expected("allreduce", comm, arrays))
    rough = [np.random.default_rng(rank).normal(size=3001).astype("f4") for rank in range(comm.size)]
    same(comm.allreduce(rough[comm.rank], reproducible=True), expected("allreduce", comm, rough))


def scans(comm, folder):
    whole = np.random.default_rng(0).integers(-9, 9, (20, 301))
    rough = whole.astype("f4") / 7
    for grid in (None, "auto"):
        a, b = (dg.distribute(comm, x, grid=grid) for x in (whole, rough))
        assert dg.sum(a) == whole.sum()
        for axis in (None, 0, 1):
            same(dg.cumsum(a, axis).gather(None), whole.cumsum(axis))
            same(
                dg.cumsum(b, axis, reproducible=True).gather(None), dg.cumsum(rough, axis, reproducible=True)
            )
        a.redistribute(grid=(1, comm.size)).save(folder / "a.npy")
        same(np.load(folder / "a.npy"), whole)
        same(dg.load(comm, folder / "a.npy", grid=grid).gather(None), whole)


def halos(comm, folder):
    whole = np.arange(9 * 10 * 31, dtype="f4").reshape(9, 10, 31)
    a = dg.distribute(comm, whole, grid="auto", halo=2, periodic=True)
    dg.Halo(a).exchange()
    same(a.padded, np.pad(whole, 2, "wrap")[tuple(slice(s.start, s.stop + 4) for s in a.slices)])

    rows = np.arange(7.0 * comm.size)
    wanted = np.random.default_rng(0).integers(len(rows), size=(comm.size, 50))
    mine = rows[7 * comm.rank :][:7].copy()
    ghosts = dg.IndexHalo(comm, 7, wanted[comm.rank])
    same(ghosts.fetch(mine), rows[wanted[comm.rank]])
    ghosts.accumulate(np.ones(50), mine)
    same(comm.allgather(mine), rows + np.bincount(wanted.ravel(), minlength=len(rows)))
    same(dg.migrate(comm, wanted[comm.rank] // 7, wanted[comm.rank]), wanted[wanted // 7 == comm.rank])


def gaussians(comm, folder):
    fields = oracle.scene(5000)
    g = spread(comm, fields)
    g.relocate(step=1)
    assert_as_oracle(g.gather(None), oracle.relocate(fields, step=1)[0])
    files = {}
    for g in (spread(comm, fields), spread(dg.init(comm=MPI.COMM_SELF), fields)):
        g.relocate(step=1)
        g.add_noise(0.01, step=1)
        g.grow(300, step=2)
        g.rebalance()
        if g.comm is comm or comm.rank == 0:
            g.save(folder / "a.compressed.ply", sort=True)
            g.save_checkpoint(folder / "a.checkpoint")
            assert_same_bits(
                dg.Gaussians.load_checkpoint(g.comm, folder / "a.checkpoint")[0].gather(None), g.gather(None)
            )
            files[g.comm.size] = [
                (folder / name).read_bytes() for name in ("a.compressed.ply", "a.checkpoint")
            ]
        comm.barrier()
    assert comm.rank or files[1] == files[comm.size]


CHECKS = [collectives, scans, halos, gaussians]

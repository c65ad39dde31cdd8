"""Back-to-back calls of mixed kinds, sizes and streams, with random delays. Kernels check every result.

mpiexec -n 4 python -m tests.comm.stress CALLS [kill]
"""

import contextlib
import os
import random
import sys
import time

import distgpu as dg

SIZES = [1, 2, 3, 5, 64, 1000, 2049, 16_384, 70_001, 600_011]
FILL = dg.Kernel("int call, int rank, int* x", "x[i] = call + 7 * rank + (int)(i % 1009);", name="fill")
CHECK = dg.Kernel(
    "int times, int base, int64_t row, int64_t shift, const int* y, int64_t* wrong",
    "const int wanted = base + 7 * (int)(i / row) + times * (int)((shift + i % row) % 1009);"
    "if (y[i] != wanted) atomic_add(wrong, (int64_t)1);",
    name="check",
)
DAWDLE = dg.Kernel(
    "int turns, float* x", "for (int n = 0; n < turns; n++) x[0] = sqrtf(x[0] + n);", name="dawdle"
)
GHOSTS = dg.Kernel(
    "int below, int above, const int[:] u, int64_t* wrong",
    "if (u(-1) != below || u(4) != above) atomic_add(wrong, (int64_t)1);",
    name="ghosts",
)


class Lane:
    """A stream, and arrays that only it uses."""

    def __init__(self, comm, number):
        own = number and comm.backend in ("cuda", "hip")
        self.stream = comm.xp.cuda.Stream(non_blocking=True) if own else contextlib.nullcontext()
        self.comm, size = comm, comm.size
        with self.stream:
            self.wrong, self.idle = comm.zeros(1, "int64"), comm.zeros(1, "float32")
            self.arrays = {n: [comm.empty(n * each, "int32") for each in (1, 1, size, size)] for n in SIZES}
            self.u = dg.zeros(comm, 4 * size, "int32", halo=1, periodic=True)
            self.halo = dg.Halo(self.u)

    def call(self, kind, n, number):
        comm, wrong, (x, y, many, joined) = self.comm, self.wrong, self.arrays[n]
        rank, size = comm.rank, comm.size
        total = size * number + 7 * size * (size - 1) // 2
        if kind in ("allreduce", "in place", "iallreduce"):
            FILL(n, number, rank, x)
            out = x if kind == "in place" else y
            comm.iallreduce(x, out=out).wait() if kind == "iallreduce" else comm.allreduce(x, out=out)
            CHECK(n, size, total, n, 0, out, wrong)
        elif kind == "bcast":
            FILL(n, number, rank, x)
            CHECK(n, 1, number + 7 * (number % size), n, 0, comm.bcast(x, root=number % size, out=y), wrong)
        elif kind == "allgather":
            FILL(n, number, rank, x)
            CHECK(n * size, 1, number, n, 0, comm.allgather(x, out=joined), wrong)
        elif kind == "alltoall":
            FILL(n * size, number, rank, many)
            CHECK(n * size, 1, number, n, n * rank, comm.alltoall(many, out=joined), wrong)
        elif kind == "reduce_scatter":
            FILL(n * size, number, rank, many)
            CHECK(n, size, total, n, n * rank, comm.reduce_scatter(many, out=y), wrong)
        else:
            FILL(4, number, rank, self.u.local)
            self.halo.exchange() if kind == "exchange" else (self.halo.start(), self.halo.wait())
            GHOSTS(1, number + 7 * ((rank - 1) % size) + 3, number + 7 * ((rank + 1) % size), self.u, wrong)


KINDS = {"allreduce": 40, "in place": 10, "exchange": 15, "start": 5, "iallreduce": 1}
KINDS |= dict.fromkeys(("bcast", "allgather", "alltoall", "reduce_scatter"), 5)


def stress(comm, calls, kill=False):
    """The number of wrong elements on this rank, and of mismatched calls that raised. It makes three."""
    together, alone = random.Random(0), random.Random(comm.rank)
    lanes, raised = [Lane(comm, number) for number in range(3)], 0
    kinds = together.choices(list(KINDS), list(KINDS.values()), k=calls)
    sizes = together.choices(SIZES, [1 / n**0.5 for n in SIZES], k=calls)
    for number, (kind, n) in enumerate(zip(kinds, sizes, strict=True)):
        lane, luck = together.choice(lanes), alone.random()
        with lane.stream:
            if luck < 0.002:
                time.sleep(luck)
            elif luck < 0.01:
                DAWDLE(1, int(luck * 1e6), lane.idle)
            if number in (calls // 4, calls // 2, 3 * calls // 4):
                if kill and comm.rank == 1:
                    os.kill(os.getpid(), 9)
                try:
                    comm.allreduce(lane.arrays[2 + (comm.rank == 0)][0])
                except dg.MismatchError:
                    raised += 1
            lane.call(kind, n, number)
    comm.synchronize()
    return sum(int(dg.to_numpy(lane.wrong)[0]) for lane in lanes), raised


if __name__ == "__main__":
    comm, began = dg.init(), time.monotonic()
    found = stress(comm, int(sys.argv[1]), "kill" in sys.argv)
    assert found == (0, 3), found
    comm.barrier()
    if comm.rank == 0:
        route, seconds = comm.route("allreduce", comm.ones(1)), time.monotonic() - began
        print(f"{sys.argv[1]} calls on {comm.size} ranks were right: {route}, {seconds:.0f} s")

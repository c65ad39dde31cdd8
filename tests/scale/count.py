"""Each operation's traffic on 2, 4, 8 ... of the job's ranks."""

import os
import time

from mpi4py import MPI

import distgpu as dg
from distgpu.comm.transports._routes import _OWN_DEVICE
from tests.faults.operations import OPERATIONS, collective
from tests.scale import counting

LONG = 1 << 18
CASES = {
    **{f"long {name}": collective(name, LONG) for name in ("allreduce", "reduce", "scan")},
    **OPERATIONS,
    "long reproducible allreduce": collective("allreduce", LONG, reproducible=True),
}
ONCE = ("rebalance",)
"""A second call has nothing to do."""


def count_all(group, folder):
    comm = dg.init("host", comm=counting.Counting(group))
    # The routes of GPUs under a device-aware MPI. Staged calls are MPI's own, as direct ones are.
    comm._peers.routes.tuned[comm._device] = {
        name: [(start, route.replace("staged", "direct")) for start, route in steps]
        for name, steps in _OWN_DEVICE.items()
    }
    for name, prepare in CASES.items():
        call = prepare(comm, folder)
        if name not in ONCE:
            call()
        ranks = group.allgather(counting.count(call))
        yield name, {key: max(rank[key] for rank in ranks) for key in ranks[0]}
    comm.close()


def count(folder):
    """{operation: {ranks: counts}} on rank 0."""
    counting.install()
    os.environ["DISTGPU_SHARED"] = "0"  # As if each rank had a node of its own.
    found = {name: {} for name in CASES}
    for power in range(1, MPI.COMM_WORLD.size.bit_length()):
        for group in first_ranks(1 << power):
            for name, counts in count_all(group, folder):
                found[name][str(group.size)] = counts
    return found


def first_ranks(size):
    """Yields their communicator on those ranks. The others sleep meanwhile, and so leave the cores free."""
    world = MPI.COMM_WORLD
    if group := world.Split(0 if world.rank < size else MPI.UNDEFINED):
        yield group
    done = world.Ibarrier()
    while not done.Test():
        time.sleep(0.05)

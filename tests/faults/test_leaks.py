"""A long run ends with the memory, communicators, requests, files and threads that it had early on."""

import contextlib
import gc
import mmap
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import distgpu as dg
from distgpu.comm.control._progress import channels, pending
from tests.faults.operations import OPERATIONS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SLOW = ("save", "load", "gather", "Halo", "distribute", "flattened", "grow", "relocate", "migrate", "long")
SLOW += ("Series", "choice", "index arrays", "from_points", "Gaussians.sort")


def others(comm):
    """What is not in the catalogue: messages, communicators that come and go, and mistakes."""
    x, out = comm.ones(100, "float32"), comm.empty(100, "float32")
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size

    def mistake():
        with pytest.raises(dg.Error):
            comm.allreduce(x, op="mean" if comm.rank == 0 else "sum")

    return {
        "sendrecv": lambda: comm.sendrecv(x, right, out, left),
        "requests": lambda: dg.wait_all([comm.irecv(out, left), comm.isend(x, right), comm.ibarrier()]),
        "request that is dropped": lambda: (comm.iallreduce(x), comm.barrier()),
        "split": lambda: comm.split(comm.rank % 2).close(),
        "communicator that is dropped": lambda: comm.split(0).barrier(),
        "mistake": mistake,
    }


def idle_request():
    return MPI.COMM_SELF.Recv_init(bytearray(1), 0)


def handles_in_use(make, most):
    """Up to a constant. MPI reuses free handles in no fixed order, so this takes every one of them."""
    made = []
    with contextlib.suppress(MPI.Exception):
        while len(made) < most:
            made.append(make())
    # Where MPI has run out, it is the room that was left that tells.
    highest = max(handle.py2f() & 0xFFFFF for handle in made) if len(made) == most else 0
    for handle in made:
        handle.Free()
    return highest - len(made)


def census(comm):
    # Closing ends inside later calls, and the next split frees what is left.
    for _ in range(2):
        gc.collect()
        comm.split(0).close()
        for _ in range(1000):
            comm.barrier()
            if not comm.mpi.allreduce(len(pending)):
                break
    # Python's cache of methods keeps up to 4,096 of the names that NumPy makes for its look-ups.
    (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
    found = {
        "MPI requests": handles_in_use(idle_request, 20_000),
        "MPI communicators": handles_in_use(MPI.COMM_SELF.Dup, 4096),
        "communicators": len(channels),
        "requests": len(pending),
        "files": len(os.listdir("/proc/self/fd")),
        "threads": threading.active_count(),
        "Python blocks": sys.getallocatedblocks(),
        "resident bytes": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
    }
    if comm.backend in ("cuda", "hip"):
        found["device bytes"] = comm.xp.get_default_memory_pool().used_bytes()
    return found


ALLOWED = {"Python blocks": 500, "resident bytes": 8 << 20, "MPI requests": 8, "MPI communicators": 2}


def leaks(comm, before):
    growth = {name: count - before[name] for name, count in census(comm).items()}
    return {name: more for name, more in growth.items() if more > ALLOWED.get(name, 0)}


@pytest.mark.mpi
def test_ten_thousand_mixed_operations_leak_nothing(comm, shared_path):
    lasting = {name: make(comm, shared_path) for name, make in OPERATIONS.items() if name != "grow"}
    calls = {**lasting, **others(comm), "grow": lambda: OPERATIONS["grow"](comm, shared_path)()}
    weights = np.array([1 if any(word in name for word in SLOW) else 10 for name in calls])
    # More than two ranks may have to take turns on the cores, which is slow. So is SYCL's CPU device.
    count = 600 if comm.size > 2 else 2_500 if comm.backend == "sycl" else 10_000
    order = np.random.default_rng(0).choice(list(calls), count, p=weights / weights.sum())
    # Small caches by address fill only once the calls are mixed.
    for name in [*calls] * 3 + list(order[: count // 10]):
        calls[name]()
    before = census(comm)
    for name in order:
        calls[name]()
    assert leaks(comm, before) == {}


@pytest.mark.once
def test_the_census_sees_a_leak(comm):
    before = census(comm)
    handles = [make() for make in [MPI.COMM_SELF.Dup, idle_request, idle_request] * 200]
    # Not from malloc, which may reuse pages that are resident already.
    pages = mmap.mmap(-1, 256 << 20, mmap.MAP_PRIVATE)
    np.frombuffer(pages, np.uint8)[::4096] = 1
    memory = [pages, *([] for _ in range(10_000))]
    # Open MPI numbers a request only when asked to, so there the census cannot count them.
    requests = ["MPI requests"] if MPI.get_vendor()[0] == "MPICH" else []
    assert {*requests, "MPI communicators", "Python blocks", "resident bytes"} <= set(leaks(comm, before))
    del memory, pages
    for handle in handles:
        handle.Free()


@pytest.mark.once
def test_the_census_sees_no_leak_in_what_was_freed(comm):
    before = census(comm)
    for other in [comm.split(0) for _ in range(12)]:
        other.close()
    handles = [make() for make in [MPI.COMM_SELF.Dup, idle_request] * 200]
    for at in np.random.default_rng(0).permutation(len(handles)):
        handles[at].Free()
    del handles, other
    assert not {"MPI requests", "MPI communicators"} & set(leaks(comm, before))

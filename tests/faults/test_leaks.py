"""A long run ends with the memory, communicators, requests, files and threads that it had early on."""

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

pytestmark = [pytest.mark.mpi, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

SLOW = ("save", "load", "gather", "Halo", "distribute", "flattened", "grow", "relocate", "migrate", "long")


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


def census(comm):
    """MPI reuses free handles, so the next ones tell how many communicators and requests it holds."""
    gc.collect()
    comm.split(0).close()
    for _ in range(20):
        comm.barrier()
    requests = [idle_request() for _ in range(64)]
    copies = [MPI.COMM_SELF.Dup() for _ in range(16)]
    found = {
        "MPI requests": max(request.py2f() & 0xFFFFF for request in requests),
        "MPI communicators": max(copy.py2f() & 0xFFFFF for copy in copies),
        "communicators": len(channels),
        "requests": len(pending),
        "files": len(os.listdir("/proc/self/fd")),
        "threads": threading.active_count(),
        "Python blocks": sys.getallocatedblocks(),
        "resident bytes": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
    }
    if comm.backend in ("cuda", "hip"):
        found["device bytes"] = comm.xp.get_default_memory_pool().used_bytes()
    for handle in (*requests, *copies):
        handle.Free()
    return found


ALLOWED = {"Python blocks": 500, "resident bytes": 8 << 20, "MPI requests": 32, "MPI communicators": 8}


def leaks(comm, before):
    growth = {name: count - before[name] for name, count in census(comm).items()}
    return {name: more for name, more in growth.items() if more > ALLOWED.get(name, 0)}


def test_ten_thousand_mixed_operations_leak_nothing(comm, shared_path):
    lasting = {name: make(comm, shared_path) for name, make in OPERATIONS.items() if name != "grow"}
    calls = {**lasting, **others(comm), "grow": lambda: OPERATIONS["grow"](comm, shared_path)()}
    weights = np.array([1 if any(word in name for word in SLOW) else 10 for name in calls])
    # More than two ranks may have to take turns on the cores, which is slow. So is SYCL's CPU device.
    count = 600 if comm.size > 2 else 2_500 if comm.backend == "sycl" else 10_000
    order = np.random.default_rng(0).choice(list(calls), count, p=weights / weights.sum())
    for call in [*calls.values()] * 3:
        call()
    before = census(comm)
    for name in order:
        calls[name]()
    assert leaks(comm, before) == {}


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

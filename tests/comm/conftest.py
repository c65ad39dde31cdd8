import functools

import pytest

import distgpu as dg
from tests.comm.guarded import GuardedDevice, make_mpi_aware
from tests.comm.oracle import skip_without_nccl
from tests.comm.ways import BACKEND, SHARED, take

ROUTES = ["direct", "composed", "staged", *SHARED, *["auto", "nccl"] * (BACKEND in ("cuda", "hip"))]
GUARDED = ["guarded unaware", "guarded direct", "guarded composed"]

guarded_device = functools.cache(GuardedDevice)


@pytest.fixture(params=ROUTES + (GUARDED if BACKEND == "host" else []))
def routed(request, comm, monkeypatch):
    """A communicator on each route, and on memory that only its device and an aware MPI may touch."""
    route = request.param.removeprefix("guarded ")
    if (comm.size == 1 and route in ("direct", "composed", "spinning")) or (
        comm.size < 3 and route == "two nodes"
    ):
        pytest.skip("on so few ranks, this route is like another")
    if route in ("direct", "composed") and not comm._peers.routes.awareness(comm._device).aware:
        pytest.skip("this MPI does not take device memory")
    if route == "nccl":
        skip_without_nccl(comm)
    take("auto" if route == "unaware" else route, monkeypatch)
    with dg.init() as world:
        if request.param in GUARDED:
            device = world._peers.device = guarded_device()
            device.reset()
            monkeypatch.setenv("DISTGPU_DEVICE_AWARE", "0" if route == "unaware" else "1")
            if route != "unaware":
                make_mpi_aware(monkeypatch, device)
        yield world

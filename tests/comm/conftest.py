import functools

import pytest

import distgpu as dg
from distgpu.backends._registry import choose_backend
from tests.comm.guarded import GuardedDevice, make_mpi_aware
from tests.comm.oracle import skip_without_nccl

# On SYCL the default is always one of the others.
OWN_ROUTES = {"host": ["auto"], "sycl": []}.get(choose_backend("auto"), ["auto", "nccl"])
ROUTES = ["direct", "composed", "staged", *OWN_ROUTES]
GUARDED = ["guarded unaware", "guarded direct", "guarded composed"]

guarded_device = functools.cache(GuardedDevice)


@pytest.fixture(params=ROUTES + (GUARDED if choose_backend("auto") == "host" else []))
def routed(request, comm, monkeypatch):
    """A communicator on each route, and on memory that only its device and an aware MPI may touch."""
    route = request.param.split()[-1]
    if comm.size == 1 and route in ("direct", "composed"):
        pytest.skip("one rank sends nothing, so this route is the default one")
    if route in ("direct", "composed") and not comm._peers.routes.awareness(comm._device).aware:
        pytest.skip("this MPI does not take device memory")
    if route == "nccl":
        skip_without_nccl(comm)
    monkeypatch.setenv("DISTGPU_ROUTE", "auto" if route == "unaware" else route)
    with dg.init() as world:
        if request.param in GUARDED:
            device = world._peers.device = guarded_device()
            device.reset()
            monkeypatch.setenv("DISTGPU_DEVICE_AWARE", "0" if route == "unaware" else "1")
            if route != "unaware":
                make_mpi_aware(monkeypatch, device)
        yield world

import functools
import random

import pytest

import distgpu as dg
from distgpu.backends._registry import choose_backend
from tests.comm.guarded import GuardedDevice, make_mpi_aware
from tests.comm.oracle import skip_without_nccl
from tests.comm.ways import SHARED, take


class CapturingDevice(GuardedDevice):
    """Like a GPU, it freezes a captured job's arguments, and replays in any order that the edges allow."""

    captures = True

    def capture(self, jobs):
        queues = []
        for job in jobs:
            job.run(stream := self.new_stream())
            queues.append(stream.queue)
        shuffler = random.Random(len(jobs))

        def replay(stream):
            done = set()
            while ready := [n for n, job in enumerate(jobs) if n not in done and done.issuperset(job.after)]:
                done.add(chosen := shuffler.choice(ready))
                stream.queue.extend(queues[chosen])

        return replay


capturing_device = functools.cache(CapturingDevice)
WAYS = {
    "host": ["default", "spinning", "unchecked", "captured", "captured staged"],
    "sycl": ["default", "staged"],
}


@pytest.fixture(params=WAYS.get(choose_backend("auto"), ["default", "shared", "staged", "nccl"]))
def world(request, comm, monkeypatch):
    """A communicator for each way in which a graph can run here."""
    way = request.param
    if way == "nccl":
        skip_without_nccl(comm)
    take(
        way if way in ("staged", "nccl", *SHARED) else "messages" if way == "unchecked" else "auto",
        monkeypatch,
    )
    monkeypatch.setenv("DISTGPU_CHECK", "0" if way == "unchecked" else "1")
    with dg.init() as made:
        if way.startswith("captured"):
            device = made._peers.device = capturing_device()
            device.reset()
            monkeypatch.setenv("DISTGPU_DEVICE_AWARE", "0" if "staged" in way else "1")
            if "staged" not in way:
                make_mpi_aware(monkeypatch, device)
        yield made

"""Ways in which the ranks of a job on one machine can be made to meet."""

from distgpu.backends._registry import choose_backend
from distgpu.comm.transports import _selector
from distgpu.comm.transports._shared import _start

BACKEND = choose_backend("auto")
SHARED = {"host": ["shared", "spinning", "two nodes"], "sycl": []}.get(BACKEND, ["shared", "two nodes"])
"""With "spinning" the host's kernels wait as a GPU's do, though their launch does not return before."""

_BLOCKS_OF_TWO = _start.Pool()


def take(way, monkeypatch):
    """For the communicators that are made from now on."""
    monkeypatch.setenv("DISTGPU_ROUTE", "shared" if way in SHARED else "auto" if way == "messages" else way)
    if way == "messages":
        monkeypatch.setenv("DISTGPU_SHARED", "0")
    if way == "spinning":
        monkeypatch.setattr(_start, "_SPINNING", {"c"})
    if way == "two nodes":

        def start(peers, node):
            part = node.Split(node.rank % 3 == 2)
            obstacle = _start.start_shared(peers, part)
            part.Free()
            return obstacle

        monkeypatch.setattr(_start, "_blocks", _BLOCKS_OF_TWO)
        monkeypatch.setattr(_selector, "start_shared", start)

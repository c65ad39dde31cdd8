"""Allreduce of float32 among the GPU ranks of one node, beside torch's symmetric memory.

A figure is the time of one call out of 20 that are queued, or recorded as one graph. torch's input already
lies in its symmetric memory, where ours is any array, and torch does not check that the ranks' calls match.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import distgpu as dg
from distgpu.cli._bench._timing import Call, Row, cupy_of, measure, measure_each, optional
from distgpu.cli._output import in_bytes
from distgpu.comm import peers_of

_SIZES = (16, 4 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 128 << 20)
_QUEUED = 20


@contextlib.contextmanager
def _torch_group(comm: dg.Communicator, torch: Any) -> Iterator[str]:
    os.environ.setdefault("TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES", "1")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.cuda.set_device(cupy_of(comm).cuda.Device().id)
    with tempfile.TemporaryDirectory() as folder:
        store = torch.distributed.FileStore(comm.mpi.bcast(f"{folder}/store"), comm.size)
        torch.distributed.init_process_group("gloo", store=store, rank=comm.rank, world_size=comm.size)
        yield torch.distributed.group.WORLD.group_name
        torch.distributed.destroy_process_group()
        comm.mpi.Barrier()


def _torch_calls(torch: Any, memory: Any, group: str, length: int) -> dict[str, Call]:
    x = memory.empty(length, dtype=torch.float32, device="cuda").zero_()
    memory.rendezvous(x, group)
    out, operations = torch.empty_like(x), torch.ops.symm_mem
    return {
        "torch, one-shot": lambda: operations.one_shot_all_reduce_out(x, "sum", group, out),
        "torch, two-shot in place": lambda: operations.two_shot_all_reduce_(x, "sum", group),
    }


def _captured(torch: Any, call: Call) -> Call:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_QUEUED):
            call()
    return graph.replay  # type: ignore[no-any-return]


def _rows(comm: dg.Communicator, nbytes: int, torch: Any, peers: dict[str, Call]) -> Iterator[Row]:
    x, out = comm.ones(nbytes // 4, "float32"), comm.zeros(nbytes // 4, "float32")
    case, route = f"allreduce {in_bytes(nbytes)}", {"route": comm.route("allreduce", x)}
    theirs = {name: measure_each(comm, call, _QUEUED) for name, call in peers.items()}
    yield Row(case, measure_each(comm, lambda: comm.allreduce(x, out=out), _QUEUED), theirs, route)
    theirs = {name: measure(comm, _captured(torch, call)) / _QUEUED for name, call in peers.items()}
    with dg.Graph(comm) as graph:
        for _ in range(_QUEUED):
            graph.add(comm.allreduce, x, out=out)
        yield Row(f"{case} in a graph", measure(comm, graph.launch) / _QUEUED, theirs, route)


def run(comm: dg.Communicator, quick: bool) -> Iterator[Row]:
    node = peers_of(comm).node
    if not (cupy_of(comm) and node and node.spins):
        return
    memory = None if quick else optional("torch.distributed._symmetric_memory")
    torch = memory and optional("torch")
    with _torch_group(comm, torch) if torch else contextlib.nullcontext("") as group:
        for nbytes in _SIZES[:1] if quick else _SIZES:
            peers = _torch_calls(torch, memory, group, nbytes // 4) if torch else {}
            yield from _rows(comm, nbytes, torch, peers)

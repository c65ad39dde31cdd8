"""torch.cuda.graph for tests: a capture that fails must not take the later tests with it."""

import contextlib

import torch


def captured(work, mode="global"):
    """The graph of `work()`, and what that returned."""
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    with torch.cuda.stream(torch.cuda.current_stream()):
        try:
            with torch.cuda.graph(graph, pool, torch.cuda.Stream(), capture_error_mode=mode):
                result = work()
        except BaseException:
            with contextlib.suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
            raise
    return graph, result

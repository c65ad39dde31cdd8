"""Refusing work that cannot fit: a host gives memory that it lacks, and then kills the process."""

from __future__ import annotations

import os

from distgpu._errors import BadValue
from distgpu.comm import Communicator, device_of


def check_memory(comm: Communicator, work: str, nbytes: int) -> None:
    """`nbytes` is what `work` takes on all ranks together. Collective."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = comm.allreduce(memory if comm.local_rank == 0 else 0)
    if device_of(comm).host_readable and nbytes > available:
        sizes = f"{nbytes / 1e9:,.1f} GB, and the ranks' machines have {available / 1e9:,.1f} GB"
        raise BadValue(f"{work} needs {sizes}: run on more machines")

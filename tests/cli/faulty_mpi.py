"""Imported as `sitecustomize`, this gives the MPI the faults named in FAULTS."""

import ctypes
import os

from distgpu.cli._doctor import _probes
from distgpu.comm.transports._mpi_collectives import Direct

FAULTS = os.environ["FAULTS"].split()
by_mpi, run_direct = _probes._by_mpi, Direct.run


def faulty_call(comm, call, x, out):
    if f"segfault:{call}" in FAULTS:
        ctypes.string_at(0)
    return out if f"wrong:{call}" in FAULTS else by_mpi(comm, call, x, out)


def faulty_step(step, bound, stream):
    if f"segfault:{step._blocking.__name__.lower()}" in FAULTS:
        ctypes.string_at(0)
    run_direct(step, bound, stream)


_probes._by_mpi, Direct.run, Direct.shortcut = faulty_call, faulty_step, lambda *_: None

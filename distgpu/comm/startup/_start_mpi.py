"""Starting MPI, and catching a launcher that belongs to another one."""

from __future__ import annotations

import atexit
import os
import sys

from distgpu._errors import Error
from distgpu.comm._mpi import MPI, library_name
from distgpu.comm.control._shutdown import close_before_finalize, should_finalize
from distgpu.comm.startup import _launcher


def start_mpi() -> None:
    if _launcher.local_size() > (os.cpu_count() or 1):
        # Otherwise MPICH's ranks spin through their time slices, and a message takes milliseconds.
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    if "OMPI_COMM_WORLD_SIZE" in os.environ and "mpi4py.MPI" not in sys.modules:
        _start_under_open_mpis_launcher()
    if MPI.Is_finalized():
        raise Error("MPI has been finalised, and cannot start again in this process")
    if not MPI.Is_initialized():
        MPI.Init_thread()
        atexit.register(_finalize, os.getpid())
    close_before_finalize()


def _start_under_open_mpis_launcher() -> None:
    """There MPICH aborts as it starts, with a message that helps nobody. So look before starting it."""
    import mpi4py

    settings = mpi4py.rc
    if not (settings.initialize and settings.threads and settings.thread_level == "multiple"):
        return
    settings.initialize, settings.finalize = False, settings.finalize is not False
    if MPI.get_vendor()[0] == "MPICH" and "pmix" not in MPI.Get_library_version().lower():
        raise _foreign_launcher("the launcher is Open MPI's")
    if not MPI.Is_initialized():
        MPI.Init_thread()


def _foreign_launcher(symptom: str) -> Error:
    return Error(
        f"{symptom}: mpi4py loaded {library_name()}, which is not this launcher's MPI. Use that MPI's own "
        "mpiexec, or name the launcher's library in MPI4PY_LIBMPI"
    )


def _finalize(process: int) -> None:
    if should_finalize(process):
        MPI.Finalize()


def world() -> MPI.Intracomm:
    started = _launcher.world_size()
    if MPI.COMM_WORLD.size == 1 and started is not None and started[1] > 1:
        raise _foreign_launcher(
            f"the launcher started {started[1]} processes ({started[0]}), but each is a world of one "
            "(if that is meant, pass comm=MPI.COMM_SELF)"
        )
    return MPI.COMM_WORLD

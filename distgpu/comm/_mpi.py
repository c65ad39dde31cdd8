"""mpi4py, imported on first use because importing it starts MPI."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from distgpu._errors import Error

__all__ = ["LARGEST_COUNT", "MPI", "library_name"]

LARGEST_COUNT = (1 << 31) - 1
"""Counts and displacements are C ints in Open MPI, and in every MPI before 4.0."""


class _Loaded:
    """Python reads attributes faster where there is no `__getattr__`."""


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        try:
            module = importlib.import_module("mpi4py.MPI")
        except (ImportError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            cure = "load the site's MPI module, or install distgpu's `mpich` extra"
            raise Error(f"mpi4py found no MPI ({reason}): {cure}") from error
        vars(self).update(vars(module) | vars(self))
        self.__class__ = _Loaded  # type: ignore[assignment]
        return getattr(self, name)


if TYPE_CHECKING:
    from mpi4py import MPI
else:
    MPI = _Lazy()


def library_name() -> str:
    """Such as "Open MPI 5.0.7"."""
    vendor, version = MPI.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"

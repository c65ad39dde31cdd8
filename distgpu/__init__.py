"""Device memory, collectives, scans and Gaussian relocation for SPMD Python over MPI.

The public interface is `any`, `all` and the names in `__all__`, here and in `gaussians` and `fhe`. Importing
the package starts no MPI, opens no device and imports no optional package.
"""

from distgpu import fhe, gaussians
from distgpu._errors import CompileError, Error, FormatError, MismatchError, Timeout
from distgpu.array._create import distribute, load, zeros, zeros_like
from distgpu.array._dist_array import DistArray
from distgpu.array._reductions import all as all
from distgpu.array._reductions import any as any
from distgpu.array._reductions import max, min, sum, vdot
from distgpu.array._wrap import from_local, from_padded
from distgpu.backends._arrays import to_numpy
from distgpu.backends._nvtx import mark_calls as _mark_calls
from distgpu.comm._communicator import Communicator
from distgpu.comm._init import init
from distgpu.comm._progress import Request, wait_all
from distgpu.gaussians import Gaussians
from distgpu.graph import Graph
from distgpu.halo._halo import Halo
from distgpu.halo._index_halo import IndexHalo
from distgpu.halo._migrate import migrate
from distgpu.kernel._kernel import Kernel
from distgpu.scan import cummax, cummin, cumprod, cumsum, logcumsumexp

__version__ = "0.1.0"

__all__ = [
    "Communicator",
    "CompileError",
    "DistArray",
    "Error",
    "FormatError",
    "Gaussians",
    "Graph",
    "Halo",
    "IndexHalo",
    "Kernel",
    "MismatchError",
    "Request",
    "Timeout",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "distribute",
    "fhe",
    "from_local",
    "from_padded",
    "gaussians",
    "init",
    "load",
    "logcumsumexp",
    "max",
    "migrate",
    "min",
    "sum",
    "to_numpy",
    "vdot",
    "wait_all",
    "zeros",
    "zeros_like",
]

_mark_calls(globals())

"""Kernels: the portable C headers, the compile cache, and `Kernel` for loops that run on any backend."""

from distgpu.kernel._bounds import as_ends, as_slices
from distgpu.kernel._cache import cache_error, cache_folder, compiled, entry_count
from distgpu.kernel._jit._arrays import atomic_add, atomic_max, atomic_min
from distgpu.kernel._jit._combining import combining, setting
from distgpu.kernel._jit._jit import jit
from distgpu.kernel._kernel import Kernel
from distgpu.kernel._launching import Loop
from distgpu.kernel._mistakes import warn_of_other_cuts
from distgpu.kernel._operators import (
    OPERATORS,
    Operator,
    computable,
    element_form,
    element_type,
    fold_defines,
    identity,
    operator_for,
    supported,
)
from distgpu.kernel._parameters import Declaration, c_name
from distgpu.kernel._program import Program, include_lines, skeleton
from distgpu.kernel._results import fuses, reducing
from distgpu.kernel._source import Source
from distgpu.kernel._statistics import STATISTICS, statistic_for
from distgpu.kernel._tree import Partials, Tree
from distgpu.kernel._variant import loop_shape

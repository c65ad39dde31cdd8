"""Kernels: the portable C headers, the compile cache, and `Kernel` for loops that run on any backend."""

from distgpu.kernel._cache import cache_error, cache_folder, compiled, entry_count
from distgpu.kernel._kernel import Kernel
from distgpu.kernel._loop import loop_shape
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
from distgpu.kernel._program import Program, skeleton
from distgpu.kernel._tree import Partials, Tree

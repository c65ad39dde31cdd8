"""What a drawn program uses beside distgpu's own names."""

import functools

import numpy as np

import distgpu as dg
from tests.programs.model import MODULUS, first_values

C_TYPES = {"int32": "int32_t", "float64": "double"}


def filled(comm, name, shape, dtype, **layout):
    a = dg.zeros(comm, shape, dtype, **layout)
    a.padded = comm.asarray(first_values(name, comm.rank, a.padded.shape).astype(dtype))
    return a


def result(comm, shapes, dtype):
    """Room for a result with one shape on each rank; None where there is none."""
    shape = shapes[comm.rank]
    return None if shape is None else comm.asarray(np.full(shape, -77, dtype))


def cells(a, margin):
    """A kernel's extent: the owned cells, and `margin` ghost cells on each side."""
    return tuple(slice(-before, n + after) for n, (before, after) in zip(a.local.shape, margin, strict=True))


def move(source, target):
    """Assigns to the owned cells only, since an exchange may be filling the others."""
    target.local = source.redistribute(like=target, halo=target.halo, periodic=target.periodic).local


def _stencil(name, dtype, ndim, scalars, code):
    axes, here = ",".join(":" * ndim), ",".join("ijk"[:ndim])
    parameters = [f"const T[{axes}] u", f"T[{axes}] v", *(f"int {scalar}" for scalar in scalars)]
    body = f"int64_t total = 0; {code} v({here}) = total % {MODULUS};"
    return dg.Kernel(", ".join(parameters), body, name=name, defines={"T": C_TYPES[dtype]})


@functools.cache
def box(dtype, ndim):
    """Weighs the cells of a box with 1, 2, 3... Its reach is an argument, so one kernel serves any halo."""
    indices = "ijk"[:ndim]
    reach = [f"{side}_{i}" for i in indices for side in ("before", "after")]
    loops = " ".join(f"for (int d{i} = -before_{i}; d{i} <= after_{i}; d{i}++)" for i in indices)
    there = ",".join(f"{i} + d{i}" for i in indices)
    return _stencil("box", dtype, ndim, reach, f"int n = 0; {loops} total += ++n * (int64_t)u({there});")


@functools.cache
def star(dtype, ndim):
    """Weighs the nearest neighbours with 1, 2, 3... It has no loop, so it is vectorised and checked."""
    indices = "ijk"[:ndim]
    places = [",".join(indices).replace(i, i + step) for i in indices for step in ("-1", "+1")]
    code = " ".join(f"total += {n} * (int64_t)u({there});" for n, there in enumerate(places, 1))
    return _stencil("star", dtype, ndim, [], code)


class Eager:
    """Makes at once the calls that a `dg.Graph` would record."""

    def add(self, function, *arguments, **keywords):
        function(*arguments, **keywords)

    def copy(self, target, source):
        target.local = source.local

    def host(self, function, reads, writes):
        function()

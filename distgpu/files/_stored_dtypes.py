"""How a file's header says a dtype: as NumPy's `descr`, but with the types of ml_dtypes by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from numpy.lib import format as npy

from distgpu._errors import BadType
from distgpu.backends import DType, load_dtype


def describe(dtype: DType, what: str) -> Any:
    """What `described` turns back into `dtype`. If there is no such thing, the error names `what`."""
    if not dtype.hasobject and dtype.itemsize:
        with suppress(ValueError, TypeError):
            foreign = (leaf.name for leaf in _leaves(dtype) if leaf.isbuiltin == 2)
            codes = {leaf.str for leaf in _leaves(dtype) if leaf.isbuiltin == 2}
            descr = map_types(
                npy.dtype_to_descr(dtype), lambda code: next(foreign) if code in codes else code
            )
            if described(descr) == dtype:
                return descr
    raise unstorable(dtype, what)


def unstorable(dtype: DType, what: str) -> BadType:
    cure = "give it fewer fields, in order and without overlap" if dtype.names else "convert it"
    return BadType(f"{what} has dtype {dtype!s:.200}, which would not come back from a file; {cure}")


def described(descr: Any) -> DType:
    """Raises ValueError or TypeError for what describes no dtype."""

    def known(name: str) -> str:
        load_dtype(name)
        return name

    dtype: DType = npy.descr_to_dtype(map_types(descr, known))
    return dtype


def map_types(descr: Any, change: Callable[[str], str]) -> Any:
    """`descr` with each of its elementary types changed, in order."""
    if isinstance(descr, str):
        return change(descr)
    if isinstance(descr, tuple):
        return map_types(descr[0], change), *descr[1:]
    return [(name, map_types(kind, change), *shape) for name, kind, *shape in descr]


def _leaves(dtype: DType) -> Iterator[DType]:
    if dtype.subdtype:
        yield from _leaves(dtype.base)
    elif dtype.names is None:
        yield dtype
    else:
        for name in dtype.names:
            yield from _leaves(dtype[name])

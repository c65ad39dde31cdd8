"""`Communicator.print`."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from distgpu._arguments import integer
from distgpu._errors import BadValue
from distgpu.backends import to_numpy
from distgpu.comm.control._agreement import collectively
from distgpu.comm.control._objects import gather_objects

if TYPE_CHECKING:
    from distgpu.comm._communicator import Communicator

_INTERFACES = ("__dlpack__", "__cuda_array_interface__", "__sycl_usm_array_interface__")


def _shown(value: Any, inside: bool = False) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_shown(one, True) for one in value)
    if type(value) is dict:
        return {key: _shown(one, True) for key, one in value.items()}
    if hasattr(value, "_see") or not any(hasattr(type(value), name) for name in _INTERFACES):
        return value
    array = to_numpy(value)
    return array if array.ndim else array.item() if inside else array[()]


def print_line(comm: Communicator, values: Sequence[Any], root: int | None, options: dict[str, Any]) -> None:
    file, line = options.pop("file", None), io.StringIO()
    if root is None:
        with collectively(comm, "print"):
            print(*map(_shown, values), file=line, **options)
        text = "".join(gather_objects(comm, line.getvalue()))
    elif not 0 <= integer(root, "print: root") < comm.size:
        raise BadValue(f"print: root is {root}, but the ranks are 0 to {comm.size - 1}")
    else:
        print(*map(_shown, values if comm.rank == root else ()), file=line, **options)
        text = line.getvalue()
    if comm.rank == (root or 0):
        print(text, end="", file=file, flush=True)

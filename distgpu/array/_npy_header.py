"""The header of NumPy's .npy format, versions 1 to 3."""

from __future__ import annotations

import ast
import math
import re

from distgpu._errors import FormatError
from distgpu.array._stored_array import ContiguousArray
from distgpu.backends import DType, Shape, as_dtype
from distgpu.files import Source, describe, described, map_types, unstorable

MAGIC = b"\x93NUMPY"
_VERSION_END = len(MAGIC) + 2
_VERSIONS = {b"\1\0": (2, "latin1"), b"\2\0": (4, "latin1"), b"\3\0": (4, "utf8")}
"""The size of the length field, and the text's encoding."""

_LONGEST = 1 << 17
"""A longer header is damage, and parsing it could exhaust the interpreter."""

_MOST_AXES = 64

_NOTE = re.compile(r"# ml_dtypes:([\w ]+)\s*$")
"""NumPy has no way to say these types, and writes "<V1" where a raw byte is "|V1". It skips a comment after
the header's dict, so one names them, in order."""

_UNNAMED = {"<V2": "bfloat16", "<f1": "float8_e5m2"}
"""What `numpy.save` writes for only one type."""


def encode_header(shape: Shape, dtype: DType) -> bytes:
    """In the oldest version that can hold it, and padded so that the data starts at a multiple of 64.

    Raises unless `open_npy` would give `dtype` back.
    """
    names = []

    def hidden(code: str) -> str:
        if code[0] in "<>|":
            return code
        names.append(code)
        return f"<V{as_dtype(code).itemsize}"

    descr = map_types(describe(dtype, "save: the array"), hidden)
    text = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape}, }}"
    if set(names) - {"bfloat16"}:
        text += f" # ml_dtypes: {' '.join(names)}"
    version = b"\3\0" if not text.isascii() else b"\2\0" if len(text) > 65000 else b"\1\0"
    field, encoding = _VERSIONS[version]
    body = text.encode(encoding)
    body += b" " * (-(len(MAGIC + version + body) + field + 1) % 64) + b"\n"
    try:
        _parsed(body, encoding, len(body))
    except ValueError:
        raise unstorable(dtype, "save: the array") from None
    return MAGIC + version + len(body).to_bytes(field, "little") + body


def is_npy(source: Source) -> bool:
    return source.read(0, len(MAGIC)) == MAGIC


def open_npy(source: Source) -> ContiguousArray:
    """The array of a file that `is_npy`. Raises unless its header is sound and its data is all there."""
    path, front = source.path, source.read(0, _VERSION_END + 4)
    version = front[len(MAGIC) : _VERSION_END]
    if len(version) == 2 and version not in _VERSIONS:
        raise FormatError(f"{path} has the unknown .npy version {version[0]}.{version[1]}")
    field, encoding = _VERSIONS.get(version, (2, ""))
    start = _VERSION_END + field
    length = int.from_bytes(front[_VERSION_END:start], "little")
    text = source.read(start, start + min(length, _LONGEST))
    if not text or len(text) < min(length, _LONGEST):
        raise FormatError(f"{path} is truncated: it ends inside its header")
    try:
        shape, dtype, fortran_order = _parsed(text, encoding, length)
    except ValueError:
        raise FormatError(f"{path} has a damaged .npy header") from None
    if dtype.hasobject:
        raise FormatError(f"{path} holds pickled Python objects, not numbers: save it with a numeric dtype")
    if not dtype.itemsize:
        raise FormatError(f"{path} has the dtype {dtype}, whose cells hold nothing")
    return ContiguousArray(source, start + length, shape, dtype, fortran_order)


def _parsed(data: bytes, encoding: str, length: int) -> tuple[Shape, DType, bool]:
    """Raises ValueError for a header that describes no array."""
    text = data.decode(encoding)
    names = note[1].split() if (note := _NOTE.search(text)) else []

    def named(code: str) -> str:
        if not (names and code.startswith("<V")):
            return _UNNAMED.get(code, code)
        if code != f"<V{as_dtype(names[0]).itemsize}":
            raise ValueError
        return names.pop(0)

    try:
        fields = ast.literal_eval(text)
        shape, fortran_order = fields["shape"], fields["fortran_order"]
        dtype = described(map_types(fields["descr"], named))
    except (SyntaxError, TypeError, LookupError, RecursionError, MemoryError):
        raise ValueError from None
    counts = type(shape) is tuple and all(type(n) is int and 0 <= n < 1 << 63 for n in shape)
    if length > _LONGEST or not counts or type(fortran_order) is not bool or dtype.shape:
        raise ValueError
    # No array has these shapes, though an empty one's file is long enough for them.
    if len(shape) > _MOST_AXES or math.prod(filter(None, (*shape, dtype.itemsize))) >> 63:
        raise ValueError
    return shape, dtype, fortran_order

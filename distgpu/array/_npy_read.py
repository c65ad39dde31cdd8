"""Reading a .npy file."""

from __future__ import annotations

from distgpu.array._npy_header import read_header
from distgpu.array._stored_array import ContiguousArray
from distgpu.files import Source


class NpyFile(ContiguousArray):
    """An open file whose header is sound and whose data is all there."""

    def __init__(self, source: Source) -> None:
        header = read_header(source)
        super().__init__(source, header.size, header.shape, header.dtype, header.fortran_order)

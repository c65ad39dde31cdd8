"""Power iteration as a graph, with another library's matrix product as one of its nodes.

    mpiexec -n 2 python examples/native_blas.py

The rows of the matrix are split over the ranks. The product is cuBLAS's on CUDA, rocBLAS's on HIP, oneMKL's
on SYCL (through dpnp) and NumPy's BLAS on the host.
"""

import ctypes
import math
from ctypes import byref, c_double, c_void_p

import numpy as np

import distgpu as dg


@dg.jit
def normalise(i, square, y, x):
    x[i] = y[i] / math.sqrt(square[0])


def gpu_product(backend, matrix, x, y):
    """CuPy's own wrappers refuse a capturing stream, so this calls the library that CuPy has loaded."""
    matrix @ x
    with open("/proc/self/maps") as maps:
        stem = "/libcublas.so" if backend == "cuda" else "/librocblas.so"
        blas = ctypes.CDLL(next(line.split()[-1] for line in maps if stem in line))
    if backend == "cuda":
        create, use, gemv, transposed = blas.cublasCreate_v2, blas.cublasSetStream_v2, blas.cublasDgemv_v2, 1
    else:
        create, use, gemv = blas.rocblas_create_handle, blas.rocblas_set_stream, blas.rocblas_dgemv
        transposed = 112
    handle, (rows, columns) = c_void_p(), matrix.shape
    create(byref(handle))

    def product(stream):
        a, b, c = (c_void_p(array.data.ptr) for array in (matrix, x, y))
        one, zero = byref(c_double(1)), byref(c_double(0))
        # BLAS is column-major, so it sees the transpose.
        if use(handle, c_void_p(stream)) or gemv(
            handle, transposed, columns, rows, one, a, columns, b, 1, zero, c, 1
        ):
            raise RuntimeError("the BLAS refused the product")

    return product


def native_product(comm, matrix, x, y):
    """A function that queues `y = matrix @ x` on the stream or queue that it is given."""
    if comm.backend in ("cuda", "hip"):
        return gpu_product(comm.backend, matrix, x, y)
    # dpnp shares the arrays' memory, and its queue is kept in step with the one that the node is given.
    a, b, c = map(comm.xp.asarray, (matrix, x, y))
    return lambda _: comm.xp.matmul(a, b, out=c)


def main():
    comm, n = dg.init(), 240
    y = dg.zeros(comm, n, "float64")
    rows, columns = np.arange(n)[y.slices[0], None], np.arange(n)
    matrix = comm.asarray(1 / (1 + rows + columns))  # Hilbert's
    x, mine, square = comm.ones(n), comm.empty(len(rows)), comm.empty(1)

    graph = dg.Graph(comm)
    graph.native(native_product(comm, matrix, x, y.local), reads=[matrix, x], writes=[y])
    graph.add(dg.vdot, y, y, out=square)
    graph.add(normalise, len(rows), square, y, mine)
    graph.add(comm.allgather, mine, out=x)
    graph.launch(times=50)

    if comm.rank == 0:
        print(f"the largest eigenvalue is {np.sqrt(dg.to_numpy(square)[0]):.12f}")


if __name__ == "__main__":
    main()

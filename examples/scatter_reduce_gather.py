"""Deal out the rows of a matrix, reduce each row on a device, and collect the results.

mpiexec -n 3 python examples/scatter_reduce_gather.py
"""

import numpy as np

import distgpu as dg


@dg.jit
def row_sums(i, rows, sums):
    total = 0.0
    for at in range(rows.shape[1]):
        total += rows[i, at]
    sums[i] = total


comm = dg.init()
matrix = comm.asarray(np.arange(7 * 100.0).reshape(7, 100)) if comm.rank == 0 else None

rows = comm.scatter(matrix)  # The other ranks learn the shape and dtype. Shares may differ, or be empty.
sums = comm.empty(rows.shape[0], "float64")
row_sums(sums.size, rows, sums)

total = comm.reduce(dg.sum(sums))
every_sum = comm.gather(sums)
if comm.rank == 0:
    print(f"row sums {dg.to_numpy(every_sum).tolist()}, total {dg.to_numpy(total)}")

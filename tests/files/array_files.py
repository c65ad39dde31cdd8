"""Files of arrays as other programs write and read them."""

import os
from contextlib import contextmanager

import numpy as np
import pytest

import distgpu as dg
from tests.array.samples import random_layout


@contextmanager
def refused(kind, message):
    with pytest.raises(kind, match=message) as caught:
        yield
    assert isinstance(caught.value, dg.Error)


def on_first(comm, act):
    comm.barrier()
    if comm.rank == 0:
        act()
    comm.barrier()


def written(comm, h5py, path, fill, mode="w", **options):
    def write():
        with h5py.File(path, mode, **options) as file:
            fill(file)

    on_first(comm, write)
    return path


def contents(comm, folder):
    comm.barrier()
    found = {name: (folder / name).read_bytes() for name in os.listdir(folder)}
    comm.barrier()
    return found


def spread(comm, arrays, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: dg.distribute(comm, x, **random_layout(rng, x.shape, comm.size)) for name, x in arrays.items()
    }


def seen_by_vtk(need, data):
    """For each field of a reader's output, its values and the (z, y, x) of its points."""
    if not data.IsA("vtkImageData"):
        blocks = map(data.GetBlock, range(data.GetNumberOfBlocks()))
        return {name: seen for block in blocks for name, seen in seen_by_vtk(need, block).items()}
    to_numpy, fields = need("vtkmodules.util.numpy_support").vtk_to_numpy, data.GetPointData()
    points = np.array([data.GetPoint(number)[::-1] for number in range(data.GetNumberOfPoints())])
    arrays = map(fields.GetArray, range(fields.GetNumberOfArrays()))
    return {array.GetName(): (to_numpy(array).copy(), points) for array in arrays}

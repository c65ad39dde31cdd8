"""VTK's readers and xarray on our files, and `dg.load` on xarray's.

They run on one rank, since the bytes do not depend on the ranks.
"""

import numpy as np
import pytest

import distgpu as dg
from tests.array.samples import assert_identical
from tests.files.array_files import seen_by_vtk, spread

pytestmark = pytest.mark.once

ODD = ' <λ>&"a:b"%s '

# The fields' shapes and dtypes; spacing and origin; and each field's true spacing and origin.
CASES = {
    "1-D": ({"u": ((5,), "f8")}, 0.5, -1, {"u": ([0.5], [-1])}),
    "2-D": (
        {"x": ((4, 5), "f4"), ODD: ((4, 5), "i8"), "wet": ((4, 5), "?")},
        (0.1, 0.2),
        (3, 4),
        dict.fromkeys(["x", ODD, "wet"], ([0.1, 0.2], [3, 4])),
    ),
    "3-D": ({"u": ((3, 4, 5), "u8")}, (0.1, 0.2, 0.3), (1, 2, 3), {"u": ([0.1, 0.2, 0.3], [1, 2, 3])}),
    "defaults": ({"u": ((3, 4), "i4")}, None, None, {"u": ([1, 1], [0, 0])}),
    "staggered": (
        {"u": ((2, 3, 5), "f4"), "w": ((3, 3, 4), "f8"), "p": ((2, 3, 4), "f4"), "h": ((3, 4), "u1")},
        (1, 2, 4),
        (10, 20, 30),
        {
            "u": ([1, 2, 4], [10, 20, 28]),
            "w": ([1, 2, 4], [9.5, 20, 30]),
            "p": ([1, 2, 4], [10, 20, 30]),
            "h": ([2, 4], [20, 30]),
        },
    ),
    "by field": (
        {"fine": ((4, 5), "f4"), "coarse": ((2, 4), "f4")},
        {"fine": 1, "coarse": (2, 1)},
        {"fine": 0, "coarse": (0.5, 7)},
        {"fine": ([1, 1], [0, 0]), "coarse": ([2, 1], [0.5, 7])},
    ),
    **{
        f"thin {shape}": ({ODD: (shape, "f4")}, (1, 2, 4), (5, 6, 7), {ODD: ([1, 2, 4], [5, 6, 7])})
        for shape in [(1, 4, 5), (3, 1, 5), (3, 4, 1), (3, 1, 1), (1, 1, 1)]
    },
}


def arrays_of(case, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: (rng.integers(0, 2 if dtype == "?" else 200, shape) << 40 * (dtype[1:] == "8")).astype(dtype)
        for name, (shape, dtype) in CASES[case][0].items()
    }


def positions(case, name):
    shapes, _, _, truth = CASES[case]
    return [first + step * np.arange(n) for n, step, first in zip(shapes[name][0], *truth[name], strict=True)]


def check_vtk(need, reader, case, arrays):
    seen = seen_by_vtk(need, reader.GetOutputDataObject(0))
    assert seen.keys() == arrays.keys()
    for name, x in arrays.items():
        assert seen[name][0].tolist() == x.ravel().tolist()
        points = np.meshgrid(*[[0]] * (3 - x.ndim), *positions(case, name), indexing="ij")
        np.testing.assert_allclose(seen[name][1], np.stack(points, -1).reshape(-1, 3), atol=1e-12)


@pytest.fixture(autouse=True)
def h5py(need):
    return need("h5py")


@pytest.mark.parametrize("case", CASES)
def test_vtk_and_xarray_find_each_value_in_its_place(comm, shared_path, need, case):
    path, arrays = shared_path / "a.h5", arrays_of(case)
    dg.save(path, spread(comm, arrays), {"step": 3}, *CASES[case][1:3])
    reader = need("vtkmodules.vtkIOHDF").vtkHDFReader()
    reader.SetFileName(str(path))
    reader.Update()
    check_vtk(need, reader, case, arrays)
    with need("xarray").open_dataset(path, engine="netcdf4") as file:
        assert list(file) == list(arrays) and file.attrs["meta"] == '{"step":3}'
        for name, x in arrays.items():
            assert_identical(file[name].values, x)
            assert "".join(dim[0] for dim in file[name].dims) == "zyx"[-x.ndim :]
            for dim, expected in zip(file[name].dims, positions(case, name), strict=True):
                np.testing.assert_allclose(file[dim].values, expected)


@pytest.mark.parametrize("case", ["1-D", "2-D", "3-D", "staggered", "thin (3, 1, 5)"])
def test_vtk_and_xarray_read_a_restarted_series(comm, shared_path, need, case):
    steps = {time: arrays_of(case, seed) for seed, time in enumerate([0, 0.1, 1 / 3])}
    for time, arrays in steps.items():
        series = dg.Series(comm, shared_path / "é <r&n>", *CASES[case][1:3])
        series.write(time, spread(comm, arrays))
    reader = need("vtkmodules.vtkIOXdmf2").vtkXdmfReader()
    reader.SetFileName(series.index)
    reader.UpdateInformation()
    key = need("vtkmodules.vtkCommonExecutionModel").vtkStreamingDemandDrivenPipeline.TIME_STEPS()
    assert list(reader.GetOutputInformation(0).Get(key)) == list(steps)
    for time, arrays in steps.items():
        reader.UpdateTimeStep(time)
        check_vtk(need, reader, case, arrays)
    xarray = need("xarray")
    run = xarray.concat([xarray.load_dataset(path) for path in series.paths], "time", data_vars="all")
    assert run.time.values.tolist() == list(steps)
    for name in arrays:
        assert_identical(run[name].values, np.stack([step[name] for step in steps.values()]))


def test_fields_that_vtk_lacks_do_not_hide_the_others(comm, shared_path, need):
    shapes = {"c": ((4, 5), "c8"), "h": ((4, 5), "f2"), "many": ((2, 2, 4, 5), "f4"), "none": ((0, 5), "f4")}
    arrays = arrays_of("2-D")
    fields = spread(comm, {name: np.ones(*kind) for name, kind in shapes.items()} | arrays)
    spacing, origin = (1, 1, 0.1, 0.2), (0, 0, 3, 4)
    series = dg.Series(comm, shared_path / "run", spacing, origin)
    series.write(0, fields)
    readers = need("vtkmodules.vtkIOHDF").vtkHDFReader(), need("vtkmodules.vtkIOXdmf2").vtkXdmfReader()
    for reader, path in zip(readers, [*series.paths, series.index], strict=True):
        reader.SetFileName(path)
        reader.Update()
        check_vtk(need, reader, "2-D", arrays)


@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"zlib": True, "chunksizes": (2, 3), "fletcher32": True},
        {"_FillValue": -999.0},
        {"_FillValue": None, "missing_value": 1e20, "dtype": "f4"},
        {"dtype": "i2", "scale_factor": 0.25, "add_offset": 10.0, "_FillValue": -1},
        {"dtype": "i2", "scale_factor": np.float32(0.1), "_FillValue": -1, "zlib": True},
        {"dtype": "i1", "_Unsigned": "true", "scale_factor": 0.125, "_FillValue": np.int8(-1)},
    ],
    ids=lambda encoding: " ".join(encoding),
)
def test_a_netcdf_variable_loads_as_in_xarray(comm, tmp_path, need, encoding):
    xarray, path, x = need("xarray"), tmp_path / "a.nc", np.arange(30.0).reshape(5, 6)
    x[1, 2] = np.nan
    data = xarray.Dataset({"t": (("time", "lon"), x)}, {"lon": np.arange(6) / 2})
    data.t.encoding = encoding
    data.to_netcdf(path, engine="netcdf4", unlimited_dims=["time"] * ("zlib" in encoding))
    found = dg.load(comm, path).gather(None)
    np.testing.assert_array_equal(found, xarray.load_dataset(path).t.values, strict=True)
    np.testing.assert_allclose(found, x, rtol=1e-6)

"""A save under a name that promises another format warns."""

import os
import warnings

import numpy as np
import pytest

import distgpu as dg
from distgpu import fhe
from tests.array.test_npy import npy_bytes, put
from tests.cli.running import call
from tests.fhe.samples import TOY, keys, stream
from tests.gaussians.ply_samples import fields_of, on_device, scene_columns

pytestmark = [pytest.mark.mpi, pytest.mark.once, pytest.mark.filterwarnings("error")]

# For each save: what it says that it writes, its own suffix, and some that it must not take quietly.
SAVES = {
    "array": ("npy format", ".npy", [".h5", ".NPZ", ".vtk", ".npy.gz", ".ply"]),
    "fields": ("HDF5", ".h5", [".npy", ".vti", ".xdmf"]),
    "scene": ("PLY", ".PLY", [".html", ".gltf", ".npy"]),
    "checkpoint": ("checkpoint", ".ckpt", [".ply", ".splat", ".spz", ".pt"]),
    "items": ("ciphertexts", ".ct", [".npz"]),
    "list": ("compressed list", ".list", [".zip"]),
    "secret": ("secret key", ".key", [".pem"]),
    "key": ("compression key", ".key", [".npy"]),
    "dkey": ("decompression key", ".key", [".json"]),
}
COLLECTIVE = list(SAVES)[:5]


@pytest.fixture(scope="module")
def saves(comm, need):
    need("h5py")
    g = dg.Gaussians(comm, **on_device(comm, fields_of(scene_columns(3))))
    return {
        "array": dg.zeros(comm, 7, "f4").save,
        "fields": lambda path: dg.save(path, {"a": dg.zeros(comm, 7, "f4")}),
        "scene": g.save,
        "checkpoint": g.save_checkpoint,
        "items": lambda path: fhe.save_items(comm, path, []),
        "list": fhe.CompressedList(TOY, stream("list", 5), [("boolean", 1)]).save,
        **{name: key.save for name, key in zip(("secret", "key", "dkey"), keys(comm), strict=True)},
    }


@pytest.mark.parametrize("kind", SAVES)
def test_only_the_name_of_another_format_warns(shared_path, tmp_path, saves, kind):
    (contents, own, others), folder = SAVES[kind], shared_path if kind in COLLECTIVE else tmp_path
    for suffix in (own, "", ".dat", ".0007", ".h5.bak"):
        saves[kind](folder / f"a{suffix}")
    for suffix in others:
        with pytest.warns(UserWarning, match=contents) as caught:
            saves[kind](folder / f"a{suffix}")
        assert [warning.filename for warning in caught] == [__file__]
        assert (folder / f"a{suffix}").read_bytes() == (folder / "a").read_bytes()


@pytest.mark.parametrize("kind", COLLECTIVE)
def test_a_warning_that_is_an_error_on_any_rank_stops_all(comm, shared_path, saves, kind):
    path = put(comm, shared_path / "a.csv", b"old")
    with pytest.raises(UserWarning):
        saves[kind](path)
    action = "error" if comm.rank == comm.size - 1 else "ignore"
    with warnings.catch_warnings(action=action), pytest.raises((UserWarning, dg.Error), match="will hold"):
        saves[kind](path)
    assert (os.listdir(shared_path), path.read_bytes()) == (["a.csv"], b"old")


def test_the_commands_warn_too(comm, capsys, shared_path):
    array = put(comm, shared_path / "a.npy", npy_bytes(np.arange(5, dtype="f4")))
    key = put(comm, shared_path / "a.key", keys(comm)[1].to_bytes())
    fhe.save_items(comm, shared_path / "a.ct", [])
    compress = "fhe", "compress", key, shared_path / "a.ct"
    for number, command in enumerate([("scan", array), compress, (*compress, "--tfhe-rs")]):
        out = shared_path / f"{number}.csv"
        assert call(comm, capsys, *command, out)[0] == 2 and not out.exists()
        with warnings.catch_warnings(action="always", category=UserWarning):
            status, _, errors = call(comm, capsys, *command, out)
        assert (status, errors.count("\n")) == (0, 1) and f"warning: {out} will hold" in errors

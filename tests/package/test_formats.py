"""Stored files of version 1 are still read, and still what is written.

Those of checkpoints are in tests/gaussians, those of ciphertexts in tests/fhe, and benchmark runs in docs.
"""

import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import distgpu as dg
from distgpu.comm.transports import _site
from distgpu.kernel._cache import compiled
from tests.gaussians.scenes import assert_same_bits, spread

pytestmark = pytest.mark.once

STORED = Path(__file__).with_name("version-1")

CROSSOVERS = {"allreduce": [(0, "staged"), (65536, "composed")], "bcast": [(0, "direct")]}
SITE = "Open MPI 5.0.7, cuda, a GPU"
FIELDS = {
    **{
        name: np.arange(2 * np.prod(shape), dtype="f4").reshape(2, *shape) / 8
        for name, shape in (("means", (3,)), ("log_scales", (3,)), ("quats", (4,)))
    },
    "logit_opacities": np.array([-1, 2], "f4"),
    "id": np.array([1, 2**40], "i8"),
    "velocity": np.array([[[1, 2]], [[3, 0.5]]], "f2"),
}


def test_the_site_file(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTGPU_SITE_FILE", str(tmp_path / "site.json"))
    assert _site.save_site(SITE, CROSSOVERS).read_bytes() == (STORED / "site.json").read_bytes()
    monkeypatch.setenv("DISTGPU_SITE_FILE", str(STORED / "site.json"))
    assert _site.load_site(SITE) == (CROSSOVERS, False)


def test_an_entry_of_the_kernel_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTGPU_CACHE_DIR", str(tmp_path))
    compiled(SimpleNamespace(identity="a compiler", compile=lambda *_: b"a binary"), "a source", "kernel")
    (entry,) = tmp_path.iterdir()
    assert entry.read_bytes() == (STORED / entry.name).read_bytes()
    assert compiled(SimpleNamespace(identity="a compiler"), "a source", "kernel") == b"a binary"


def test_the_comments_that_describe_extra_fields_in_a_ply_file(comm, tmp_path):
    spread(comm, FIELDS).save(tmp_path / "fields.ply")
    assert (tmp_path / "fields.ply").read_bytes() == (STORED / "fields.ply").read_bytes()
    assert_same_bits(dg.Gaussians.load(comm, STORED / "fields.ply").gather(), FIELDS)


def test_pickles_of_the_released_classes(need):
    need("torch")
    things = pickle.loads((STORED / "classes.pickle").read_bytes())
    y = np.ones(2)
    things["kernel"](2, things["parameter"], np.arange(2.0), y)
    assert y.tolist() == [1, 11] and things["strategy"].cap_max == 77
    kinds = dg.MismatchError, dg.FormatError, dg.Timeout, dg.CompileError, ValueError, np.exceptions.AxisError
    assert all(map(isinstance, things["errors"], kinds)) and "negative length" in str(things["errors"][4])

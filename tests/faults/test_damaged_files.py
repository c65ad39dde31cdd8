"""Damaged .npy and site files. Those of scenes and checkpoints are in tests/gaussians."""

import io
import json
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distgpu as dg
from distgpu.comm.transports import _site
from distgpu.comm.transports._protocol import Job
from distgpu.comm.transports._routes import Routes
from tests.gaussians.test_files_damaged import attempt, damaged

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def no_wait_for_time_stamps(monkeypatch):
    """Hundreds of files are read as soon as they are written."""
    monkeypatch.setattr("distgpu.files._source._TICK", 0)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def loads_as_in_numpy_or_is_refused(comm, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of odd escapes and dtype names.
        if (a := attempt(dg.load, comm, path)) is not None:
            expected = np.load(path)
            assert a.shape == expected.shape and a.dtype == expected.dtype.newbyteorder("=")
            assert not a.size or a.local.tobytes() == expected.astype(a.dtype).tobytes()


@pytest.fixture(scope="module")
def host():
    with dg.init("host") as comm:
        yield comm


ARRAYS = [np.arange(12.0).reshape(3, 4), np.arange(12, dtype=">i2").reshape(2, 3, 2).T, np.ones(3, "f4,u1")]


@settings(max_examples=200)
@given(content=st.sampled_from(list(map(npy, ARRAYS))).flatmap(damaged))
def test_a_damaged_npy_file(host, tmp_path, content):
    (tmp_path / "a.npy").write_bytes(content)
    loads_as_in_numpy_or_is_refused(host, tmp_path / "a.npy")


LENGTHS = st.sampled_from([0, 0, 1, 2, 3, -1, 2**31, 2**40, 2**62, 2**63, 10**30, 1.5, None, True])
NAMES = st.sampled_from(
    "<f4 >f8 |u1 |b1 <c8 <M8[ns] <M8 |O |S0 |S3 <U0 |V0 |V2147483647 |V99999999999 T f4,f4 (2,)f4 x".split()  # noqa: SIM905
)
DESCRIPTIONS = st.recursive(
    NAMES | LENGTHS,
    lambda inner: (
        st.lists(st.tuples(st.sampled_from(["a", "b", "", 1]), inner), max_size=2) | st.tuples(inner, LENGTHS)
    ),
    max_leaves=3,
)


@settings(max_examples=400)
@given(
    descr=NAMES | DESCRIPTIONS,
    shape=st.lists(LENGTHS, min_size=1, max_size=3).map(tuple) | st.just((1,) * 70),
    order=st.booleans(),
)
def test_an_npy_header_that_parses_and_makes_no_sense(host, tmp_path, descr, shape, order):
    text = repr({"descr": descr, "fortran_order": order, "shape": shape}).encode() + b"\n"
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + bytes(512))
    loads_as_in_numpy_or_is_refused(host, tmp_path / "a.npy")


SITE = {"version": 1, "sites": {"here": {"allreduce": [[0, "staged"], [4096, "composed"]]}}}
VALUES = st.recursive(
    st.sampled_from([0, 1, -1, 1e99, float("nan"), None, "direct", "0", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("allreduce"), inner),
)
SITE_FILES = (
    damaged(json.dumps(SITE, indent=1).encode())
    | VALUES.map(lambda table: json.dumps({"version": 1, "sites": {"here": table}}).encode())
    | st.just(b"[" * 100_000)
)


@settings(max_examples=200)
@given(content=SITE_FILES)
def test_a_damaged_site_file_gives_a_warning_or_usable_routes(host, tmp_path, monkeypatch, content):
    (tmp_path / "site.json").write_bytes(content)
    monkeypatch.setenv("DISTGPU_SITE_FILE", str(tmp_path / "site.json"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tuned = attempt(lambda *_: _site.load_site("here")[0], host, None)
    assert not caught or (tuned == {} and "site.json" in str(caught[0].message))
    routes = Routes(tuned={host._device: tuned})
    jobs = [Job("allreduce", host._device, "run", nbytes) for nbytes in (0, 1 << 40)]
    assert set(map(routes.preferred, jobs)) <= set(_site.ROUTES)

"""Whatever happens to a file, a load gives whole rows or one line of FormatError, and allocates little."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import distgpu as dg
from distgpu.gaussians._files import read_checkpoint, read_scene, write_scene
from tests.gaussians import ply_samples as samples
from tests.gaussians.ply_samples import assert_same_bits, ply_bytes, scene_columns

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error")]

SEEDED = settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@pytest.fixture(autouse=True)
def no_wait_for_time_stamps(monkeypatch):
    """Hundreds of files are read as soon as they are written."""
    monkeypatch.setattr("distgpu.files._source._TICK", 0)


NOTED = scene_columns(6) | {"v_0": np.ones(6, "f4"), "v_1": np.ones(6, "f4")}
FILES = {
    "binary.ply": ply_bytes(NOTED, comments=["distgpu field v float16 2"]),
    "double.ply": ply_bytes({k: v.astype("f8") for k, v in scene_columns(6, 0).items()}, byte_order=">"),
    "text.ply": ply_bytes(scene_columns(6, 0) | {"id": np.arange(6, dtype="u1")}, text=True),
    "compressed.ply": samples.compressed_bytes(*samples.compressed_tables(6)),
    "compressed-text.ply": samples.compressed_bytes(*samples.compressed_tables(6, False, 0), text=True),
    "rows.splat": np.random.default_rng(0).bytes(6 * 32),
}
WORDS = b"""0 -1 7 256 1e99 4000000000 999999999999999999 nan inf float double uchar uint int64 list vertex
    chunk sh x opacity f_rest_0 means packed_position element property comment end_header ascii bool
    \xff""".split()
NON_NUMBERS = [b"\x01\x00\x80\x7f", b"\x00\x00\x80\xff", b"\xff\xff\x7f\x7f"]


@st.composite
def damaged(draw, content):
    """`content` after a few cuts, overwritten bytes, replaced words, and lost or repeated lines."""
    for _ in range(draw(st.integers(1, 3))):
        kind = draw(st.sampled_from(["cut", "overwrite", "word", "word", "lose", "repeat"]))
        at = draw(st.integers(0, len(content)))
        if kind == "cut":
            content = content[:at]
        elif kind == "overwrite":
            patch = draw(st.binary(min_size=1, max_size=4) | st.sampled_from(NON_NUMBERS))
            content = content[:at] + patch + content[at + len(patch) :]
        else:
            lines = content.split(b"\n")
            line = at % len(lines)
            words = lines[line].split(b" ")
            words[draw(st.integers(0, len(words) - 1))] = draw(st.sampled_from(WORDS))
            lines[line : line + 1] = {"word": [b" ".join(words)], "lose": [], "repeat": [lines[line]] * 2}[
                kind
            ]
            content = b"\n".join(lines)
    return content


def attempt(read, comm, path):
    """The fields, or None if the file is refused as it should be."""
    tracemalloc.start()
    try:
        return read(comm, path)
    except dg.FormatError as error:
        assert str(error).startswith(str(path)) and str(error).isprintable()
        return None
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**24


@pytest.mark.parametrize("name", FILES)
@SEEDED
@given(data=st.data())
def test_a_damaged_scene_is_refused_or_loads_and_can_be_saved(comm, tmp_path, name, data):
    path = tmp_path / name
    path.write_bytes(data.draw(damaged(FILES[name])))
    if loaded := attempt(read_scene, comm, path):
        fields, origin = loaded
        assert len({len(rows) for rows in fields.values()}) == 1
        write_scene(comm, tmp_path / "out.compressed.ply", fields, origin)
        write_scene(comm, tmp_path / "out.ply", fields, origin)
        assert_same_bits(read_scene(comm, tmp_path / "out.ply")[0], fields)


STORED = Path(__file__).with_name("version-1.checkpoint")


@SEEDED
@given(data=st.data())
def test_a_damaged_checkpoint_is_refused_unless_only_padding_changed(comm, tmp_path, data):
    (tmp_path / "a").write_bytes(data.draw(damaged(STORED.read_bytes())))
    if loaded := attempt(read_checkpoint, comm, tmp_path / "a"):
        fields, *rest = read_checkpoint(comm, STORED)
        assert_same_bits(loaded[0], fields)
        assert list(loaded[1:]) == rest

"""Every form of scene file loads as the clean one, and each rank gets its own rows."""

import tracemalloc

import numpy as np
import pytest

from distgpu.gaussians._files import read_scene, write_scene
from tests.gaussians import ply_samples as samples
from tests.gaussians.ply_samples import assert_same_bits, fields_of, ply_bytes, put, scene_columns, share

pytestmark = [pytest.mark.mpi, pytest.mark.once]


def edit_header(data, old, new):
    header, mark, body = data.partition(b"end_header\n")
    return (header + mark).replace(old, new) + body


def spaced_text(columns):
    header, mark, body = ply_bytes(columns, text=True).partition(b"end_header\n")
    return header + mark + b"\n  " + body.replace(b" ", b" \t").replace(b"\n", b" \n\n")


CAMERA = [("camera", np.ones(2, [("focal", "f8"), ("id", "u1")]))]
FACES = [("face", np.array([([0, 1, 2],)], [("vertex_indices", "i4", 3)]))]
FORMS = {
    "clean": ply_bytes,
    "big-endian": lambda c: ply_bytes(c, byte_order=">"),
    "ascii": lambda c: ply_bytes(c, text=True),
    "ascii with CRLF": lambda c: ply_bytes(c, text=True).replace(b"\n", b"\r\n"),
    "ascii with CR": lambda c: ply_bytes(c, text=True).replace(b"\n", b"\r"),
    "ascii with no last newline": lambda c: ply_bytes(c, text=True).rstrip(),
    "ascii with blank lines and tabs": spaced_text,
    "ascii with a byte-order mark": lambda c: b"\xef\xbb\xbf" + ply_bytes(c, text=True),
    "ascii among other elements": lambda c: ply_bytes(c, CAMERA, FACES, text=True),
    "CRLF header": lambda c: edit_header(ply_bytes(c), b"\n", b"\r\n"),
    "comments": lambda c: ply_bytes(c, comments=["element vertex 5", "not the end_header"], obj_info=["a"]),
    "double": lambda c: ply_bytes({name: values.astype("f8") for name, values in c.items()}),
    "sized type names": lambda c: edit_header(ply_bytes(c), b"float", b"float32"),
    "sorted properties": lambda c: ply_bytes(dict(sorted(c.items()))),
    "among other elements": lambda c: ply_bytes(c, CAMERA, FACES),
    "newline after the rows": lambda c: ply_bytes(c) + b"\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_loads_as_the_clean_file(comm, shared_path, form):
    for count in (0, 2, 23):
        columns = scene_columns(count, rest=24)
        columns["opacity"][:2] = [np.inf, -np.inf][:count]
        fields, _ = read_scene(comm, put(comm, shared_path / "a.ply", FORMS[form](columns)))
        assert_same_bits(fields, share(comm, fields_of(columns)))


@pytest.mark.parametrize("rest", [0, 9, 24, 45, 72])
def test_colours_of_each_degree_arrive_with_the_channel_last(comm, shared_path, rest):
    columns = scene_columns(11, rest)
    fields, _ = read_scene(comm, put(comm, shared_path / "a.ply", ply_bytes(columns)))
    assert_same_bits(fields, share(comm, fields_of(columns)))


@pytest.mark.parametrize("text", [False, True])
def test_rows_stay_in_order_across_many_pieces(comm, shared_path, monkeypatch, text):
    monkeypatch.setattr("distgpu.gaussians._files._pieces.PIECE_BYTES", 700)
    monkeypatch.setattr("distgpu.gaussians._files._ply_text.PIECE_BYTES", 700)
    columns = scene_columns(203)
    columns["x"][:100] = 0  # Short lines, so that equal parts of the text hold unequal numbers of rows.
    fields, _ = read_scene(comm, put(comm, shared_path / "a.ply", ply_bytes(columns, text=text)))
    assert_same_bits(fields, share(comm, fields_of(columns)))
    write_scene(comm, shared_path / "b.ply", fields)
    assert (shared_path / "b.ply").read_bytes() == ply_bytes(columns)


@pytest.mark.parametrize("text", [False, True])
def test_a_converted_nan_is_the_canonical_one(comm, shared_path, text):
    columns = {name: values.astype("f8") for name, values in scene_columns(6).items()}
    columns["x"] = np.full(6, 0xFFF8_1234_0000_0000, "u8").view("f8")
    data = ply_bytes(columns, text=text)
    if text:
        data = edit_header(data, b"double", b"float").replace(b"nan", b"-nan")
    fields, _ = read_scene(comm, put(comm, shared_path / "a.ply", data))
    assert (fields["means"].view("u4")[:, 0] == 0x7FC0_0000).all()


def assert_close(found, expected, tolerance):
    assert set(found) == set(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, tolerance, tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("count", "colour_bounds", "rest", "options"),
    [
        (700, True, 9, {}),
        (256, False, 0, {}),
        (2, True, 45, {"byte_order": ">"}),
        (300, True, 9, {"text": True}),
        (0, True, 0, {}),
    ],
)
def test_compressed_ply_decodes_as_described(
    comm, shared_path, monkeypatch, count, colour_bounds, rest, options
):
    monkeypatch.setattr("distgpu.gaussians._files._pieces.PIECE_BYTES", 1600)
    tables = samples.compressed_tables(count, colour_bounds, rest)
    path = put(comm, shared_path / "a.ply", samples.compressed_bytes(*tables, **options))
    assert_close(read_scene(comm, path)[0], share(comm, fields_of(samples.decompress(*tables))), 1e-7)


def test_an_sh_element_without_properties_is_degree_0_as_gsplat_writes_it(comm, shared_path):
    tables = samples.compressed_tables(5, rest=0)
    data = samples.compressed_bytes(*tables).replace(b"end_header", b"element sh 5\nend_header")
    fields, _ = read_scene(comm, put(comm, shared_path / "a.ply", data))
    assert_close(fields, share(comm, fields_of(samples.decompress(*tables))), 1e-7)


def test_splat_decodes_as_described(comm, shared_path):
    rng = np.random.default_rng(1)
    floats, levels = rng.uniform(0.01, 2, (256, 6)).astype("<f4"), rng.integers(0, 256, (256, 8), "u1")
    levels[:, 3] = np.arange(256)
    path = put(comm, shared_path / "a.SPLAT", np.hstack([floats.view("u1"), levels]).tobytes())
    expected = {
        "means": floats[:, :3],
        "log_scales": np.log(floats[:, 3:].astype("f8")),
        "quats": levels[:, 4:] / 128 - 1,
        "logit_opacities": samples.logit(levels[:, 3] / 255),
        "sh0": (levels[:, None, :3] / 255 - 0.5) / samples.SH_DEGREE_0,
        "shN": np.zeros((256, 0, 3)),
    }
    expected = {name: values.astype("f4") for name, values in expected.items()}
    assert_close(read_scene(comm, path)[0], share(comm, expected), 1e-7)


def test_a_rank_needs_little_memory_beyond_its_share(comm, shared_path):
    count, width = 100_000, 59 * 4
    header = ply_bytes(scene_columns(0, 45)).replace(b"vertex 0", b"vertex %d" % count)
    path = put(comm, shared_path / "a.ply", header + bytes(count * width))
    tracemalloc.start()
    try:
        write_scene(comm, path, read_scene(comm, path)[0])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < count * width / comm.size + 4 * 2**20


@pytest.mark.parametrize("name", ["playbot-31000-sh0", "playbot-8406-sh2", "train-3", "all-opaque"])
def test_a_real_scene_loads_as_plyfile_reads_it_and_saves_to_the_same_bytes(comm, data, shared_path, name):
    path = data / "splats" / f"{name}.ply"
    fields, origin = read_scene(comm, path)
    assert_same_bits(fields, share(comm, fields_of(samples.ply_columns(path))))
    write_scene(comm, shared_path / "a.ply", fields, origin)
    assert (shared_path / "a.ply").read_bytes() == path.read_bytes()


def test_a_real_compressed_scene_has_its_known_dead_and_opaque_rows(comm, data):
    logits = read_scene(comm, data / "splats/biker.compressed.ply")[0]["logit_opacities"]
    counts = np.array([len(logits), (logits <= samples.logit(0.005)).sum(), np.isposinf(logits).sum()])
    assert comm.mpi.allreduce(counts).tolist() == [152_746, 141, 198]


def test_a_real_splat_matches_its_plain_twin(comm, data):
    fields, _ = read_scene(comm, data / "splats/train-3.splat")
    twin = share(comm, fields_of(samples.ply_columns(data / "splats/train-3.ply")))
    twin["quats"] = twin["quats"] / np.linalg.norm(twin["quats"], axis=1, keepdims=True)
    for name, tolerance in {"means": 1e-6, "log_scales": 1e-6, "quats": 0.01, "sh0": 0.02}.items():
        np.testing.assert_allclose(fields[name], twin[name], atol=tolerance, err_msg=name)

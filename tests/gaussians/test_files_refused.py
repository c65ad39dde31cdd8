"""A file that is no scene, or is damaged, raises on every rank and names the cause."""

import gzip

import numpy as np
import pytest

import distgpu as dg
from distgpu.gaussians._files import read_scene
from tests.gaussians.ply_samples import compressed_bytes, compressed_tables, ply_bytes, put, scene_columns

pytestmark = [pytest.mark.mpi, pytest.mark.once]

COLUMNS = scene_columns(20)
CLEAN, TEXT = ply_bytes(COLUMNS), ply_bytes(COLUMNS, text=True)
CHUNK, VERTEX, SH = compressed_tables(300)
COMPRESSED = compressed_bytes(CHUNK, VERTEX, SH)


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


def first(columns, count):
    return {name: values[:count] for name, values in columns.items()}


CASES = {
    "cloud.ply": (ply_bytes({k: COLUMNS[k] for k in "xyz"}), "point cloud.*scale_0.*rot_3, opacity, f_dc_0"),
    "gap.ply": (ply_bytes(without(COLUMNS, "scale_1")), "lacks the properties scale_1"),
    "no-opacity.ply": (ply_bytes(without(COLUMNS, "opacity")), "lacks the properties opacity$"),
    "no-green.ply": (ply_bytes(without(COLUMNS, "f_dc_1")), "lacks the properties f_dc_1$"),
    "odd-rest.ply": (ply_bytes(without(COLUMNS, "f_rest_8")), "8 f_rest properties"),
    "gap-in-rest.ply": (CLEAN.replace(b"f_rest_4", b"f_rest_9"), "lacks the properties f_rest_4"),
    "quantised.ply": (ply_bytes(COLUMNS | {"opacity": np.ones(20, "u1")}), "opacity is uint8"),
    "clash.ply": (ply_bytes(COLUMNS | {"means": np.ones(20)}), "means has the name of another field"),
    "twice.ply": (CLEAN.replace(b"float y", b"float x"), "property x twice"),
    "list.ply": (CLEAN.replace(b"float x", b"list uchar float x"), "x is a list"),
    "mesh.ply": (CLEAN.replace(b"vertex", b"face"), "no vertex element"),
    "cut.ply": (CLEAN[:-5], f"truncated.* {len(CLEAN):,} bytes.* {len(CLEAN) - 5:,}"),
    "cut-header.ply": (CLEAN[:100], "truncated.*before end_header"),
    "huge.ply": (CLEAN.replace(b"vertex 20", b"vertex 999999999999999"), "truncated"),
    "small.ply": (CLEAN.replace(b"vertex 20", b"vertex 19"), "more rows than declared"),
    "negative.ply": (CLEAN.replace(b"vertex 20", b"vertex -20"), "line 3 .*vertex -20"),
    "type.ply": (CLEAN.replace(b"float z", b"real z"), "line 6 .*real z"),
    "format.ply": (CLEAN.replace(b"little", b"middle"), "line 2 .*middle"),
    "endless.ply": (b"ply\n" + b"comment a\n" * 110_000, "no end_header"),
    "huge-text.ply": (TEXT.replace(b"vertex 20", b"vertex 999999999999999"), "truncated.* has 20"),
    "small-text.ply": (TEXT.replace(b"vertex 20", b"vertex 19"), "more rows than declared"),
    "cut-text.ply": (TEXT.rsplit(maxsplit=2)[0], "row 20 has 21 values, and the header declares 23"),
    "comma.ply": (TEXT.rsplit(maxsplit=1)[0] + b" 0,5\n", "row 20 has '0,5' for rot_3"),
    "thin-text.ply": (TEXT.partition(b"end_header")[0] + b"end_header\n" + b"1\n" * 20, "too short"),
    "cut.compressed.ply": (COMPRESSED[:-1], "truncated"),
    "few-chunks.ply": (compressed_bytes(first(CHUNK, 1), VERTEX, SH), "300 rows need 2 chunks"),
    "few-sh.ply": (compressed_bytes(CHUNK, VERTEX, first(SH, 299)), "sh element has 299 rows"),
    "no-bound.ply": (compressed_bytes(without(CHUNK, "max_g"), VERTEX, SH), "chunk element.*max_g"),
    "no-word.ply": (compressed_bytes(CHUNK, without(VERTEX, "packed_scale"), SH), "packed_scale"),
    "cut.splat": (bytes(70), "truncated: 70 bytes"),
    "empty.ply": (b"", "empty"),
    "notes.txt": (b"plywood\n", "not a scene file"),
    "pointer.splat": (b"version https://git-lfs".ljust(128), "git lfs pull"),
    "scene.ply.gz": (gzip.compress(CLEAN, mtime=0), "unpack it"),
    "spz-inside.ply": (gzip.compress(b"NGSP" + bytes(40), mtime=0), "version 0 of SPZ"),
    "sog-inside.ply": (b"PK\x03\x04" + bytes(26) + b"means_l.webp", "zip archive is truncated"),
    "ksplat-inside.ply": (b"\x00\x01" + bytes(5000), r"\.ksplat .*convert it to PLY"),
    "a.ksplat": (b"anything", r"\.ksplat .*convert it to PLY"),
    "meta.json": (b"{}", "does not describe a SOG scene"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_names_the_file_and_the_cause(comm, shared_path, name):
    content, cause = CASES[name]
    with pytest.raises(dg.FormatError, match=f"{name}: .*{cause}"):
        read_scene(comm, put(comm, shared_path / name, content))


def test_a_missing_file_and_a_directory_raise_the_usual_errors(comm, shared_path):
    with pytest.raises(FileNotFoundError, match=r"cannot read .*absent\.ply"):
        read_scene(comm, shared_path / "absent.ply")
    with pytest.raises(IsADirectoryError, match="directory"):
        read_scene(comm, shared_path)


def test_a_real_point_cloud_is_named(comm, data):
    with pytest.raises(dg.FormatError, match="point cloud"):
        read_scene(comm, data / "splats/point-cloud.ply")

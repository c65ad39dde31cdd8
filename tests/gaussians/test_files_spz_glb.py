"""SPZ and GLB: other programs' files, files made from the descriptions, and what a save writes."""

import gzip
import hashlib
import json
import struct
import sys

import ml_dtypes
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import distgpu as dg
from distgpu.gaussians._files import read_scene, write_scene
from tests.gaussians import spz_glb_samples as samples
from tests.gaussians.ply_samples import (
    assert_same_bits,
    fields_of,
    on_device,
    ply_bytes,
    ply_columns,
    put,
    scene_columns,
    share,
    uneven_share,
)
from tests.gaussians.spz_glb_samples import KHR, assert_alike, looks, whole

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error")]

ABOUT_X, ABOUT_Z = np.diag([1.0, -1, -1]), np.diag([-1.0, -1, 1])


@pytest.fixture
def zstd(need):
    need("zstandard")


def scene(count=330, rest=45, seed=0):
    fields = fields_of(scene_columns(count, rest, seed))
    fields["shN"] = fields["shN"] / np.float32(3.2)
    return {name: np.ascontiguousarray(rows) for name, rows in fields.items()}


def load(comm, path, **options):
    return whole(comm, read_scene(comm, path, **options)[0])


def save(comm, path, fields, **options):
    return write_scene(comm, path, on_device(comm, uneven_share(comm, fields)), **options)


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "decoded", "turn"),
    [("v3.spz", "spz.ply", False), ("v4.spz", "spz.ply", False), ("scene.glb", "source.ply", True)],
)
def test_splat_transforms_files_load_as_it_decodes_them(comm, zstd, data, name, decoded, turn):
    expected = fields_of(ply_columns(data / "splats/forms" / decoded))
    assert_alike(looks(load(comm, data / "splats/forms" / name, turn=turn)), looks(expected), 2e-6)


@pytest.mark.once
def test_an_spz_in_its_makers_frame_equals_its_ply(comm, data):
    found, expected = (
        load(comm, data / "splats/train-3.spz"),
        fields_of(ply_columns(data / "splats/train-3.ply")),
    )
    assert_alike(found, {k: expected[k] for k in ("means", "sh0", "shN")}, means=2**-13, sh0=0.014, shN=0.07)
    assert_alike(looks(found), looks(expected), 0.04, colours=0.15)


@pytest.mark.once
@pytest.mark.parametrize(
    ("version", "degree", "options", "turned"),
    [
        (2, 1, {}, True),
        (3, 0, {"zipped": False}, True),
        (3, 2, {"records": samples.frame_record(6)}, False),
        (4, 4, {"records": samples.frame_record(4)}, True),
        (4, 0, {"records": samples.frame_record(6)}, False),
    ],
)
def test_each_form_of_spz_loads(comm, zstd, shared_path, monkeypatch, version, degree, options, turned):
    monkeypatch.setattr("distgpu.gaussians._files._pieces.PIECE_BYTES", 250)
    arrays = samples.spz_arrays(41, degree, version)
    path = put(comm, shared_path / "a.dat", samples.spz_bytes(arrays, degree, version, **options))
    expected = samples.spz_fields(arrays)
    assert_alike(read_scene(comm, path, turn=False)[0], share(comm, expected), 1e-7)
    assert_alike(looks(load(comm, path)), looks(expected, ABOUT_X if turned else None))


@pytest.mark.parametrize(("version", "rest"), [(3, 72), (4, 45), (4, 0)])
def test_an_spz_has_the_nearest_levels_in_its_own_frame(comm, zstd, shared_path, version, rest):
    fields, path = scene(rest=rest), shared_path / "a.spz"
    assert not str(save(comm, path, fields, version=version))
    content = gzip.decompress(path.read_bytes()) if version == 3 else path.read_bytes()
    assert struct.unpack_from("<4sII", content) == (b"NGSP", version, 330)
    found, errors = (
        load(comm, path),
        {"means": 2**-13, "log_scales": 1 / 32, "sh0": 0.5 / 255 / 0.15, "shN": 1 / 16},
    )
    assert_alike(found, {name: fields[name] for name in errors}, **errors)
    assert np.abs(found["shN"] - fields["shN"])[:, :3].max(initial=0) <= 1 / 32
    assert_alike(looks(found), looks(fields), 0.04, opacities=0.5 / 255, colours=0.3)
    unit = fields["quats"] / np.linalg.norm(fields["quats"], axis=1, keepdims=True)
    assert np.abs((unit * found["quats"]).sum(axis=1)).min() > 1 - 3e-6
    assert_alike(looks(load(comm, path, turn=False)), looks(found, ABOUT_X))


@pytest.mark.parametrize(("name", "version"), [("a.spz", 3), ("a.spz", 4), ("a.glb", None)])
def test_the_bytes_do_not_depend_on_the_ranks(comm, need, shared_path, tmp_path, monkeypatch, name, version):
    if version == 4:
        need("zstandard")
    fields = scene() | {"id": np.arange(330)}
    fields["means"][5], fields["shN"][301] = np.nan, np.inf
    write_scene(dg.init("host").split(comm.rank), tmp_path / name, fields, sort=True, version=version)
    monkeypatch.setattr("distgpu.gaussians._files._pieces.PIECE_BYTES", 30_000)
    save(comm, shared_path / name, fields, sort=True, version=version)
    assert (shared_path / name).read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.once
@pytest.mark.parametrize(("reach", "step"), [(0.001, 2**-21), (5, 2**-12), (2047.9, 2**-12), (2048, 2**-11)])
def test_the_steps_of_an_spzs_positions_suit_the_scene(comm, zstd, shared_path, reach, step):
    fields = scene(rest=0)
    fields["means"] *= np.float32(min(reach, 3) / 3)
    fields["means"][-1, 0] = reach
    assert not str(save(comm, shared_path / "a.spz", fields))
    assert step / 4 < np.abs(load(comm, shared_path / "a.spz")["means"] - fields["means"]).max() <= step / 2


@pytest.mark.once
def test_a_save_says_what_it_clamped_and_left_out(comm, zstd, shared_path):
    fields, path = scene() | {"id": np.arange(330)}, shared_path / "a.spz"
    fields["log_scales"][[0, 320]], fields["sh0"][1], fields["shN"][[2, 4, 329], 7] = -12, 9, -2
    fields["quats"][7], fields["means"][9, 1] = np.nan, 1e7
    g = dg.Gaussians(comm, **on_device(comm, uneven_share(comm, fields)))
    g.origin = (1, 2, 3)
    with pytest.warns(UserWarning) as caught:
        g.save(path)
    coarse, losses = (str(warning.message) for warning in caught)
    assert "positions have steps of 0.0625" in coarse
    assert losses == (
        f"{path}: left out id, the origin; clamped shN of 3 rows, the NaNs and infinities of 1 row, "
        "the base colours of 1 row, the means of 1 row, the scales of 2 rows"
    )
    found = load(comm, path)
    assert (found["log_scales"][0, 0], found["logit_opacities"][7], found["means"][9, 1]) == (
        -10,
        -np.inf,
        2**19,
    )


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "omitted", "clamped"),
    [
        ("a.compressed.ply", [], {"shN": 1, "the scales": 2}),
        ("a.splat", ["shN"], {"the base colours": 3}),
        ("a.glb", [], {"the scales": 1}),
    ],
)
def test_the_other_formats_count_their_losses_too(comm, shared_path, name, omitted, clamped):
    fields = scene(9)
    fields["sh0"] /= 2
    fields["log_scales"][:2, 0], fields["sh0"][2:5], fields["shN"][5], fields["means"][8] = (
        (99, -30),
        9,
        5,
        np.inf,
    )
    fields["sh0"][7, 0, 1] = np.nan
    assert save(comm, shared_path / name, fields, sort=True) == (
        omitted,
        clamped | {"the NaNs and infinities": 2},
    )


@pytest.mark.once
def test_a_warning_of_losses_that_is_made_an_error_keeps_the_old_file(comm, shared_path):
    g = dg.Gaussians(comm, **on_device(comm, uneven_share(comm, scene(3) | {"id": np.arange(3)})))
    path = put(comm, shared_path / "a.spz", b"old")
    with pytest.raises(UserWarning, match="left out id"):
        g.save(path, version=3)
    assert path.read_bytes() == b"old"


@pytest.mark.once
def test_an_antialiased_scene_stays_so_through_ply(comm, zstd, shared_path):
    path = put(comm, shared_path / "a.spz", samples.spz_bytes(samples.spz_arrays(0, 1, 3), 1, 3, flags=1))
    write_scene(comm, shared_path / "a.ply", *read_scene(comm, path))
    write_scene(comm, path, *read_scene(comm, shared_path / "a.ply"))
    assert path.read_bytes()[4:15] == bytes([4, 0, 0, 0, 0, 0, 0, 0, 1, 12, 1])
    assert read_scene(comm, path)[0]["shN"].shape == (0, 3, 3)


@pytest.mark.once
def test_without_zstandard_only_version_4_is_refused(comm, zstd, shared_path, monkeypatch):
    save(comm, path := shared_path / "a.spz", scene(5))
    monkeypatch.setitem(sys.modules, "zstandard", None)
    for call in (lambda: load(comm, path), lambda: save(comm, path, scene(5))):
        with pytest.raises(ImportError, match=r"pip install 'distgpu\[spz\]'"):
            call()
    save(comm, path, scene(5), version=3)
    assert len(load(comm, path)["means"]) == 5


@pytest.mark.once
def test_what_could_not_be_loaded_is_not_saved(comm, zstd, shared_path, monkeypatch):
    monkeypatch.setattr("distgpu.gaussians._files._spz_container._SMALL_BYTES", 1000)
    monkeypatch.setattr("distgpu.gaussians._files._glb_write._FILE_LIMIT", 10_000)
    alike = {name: np.repeat(rows, 2000, axis=0) for name, rows in scene(1).items()}
    clash = scene(5) | {"v": np.ones((5, 2), "f8"), "v_1": np.ones(5, "f4")}
    for name, fields, version, cause in [
        ("a.spz", alike, None, "so alike"),
        ("a.spz", scene(5), 2, "version 4 or 3"),
        ("a.ply", scene(5), 3, "has no versions"),
        ("a.glb", alike, None, "holds 4 GiB"),
        ("a.glb", scene(0), None, "at least one row"),
        ("a.glb", clash, None, "both need the attribute _v_1"),
    ]:
        with pytest.raises(ValueError, match=cause):
            save(comm, shared_path / name, fields, version=version)
    assert list(shared_path.iterdir()) == []


def test_a_glb_holds_the_attributes_that_viewers_read(comm, shared_path):
    fields = scene()
    assert not str(save(comm, shared_path / "a.glb", fields))
    content = (shared_path / "a.glb").read_bytes()
    magic, version, size, length = struct.unpack_from("<4sIII", content)
    assert (magic, version, size, length % 4) == (b"glTF", 2, len(content), 0)
    tree, binary = json.loads(content[20 : 20 + length]), content[28 + length :]
    assert hashlib.sha256(binary).hexdigest()[:16] == "0812b8b40216c74f"
    indices = tree["meshes"][0]["primitives"][0]["attributes"]
    assert set(indices) == {*samples.attributes_of(fields), "COLOR_0"} and tree["extensionsUsed"] == [KHR]

    def values(name):
        view = tree["bufferViews"][tree["accessors"][indices[name]]["bufferView"]]
        return np.frombuffer(binary, "<f4", view["byteLength"] // 4, view["byteOffset"]).reshape(330, -1)

    colours = np.stack([values(name) for name in sorted(indices) if "SH_DEGREE" in name], axis=1)
    found = {"means": values("POSITION"), "sh0": colours[:, :1], "shN": colours[:, 1:]}
    found |= {"quats": np.roll(values(f"{KHR}:ROTATION"), 1, 1), "log_scales": np.log(values(f"{KHR}:SCALE"))}
    found["logit_opacities"] = samples.logit(values(f"{KHR}:OPACITY")[:, 0])
    assert_alike(looks(found), looks(fields, ABOUT_Z))
    np.testing.assert_allclose(np.linalg.norm(found["quats"], axis=1), 1, 1e-6)
    position = tree["accessors"][indices["POSITION"]]
    assert [position["min"], position["max"]] == [
        found["means"].min(0).tolist(),
        found["means"].max(0).tolist(),
    ]


@pytest.mark.once
def test_extra_fields_and_the_origin_come_back_from_a_glb(comm, shared_path):
    rng = np.random.default_rng(0)
    kinds = {"a": ("?", ()), "b": ("i1", (7,)), "SCALE": ("f4", (2, 3)), "d": ("i8", (1,)), "e": ("c16", ())}
    kinds |= {"f": (ml_dtypes.bfloat16, (3,)), "red": ("u1", ()), "none": ("f4", (0,))}
    extra = {name: rng.integers(0, 99, (330, *shape)).astype(dtype) for name, (dtype, shape) in kinds.items()}
    g = dg.Gaussians(dg.init("host"), **uneven_share(comm, scene() | extra))
    g.origin = (5e5, 4649776.5, 0)
    g.save(shared_path / "a.glb")
    back = dg.Gaussians.load(g.comm, shared_path / "a.glb")
    found, exact = back.gather(None), extra | {name: scene()[name] for name in ("means", "sh0", "shN")}
    assert_same_bits({name: found[name] for name in exact}, exact)
    assert_alike(looks(found), looks(scene()))
    assert back.origin == g.origin and set(found) == set(g)


@pytest.mark.once
@pytest.mark.parametrize("name", ["a.spz", "a.glb"])
def test_colours_may_be_red_green_and_blue(comm, zstd, shared_path, name):
    fields = {key: rows for key, rows in scene(5).items() if not key.startswith("sh")}
    levels = {"red": 255, "green": 51, "blue": 0}
    save(comm, shared_path / name, fields | {key: np.full(5, level, "u1") for key, level in levels.items()})
    np.testing.assert_allclose(
        load(comm, shared_path / name)["sh0"][4, 0] * 0.2821 + 0.5, [1, 0.2, 0], atol=0.004
    )


def test_a_glb_may_have_several_nodes_with_transforms_and_quantised_attributes(comm, shared_path):
    first, second = scene(23, 72), scene(9, 9, seed=1)
    second["quats"] = np.rint(second["quats"] * 10_000) / np.float32(32767)
    second["logit_opacities"] = samples.logit(np.arange(9, dtype="f4") * 30 / 255)
    small = {f"{KHR}:ROTATION": np.rint(np.roll(second["quats"], -1, 1) * 32767).astype("i2")}
    small |= {f"{KHR}:OPACITY": np.arange(9, dtype="u1")[:, None] * 30, "_ID": np.ones((9, 1), "i2")}
    own = {"_ID": np.zeros((23, 1), "i2"), "_RARE": np.zeros((23, 2), "f4")}
    tree, binary = samples.gltf(samples.attributes_of(first) | own, samples.attributes_of(second) | small)
    inner, outer = Rotation.from_rotvec([[0.3, -1, 2], [1, 0.5, 0.2]])
    matrix = np.block([[outer.as_matrix(), np.array([[1], [2], [3]])], [np.eye(4)[3:]]])
    tree["nodes"][0] |= {"rotation": inner.as_quat().tolist(), "scale": [2, 2, 2], "translation": [0, 1, 0]}
    tree["nodes"] += [{"matrix": matrix.T.ravel().tolist(), "children": [0]}, {"mesh": 1}]
    tree["scenes"][0]["nodes"] = [2, 1]
    with pytest.warns(UserWarning, match="skipped the attributes.*_RARE"):
        found = load(comm, put(comm, shared_path / "a.glb", samples.glb_bytes(tree, binary)))
    linear, shift = ABOUT_Z @ (outer * inner).as_matrix() * 2, ABOUT_Z @ (matrix @ [0, 1, 0, 1])[:3]
    assert_alike(looks({name: rows[:23] for name, rows in found.items()}), looks(first, linear, shift))
    assert_alike(looks({name: rows[23:] for name, rows in found.items()}), looks(second, ABOUT_Z))
    assert found["ID"].tolist() == [0] * 23 + [1] * 9


@pytest.mark.once
def test_a_ply_under_the_name_glb_loads_as_it_is(comm, shared_path):
    path = put(comm, shared_path / "a.glb", ply_bytes(scene_columns(9)))
    assert_same_bits(load(comm, path), fields_of(scene_columns(9)))

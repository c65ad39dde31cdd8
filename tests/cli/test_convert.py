"""`distgpu convert` and `distgpu inspect`."""

import time

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from scipy.special import expit

import distgpu as dg
from tests.cli.running import call, figures
from tests.gaussians.ply_samples import (
    assert_same_bits,
    fields_of,
    ply_bytes,
    ply_columns,
    put,
    scene_columns,
)
from tests.gaussians.spz_glb_samples import assert_alike, looks

pytestmark = pytest.mark.mpi

A, B = scene_columns(70, 45), scene_columns(30, 0, seed=1)
A["rot_1"][1] = np.nan


@pytest.fixture(autouse=True)
def files(comm, shared_path, monkeypatch):
    monkeypatch.chdir(shared_path)
    put(comm, shared_path / "a.ply", ply_bytes(A))
    put(comm, shared_path / "b.ply", ply_bytes(B | {"id": np.arange(30, dtype="i4")}))


def gathered(comm, path, **options):
    return dg.Gaussians.load(comm, path, **options).gather(None)


def test_the_steps_run_in_the_order_of_the_help(comm, capsys):
    flags = "--translate -1,0,2 --rotate 90,30,-45 --scale 2 --degree 2 --box -2,-inf,-3,2.5,1,inf"
    result = figures(comm, capsys, *f"convert a.ply b.ply out.ply {flags} --min-opacity 0.1".split())
    a, b = fields_of(A), fields_of(B) | {"shN": np.zeros((30, 15, 3))}
    both = {name: np.concatenate([a[name], b[name]]) for name in a}
    live = (expit(both["logit_opacities"]) > 0.1) & (np.arange(100) != 1)
    kept = live & ((both["means"] >= [-2, -9, -3]) & (both["means"] <= [2.5, 1, 9])).all(axis=1)
    assert result["dropped"] == {"min_opacity": (~live).sum(), "box": (live & ~kept).sum()}
    assert (result["count"], result["degree"], result["sorted"]) == (kept.sum(), 2, False)
    expected = {name: rows[kept] for name, rows in (both | {"shN": both["shN"][:, :8]}).items()}
    linear = 2 * Rotation.from_euler("xyz", [90, 30, -45], degrees=True).as_matrix()
    assert_alike(looks(fields_of(ply_columns("out.ply"))), looks(expected, linear, [-1, 0, 2]))


@pytest.mark.once
def test_compact_formats_are_sorted_unless_told_otherwise(comm, capsys, shared_path, need):
    need("zstandard")
    g = dg.Gaussians.load(comm, "b.ply")
    del g["id"]
    g.reduce_to(20, step=0, seed=5)
    for flags, options in [
        ("", {"sort": True}),
        ("--force --no-sort --no-turn --format-version 3", {"turn": False, "version": 3}),
    ]:
        status, out, _ = call(comm, capsys, *f"convert b.ply out.spz --reduce-to 20 --seed 5 {flags}".split())
        assert status == 0 and "dropped 10 rows" in out and "it left out id." in out
        g.save("expected.spz", **options)
        assert (shared_path / "out.spz").read_bytes() == (shared_path / "expected.spz").read_bytes()


@pytest.mark.once
def test_checkpoints_go_in_and_out_with_their_meta(comm, capsys):
    dg.Gaussians.load(comm, "b.ply").save_checkpoint("b.state", {"step": 7})
    figures(comm, capsys, "convert", "b.state", "out.ply")
    assert_same_bits(gathered(comm, "out.ply"), gathered(comm, "b.ply"))
    figures(comm, capsys, "convert", "b.state", "out.ckpt", "--degree", 1, "--origin", "1,0,0")
    g, meta = dg.Gaussians.load_checkpoint(comm, "out.ckpt")
    found = g.gather(None)
    assert (meta, g.origin, found["shN"].shape, found["shN"].any()) == (
        {"step": 7},
        (1, 0, 0),
        (30, 3, 3),
        False,
    )
    np.testing.assert_array_equal(found["means"][:, 0], B["x"] - 1)
    result = figures(comm, capsys, "inspect", "out.ckpt")
    assert (result["format"], result["meta"], result["origin"]) == ("checkpoint", {"step": 7}, [1, 0, 0])


@pytest.mark.once
def test_all_inputs_take_the_origin_of_the_first(comm, capsys):
    origin = figures(comm, capsys, "convert", "b.ply", "a.ply", "out.ply", "--origin", "auto")["origin"]
    assert origin[0] == pytest.approx((B["x"].min() + B["x"].max()) / 2)
    np.testing.assert_allclose(ply_columns("out.ply")["x"] + origin[0], np.r_[B["x"], A["x"]], atol=1e-6)
    status, _, err = call(comm, capsys, "convert", "a.ply", "out.ply", "c.ply")
    assert status == 2 and "out.ply has an origin, and a.ply has none" in err


@pytest.mark.once
def test_a_checkpoint_may_have_odd_names_and_colours(comm, capsys):
    g = dg.Gaussians.load(comm, "b.ply")
    g["\x1b[2J"], g["sh0"] = g["id"], comm.asarray(dg.to_numpy(g["sh0"]).astype("f2"))
    g.save_checkpoint("b.ckpt")
    assert "left out id, '\\x1b[2J'" in call(comm, capsys, "convert", "b.ckpt", "out.splat")[1]
    assert figures(comm, capsys, "inspect", "b.ckpt", "--picture", "b.png")["picture"] == "b.png"
    assert call(comm, capsys, "convert", "a.ply", "b.ckpt")[0] == 2


MISTAKES = {
    "convert a.ply": "required: OUT",
    "convert a.ply absent.ply b.ply": "cannot read absent.ply",
    "convert a.ply b.ply": "OUT is b.ply, which exists",
    "convert absent.ply out.ksplat": "not .ksplat",
    "convert absent.ply out.spz --format-version 2": "version 4 or 3",
    "convert a.ply out.ckpt --format-version 2": "does not apply",
    "convert a.ply b.ply --box 9,9,9,10,10,10 --force": "--box leaves no row",
    "convert a.ply b.ply --box 1,0,0,0,1,1": "the least x, y and z and then the greatest",
    "convert a.ply b.ply --rotate 0,5,0,0": "must be 3 numbers",
    "convert a.ply b.ply --translate 0,nan,0": "must be 3 numbers",
    "convert a.ply b.ply --scale 0": "--scale: must be",
    "inspect a.ply --picture a.ply": "would overwrite",
}


@pytest.mark.once
def test_a_mistake_is_one_line_and_changes_no_file(comm, capsys, shared_path):
    before = {path: path.read_bytes() for path in shared_path.iterdir()}
    comm.barrier()
    for line, cause in MISTAKES.items():
        status, out, err = call(comm, capsys, *line.split())
        assert (status, out, err.count("\n")) == (2, "", 1) and cause in err, line
    assert {path: path.read_bytes() for path in shared_path.iterdir()} == before


@pytest.mark.once
def test_a_long_step_is_told_while_it_runs(comm, capsys, monkeypatch):
    monkeypatch.setattr("distgpu.cli._steps._QUIET_SECONDS", 0.001)
    monkeypatch.setattr("os.fsync", lambda descriptor: time.sleep(0.3))
    status, _, err = call(comm, capsys, "convert", "a.ply", "out.ply")
    assert status == 0 and " s: saving 70 rows as out.ply\n" in err


@pytest.mark.once
def test_inspect_counts_a_scenes_rows_and_draws_them(comm, capsys):
    result, means = figures(comm, capsys, "inspect", "a.ply"), np.delete(fields_of(A)["means"], 1, axis=0)
    assert [result[key] for key in ("format", "count", "degree", "dead", "broken")] == ["ply", 70, 3, 11, 1]
    assert result["bounds"] == [means.min(axis=0).tolist(), means.max(axis=0).tolist()]
    assert result["fields"]["shN"] == {"dtype": "float32", "shape": [15, 3]}
    status, out, _ = call(comm, capsys, "inspect", "a.ply", "--picture", "a.png")
    assert status == 0 and "70 Gaussians of degree 3" in out and "Dead:    11" in out
    with Image.open("a.png") as picture:
        assert (np.array(picture)[36:] == (255, 70, 70)).all(axis=2).sum() > 5 * 25


@pytest.mark.once
def test_inspect_lists_the_arrays_of_a_file(comm, capsys, need):
    h5py, x = need("h5py"), np.arange(-4.0, 20).reshape(2, 12)
    x[0, 0], x[1, 11] = np.nan, np.inf
    if comm.rank == 0:
        np.save("x.npy", np.asfortranarray(x).astype(">f4"))
        np.save("one.npy", 3.0)
        with h5py.File("x.h5", "w") as file:
            file["notes"] = ["of any length"]
            file.create_dataset("group/x", data=x, chunks=(1, 5))
            file["n"], file["text"] = np.array([2**62 + 1, -3]), np.array([b"ab"])
    comm.barrier()
    expected = {"name": None, "shape": [2, 12], "dtype": ">f4", "bounds": [-3, 18], "not_finite": 2}
    assert figures(comm, capsys, "inspect", "x.npy")["arrays"] == [expected]
    found = {each["name"]: each["bounds"] for each in figures(comm, capsys, "inspect", "x.h5")["arrays"]}
    assert found == {"n": [-3, 2**62 + 1], "text": None, "group/x": [-3, 18]}
    out = call(comm, capsys, "inspect", "x.h5")[1]
    assert "2 x 12" in out and "Skipped: 'notes' has cells that are text" in out
    assert figures(comm, capsys, "inspect", "one.npy")["arrays"][0]["shape"] == []

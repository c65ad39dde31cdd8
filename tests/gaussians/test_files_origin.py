"""Map coordinates are subtracted from in float64, and the origin stays with the scene."""

import warnings

import numpy as np
import pytest
from plyfile import PlyData

import distgpu as dg
from tests.cli.running import call, figures
from tests.gaussians import ply_samples as samples
from tests.gaussians.ply_samples import ply_bytes, put, scene_columns

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error")]

PLACE = (500_000.125, 4_649_776.1, -12.0)


def on_the_map(count=50, place=PLACE):
    offsets = np.random.default_rng(1).uniform(-30, 30, (count, 3))
    return scene_columns(count, rest=0) | dict(zip("xyz", (offsets + place).T, strict=True))


def positions(columns):
    return np.stack([columns[axis] for axis in "xyz"], axis=1).astype("f8")


def means(g):
    return g.gather(None)["means"]


@pytest.fixture
def survey(comm, shared_path):
    return put(comm, shared_path / "in.ply", ply_bytes(on_the_map()))


FORMS = {
    "double": lambda columns: ply_bytes(columns),
    "big-endian": lambda columns: ply_bytes(columns, byte_order=">"),
    "text": lambda columns: ply_bytes(columns, text=True),
    "text that says float": lambda columns: ply_bytes(columns, text=True).replace(b"double", b"float"),
}


@pytest.mark.once
@pytest.mark.parametrize("form", FORMS)
def test_map_coordinates_need_an_origin(comm, shared_path, form):
    columns = on_the_map()
    path = put(comm, shared_path / "a.ply", FORMS[form](columns))
    with pytest.warns(UserWarning, match=r'up to 0\.2\d; pass origin="auto"') as caught:
        g = dg.Gaussians.load(comm, path)
    assert [warning.filename for warning in caught] == [__file__] and g.origin == (0, 0, 0)
    np.testing.assert_array_equal(means(g), positions(columns).astype("f4"))

    g = dg.Gaussians.load(comm, path, origin=np.array(PLACE))
    assert g.origin == PLACE
    np.testing.assert_array_equal(means(g), (positions(columns) - PLACE).astype("f4"))
    with pytest.warns(UserWarning, match="origin nearer"):
        dg.Gaussians.load(comm, path, origin=[PLACE[0], 0, 0])


@pytest.mark.parametrize("count", [1, 2, 50])
def test_auto_is_the_middle_of_the_finite_rows(comm, shared_path, count):
    columns = on_the_map(count + 2)
    columns["x"][0], columns["y"][0], columns["z"][1] = np.nan, 0, np.inf
    g = dg.Gaussians.load(comm, put(comm, shared_path / "a.ply", ply_bytes(columns)), origin="auto")
    finite = positions(columns)[2:]
    assert g.origin == tuple((finite.min(axis=0) + finite.max(axis=0)) / 2)
    np.testing.assert_array_equal(means(g), (positions(columns) - g.origin).astype("f4"))


@pytest.mark.once
def test_an_empty_scene_has_no_middle(comm, shared_path):
    path = put(comm, shared_path / "a.ply", ply_bytes(on_the_map(0)))
    assert dg.Gaussians.load(comm, path, origin="auto").origin == (0, 0, 0)


@pytest.mark.once
def test_ordinary_doubles_and_coordinates_that_fit_give_no_warning(comm, shared_path):
    specks, sky, whole = on_the_map(place=(0, 0, 0)), on_the_map(place=(0, 0, 0)), on_the_map()
    for axis, scale in zip("xyz", samples.numbered("scale", 3), strict=True):
        specks[scale][:], whole[axis] = -18, whole[axis].round()
        sky[axis][:9] *= 1e5
        sky[scale][:9] = 9
    for columns in (specks, sky, whole):
        dg.Gaussians.load(comm, put(comm, shared_path / "a.ply", ply_bytes(columns)))


@pytest.mark.once
def test_the_compact_formats_are_subtracted_from_before_rounding(comm, shared_path):
    chunk, vertex, sh = samples.compressed_tables(300, rest=0)
    chunk["min_y"][:], chunk["max_y"][:] = 4e6, 4e6 + 8
    path = put(comm, shared_path / "a.ply", samples.compressed_bytes(chunk, vertex, sh))
    g = dg.Gaussians.load(comm, path, origin=(0, 4e6, 0))
    expected = positions(samples.decompress(chunk, vertex, sh)) - (0, 4e6, 0)
    np.testing.assert_allclose(means(g), expected, atol=1e-6)

    g.save(shared_path / "a.splat")
    moved = dg.Gaussians.load(comm, shared_path / "a.splat", origin=(0.1, 0.2, 0.3))
    np.testing.assert_array_equal(means(moved), (means(g) - np.array([0.1, 0.2, 0.3])).astype("f4"))


def test_the_origin_is_kept_and_not_added_back(comm, shared_path, survey):
    g = dg.Gaussians.load(comm, survey, origin=PLACE)
    g.grow(3, step=0)
    g.save_checkpoint(shared_path / "a.ckpt")
    restored = dg.Gaussians.load_checkpoint(comm, shared_path / "a.ckpt")[0]
    for name in ("a.compressed.ply", "a.ply"):
        restored.save(shared_path / name)
        assert PlyData.read(shared_path / name).comments == ["distgpu origin 500000.125 4649776.1 -12.0"]
        assert dg.Gaussians.load(comm, shared_path / name).origin == PLACE
    np.testing.assert_array_equal(positions(samples.ply_columns(shared_path / "a.ply")), means(g))


@pytest.mark.once
@pytest.mark.parametrize("origin", [None, PLACE, "auto", (500_010, 4_649_770, 0)], ids=str)
def test_a_scene_stays_in_its_place_on_the_map(comm, shared_path, survey, origin):
    path = shared_path / "a.ply"
    dg.Gaussians.load(comm, survey, origin=PLACE).save(path)
    dg.Gaussians.load(comm, path, origin=origin).save(path)
    g = dg.Gaussians.load(comm, path)
    assert len(PlyData.read(path).comments) == 1 and (origin == "auto" or g.origin == (origin or PLACE))
    np.testing.assert_allclose(means(g) + np.array(g.origin), positions(on_the_map()), rtol=0, atol=1e-5)


@pytest.mark.once
def test_setting_the_origin_moves_no_row(comm, shared_path, survey):
    g = dg.Gaussians.load(comm, survey, origin="auto")
    for point, comments in [((1, 2, 3.5), ["distgpu origin 1.0 2.0 3.5"]), ((0, 0, 0), [])]:
        before, g.origin = means(g), point
        g.save(shared_path / "a.ply")
        assert PlyData.read(shared_path / "a.ply").comments == comments
        np.testing.assert_array_equal(positions(samples.ply_columns(shared_path / "a.ply")), before)


@pytest.mark.once
@pytest.mark.parametrize(
    "origin",
    ["middle", 5, (1, 2), (1, 2, np.nan), [1, 2, None], [[1, 2], 3, 4], ("1", "2", "3"), {}],
    ids=str,
)
def test_a_bad_origin_is_refused(comm, survey, origin):
    with pytest.raises(dg.Error, match="three finite numbers"):
        dg.Gaussians.load(comm, survey, origin=origin)


@pytest.mark.once
@pytest.mark.parametrize("notes", [["1 2"], ["1,5 2 3"], ["1 2 nan"], ["1 2 3", "1 2 4"]], ids=str)
def test_an_unclear_comment_is_refused(comm, shared_path, notes):
    data = ply_bytes(scene_columns(3), comments=[f"distgpu origin {note}" for note in notes])
    with pytest.raises(dg.FormatError, match=f"one origin.*{notes[-1]}"):
        dg.Gaussians.load(comm, put(comm, shared_path / "a.ply", data))


@pytest.mark.once
@pytest.mark.mpi(min_size=2)
def test_ranks_must_have_one_origin(comm, shared_path, survey):
    g = dg.Gaussians.load(comm, survey, origin="auto")
    g.origin = (comm.rank, 0, 0)
    for attempt in (g.save, g.save_checkpoint, lambda _: dg.Gaussians.load(comm, survey, origin=g.origin)):
        with pytest.raises(dg.MismatchError, match="origin"):
            attempt(shared_path / "out")


@pytest.mark.once
def test_the_command_warns_in_one_line_and_takes_an_origin(comm, capsys, shared_path, survey):
    command = "relocate", survey, shared_path / "out.ply", "--steps", 0
    with warnings.catch_warnings(action="always"):
        status, _, errors = call(comm, capsys, *command)
    assert (status, errors.count("\n")) == (0, 1)
    assert errors.startswith("distgpu: warning: ") and "--origin" in errors
    assert figures(comm, capsys, *command, "--origin", "500000.125,4649776.1,-12")["origin"] == list(PLACE)
    assert "Origin:  " in call(comm, capsys, *command, "--origin", "auto")[1]
    assert np.abs(positions(samples.ply_columns(shared_path / "out.ply"))).max() < 30
    assert call(comm, capsys, *command, "--origin", "1,2")[0] == 2

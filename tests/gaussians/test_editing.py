import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit, sph_harm_y

import distgpu as dg
from tests.gaussians import oracle
from tests.gaussians.scenes import assert_same_bits, share, spread
from tests.kernel.philox_oracle import philox

TURN = Rotation.from_rotvec([0.4, -1.3, 2.1])


def assert_rows(comm, g, former, fields, rows):
    np.testing.assert_array_equal(comm.allgather(dg.to_numpy(former)), rows)
    assert_same_bits(g.gather(None), {name: values[rows] for name, values in fields.items()})
    assert (g.count, g.first) == (len(rows), comm.exscan(np.array([g["means"].shape[0]]))[0])


@pytest.mark.mpi
@pytest.mark.parametrize(("count", "part"), [(700, 0.6), (64, 1), (33, 0), (0, 1)])
def test_keep_leaves_the_marked_rows_in_order(comm, count, part):
    fields, mask = oracle.scene(count), np.random.default_rng(0).random(count) < part
    g = spread(comm, fields)
    mine = mask[share(comm, count)]
    former = g.keep(np.repeat(mine, 2)[::2] if part == 1 else comm.asarray(mine[:, None]))
    assert_rows(comm, g, former, fields, np.flatnonzero(mask))


@pytest.mark.mpi
@pytest.mark.parametrize("count", [0, 77, 280, 297, 1000])
def test_reducing_keeps_the_least_lots_then_transparent_rows_then_broken_ones(comm, count):
    fields = oracle.scene(300)
    fields["logit_opacities"][::10], fields["logit_opacities"][7] = -np.inf, np.inf
    fields["quats"][3::50] = np.nan
    low, high, _, _ = (word.astype("uint64") for word in philox(5, np.arange(300), 2, 3))
    with np.errstate(divide="ignore"):
        lots = -np.log(((high << 32 | low) >> 11 | 1) / 2**53) / expit(fields["logit_opacities"])
    rows = np.sort(np.lexsort([np.where(oracle.broken(fields), np.nan, lots)])[:count])
    g = spread(comm, fields)
    assert_rows(comm, g, g.reduce_to(count, step=2, seed=5), fields, rows)


@pytest.mark.once
def test_reducing_draws_in_proportion_to_opacity(comm):
    fields = {name: np.zeros_like(x, shape=(30_000, *x.shape[1:])) for name, x in oracle.scene(0).items()}
    fields["logit_opacities"][:] = logit(np.tile([0.1, 0.3, 0.6], 10_000))
    kept = comm.allgather(dg.to_numpy(spread(comm, fields).reduce_to(1000, step=0)))
    np.testing.assert_allclose(np.bincount(kept % 3), [100, 300, 600], atol=45)


def harmonics(directions, degree):
    """The real ones from degree 1 on, with the Condon-Shortley phase."""
    polar, azimuth = np.arccos(directions[:, 2]), np.arctan2(directions[:, 1], directions[:, 0])
    orders = [(n, m) for n in range(1, degree + 1) for m in range(-n, n + 1)]
    whole = [(m, sph_harm_y(n, abs(m), polar, azimuth)) for n, m in orders]
    return np.array([y.real if m == 0 else 2**0.5 * (y.imag if m < 0 else y.real) for m, y in whole])


@pytest.mark.parametrize(
    ("degree", "dtype", "turn", "as_matrix"),
    [
        (4, "float32", TURN, True),
        (3, "float32", TURN, False),
        (2, "float32", Rotation.from_rotvec([0, np.pi, 0]), True),
        (1, "float16", TURN, True),
    ],
)
def test_a_transformed_scene_looks_the_same_from_the_moved_camera(comm, degree, dtype, turn, as_matrix):
    fields, rng = oracle.scene(40), np.random.default_rng(1)
    fields["shN"] = rng.normal(size=(40, (degree + 1) ** 2 - 1, 3)).astype(dtype)
    fields["quats"][3] = 0
    g, matrix = spread(comm, fields), turn.as_matrix()
    g.transform(matrix if as_matrix else 3 * np.roll(turn.as_quat(), 1), 2.5, (1, -2, 3))
    got = g.gather(None)
    np.testing.assert_allclose(got["means"], 2.5 * turn.apply(fields["means"]) + (1, -2, 3), rtol=1e-7)
    expected = 2.5**2 * matrix @ oracle.covariances(fields) @ matrix.T
    np.testing.assert_allclose(oracle.covariances(got), expected, atol=1e-6)
    rays = Rotation.random(30, rng).apply([0, 0, 1])
    np.testing.assert_allclose(harmonics(rays, 1), 0.4886025119 * (rays * [-1, -1, 1]).T[[1, 2, 0]])
    seen = harmonics(turn.apply(rays), degree).T @ got["shN"]
    np.testing.assert_allclose(seen, harmonics(rays, degree).T @ fields["shN"], atol=10 * np.finfo(dtype).eps)
    assert all(got[name].tobytes() == fields[name].tobytes() for name in ("logit_opacities", "sh0", "moment"))


@pytest.mark.once
def test_a_translation_changes_only_the_means(comm):
    fields = oracle.scene(20)
    fields["means"][3, 1] = np.inf
    g = spread(comm, fields)
    g.transform(translation=0.5)
    assert_same_bits(g.gather(None), fields | {"means": fields["means"] + np.float32(0.5)})


@pytest.mark.mpi
def test_concatenation_pads_degrees_scales_and_missing_fields(comm):
    first, second, third = oracle.scene(31), oracle.scene(50, 1), oracle.scene(9, 2)
    first["shN"][:, 3:], first["log_scales"][:, 2] = 0, -np.inf
    third["shN"][:] = third["tag"][:] = 0
    third["sh0"][:] = (np.array([1, 0, 0.2]) - 0.5) / 0.28209479177387814
    rgb = {name: np.full(9, value, "uint8") for name, value in {"red": 255, "green": 0, "blue": 51}.items()}
    narrow = {"shN": first["shN"][:, :3], "log_scales": first["log_scales"][:, :2]}
    scenes = [
        spread(comm, first | narrow),
        spread(comm, oracle.scene(0)),
        spread(comm, second, "last"),
        spread(comm, {name: x for name, x in third.items() if name not in ("shN", "sh0", "tag")} | rgb),
    ]
    g = dg.Gaussians.concatenate(scenes)
    expected = {name: np.concatenate([first[name], second[name], third[name]]) for name in first}
    assert_same_bits(g.gather(None), expected | {name: np.pad(x, (81, 0)) for name, x in rgb.items()})
    assert g["means"].shape[0] == len(np.array_split(range(90), comm.size)[comm.rank])
    assert_same_bits(scenes[2].gather(None), second)


@pytest.mark.once
def test_concatenation_does_not_guess_the_order_of_flattened_harmonics(comm):
    scenes = [spread(comm, oracle.scene(4) | {"shN": np.ones((4, size), "float32")}) for size in (9, 45)]
    with pytest.raises(ValueError, match=r"shN has rows of shape \(9,\) in one scene"):
        dg.Gaussians.concatenate(scenes)


def joined_with(g, origin=(0, 0, 0), **changed):
    other = dg.Gaussians(g.comm, **{name: g[name] for name in g} | {a: g[b] for a, b in changed.items()})
    other.origin = origin
    return dg.Gaussians.concatenate([g, other])


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.keep(np.ones(g["id"].shape[0] + (g.comm.rank == 0), bool)), "mask has shape"),
        (lambda g: g.keep(g["id"]), "must hold bools, not int64"),
        (lambda g: g.reduce_to(-1, step=0), "count must be from 0"),
        (lambda g: g.transform(np.diag([1, 1, -1])), "is a reflection"),
        (lambda g: g.transform(2 * np.eye(3)), "a change of size goes in scale"),
        (lambda g: g.transform([0, 0, 0, 0]), "quaternion of zeros"),
        (lambda g: g.transform([0, 90, 0]), "must be a 3 x 3 matrix, or a quaternion"),
        (lambda g: g.transform(scale=int(g.comm.rank > 0)), "scale must be positive"),
        (lambda g: g.transform(translation=[0, np.nan, 0]), "translation must be finite"),
        (lambda g: joined_with(g, origin=(1, 0, 0)), "load them with the same origin"),
        (lambda g: joined_with(g, id="moment"), "id is int64 in one scene and float32 in another"),
        (lambda g: joined_with(g, moment="quats"), r"moment has rows of shape \(3,\) in one scene"),
        (lambda g: dg.Gaussians.concatenate([g, None]), "not of NoneType"),
        (lambda g: dg.Gaussians.concatenate(g), "takes a list of one or more"),
    ],
)
def test_a_bad_edit_raises_on_every_rank_and_changes_nothing(comm, call, message):
    g = spread(comm, fields := oracle.scene(20))
    with pytest.raises(dg.Error, match=message):
        call(g)
    assert_same_bits(g.gather(None), fields)


@pytest.mark.mpi
@pytest.mark.parametrize("count", [0, 300])
def test_sorting_follows_the_z_curve_and_keeps_ties_in_order(comm, count):
    fields = oracle.scene(count)
    fields["means"][::7], fields["means"][5::90, 1] = 0.25, np.nan
    means = fields["means"].astype("float64")
    low, high = np.nanmin(means, axis=0, initial=9), np.nanmax(means, axis=0, initial=-9)
    cells = (np.nan_to_num((means - low) / (high - low).max()) * (2**21 - 1) + 0.5).astype(int)
    rows = np.lexsort([cells[:, axis] >> bit & 1 for bit in range(21) for axis in range(3)])
    g = spread(comm, fields)
    assert_rows(comm, g, g.sort(), fields, rows)


def test_sorting_gives_the_order_of_a_sorted_save(comm, shared_path):
    fields = {name: x for name, x in oracle.scene(300).items() if name in oracle.MAIN}
    fields["means"][::9, 0], fields["means"][::11, 1], fields["means"][::13, 2] = np.inf, -np.inf, np.nan
    g = spread(comm, fields)
    g.save(shared_path / "sorted.ply", sort=True)
    g.sort()
    assert_same_bits(dg.Gaussians.load(comm, shared_path / "sorted.ply").gather(None), g.gather(None))

"""Whatever happens to a SOG, a load gives whole rows or one line of FormatError, and allocates little."""

import copy
import random
import tracemalloc
import zipfile

import numpy as np
import pytest

import distgpu as dg
from distgpu.gaussians._files import read_scene
from tests.gaussians import sog_samples as sog
from tests.gaussians.ply_samples import assert_same_bits, put

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error")]

META, IMAGES = sog.sample(2)
FILES = sog.members(META, IMAGES)
GREY = np.full((4, 6, 4), 200, "u1")


@pytest.fixture(autouse=True)
def no_wait_for_time_stamps(monkeypatch):
    monkeypatch.setattr("distgpu.files._source._TICK", 0)


def edited(keys, value):
    meta = part = copy.deepcopy(META)
    *path, last = keys.split(".")
    for key in path:
        part = part[key]
    part[last] = value
    return sog.archive(sog.members(meta, IMAGES))


def replaced(name, content, compression=zipfile.ZIP_STORED):
    return sog.archive(FILES | {name: content}, compression)


def claiming(width, height):
    """An image whose header has this size."""
    data = IMAGES["sh0.webp"]
    return data[:21] + (width - 1 | height - 1 << 14 | 1 << 28).to_bytes(4, "little") + data[25:]


def vast():
    images = {name: data if "centroids" in name else claiming(13000, 13000) for name, data in IMAGES.items()}
    return sog.archive(sog.members(META | {"count": 13000**2}, images))


def understated():
    """A member that inflates far beyond what the directory says."""
    content = replaced("meta.json", bytes(1 << 23), zipfile.ZIP_DEFLATED)
    return content.replace((1 << 23).to_bytes(4, "little"), (100).to_bytes(4, "little"))


def long_directory():
    content = bytes(1 << 21) + sog.archive(FILES)
    return b"PK\3\4" + content[:-10] + (1 << 21).to_bytes(4, "little") + content[-6:]


CASES = {
    "is a zip archive": lambda: b"anything",
    "truncated or damaged": lambda: sog.archive(FILES)[:-30],
    "damaged: Bad CRC": understated,
    "list of files is longer": long_directory,
    "one meta.json, and this has 0": lambda: sog.archive(IMAGES),
    "lacks other.webp": lambda: edited("sh0.files", ["other.webp"]),
    "otherwise than by deflate": lambda: sog.archive(FILES, zipfile.ZIP_BZIP2),
    "meta.json has 4,194,305 bytes": lambda: replaced("meta.json", bytes(2**22 + 1), zipfile.ZIP_DEFLATED),
    "sh0.webp has 2,097,152 bytes": lambda: replaced("sh0.webp", bytes(2**21), zipfile.ZIP_DEFLATED),
    "nested too deeply": lambda: replaced("meta.json", b"[" * 200_000),
    "is not JSON": lambda: replaced("meta.json", FILES["meta.json"][:-1]),
    "version 4; versions 1 to 3": lambda: edited("version", 4),
    "178,917,376 as `count`": lambda: edited("count", 1 << 40),
    "too few for 25 rows": lambda: edited("count", 25),
    "16000 x 16000 pixels, too many": lambda: replaced("sh0.webp", claiming(16000, 16000)),
    "room for 1,024,000 entries": lambda: replaced("shN_centroids.webp", claiming(192, 16000)),
    "169,000,000 rows are more than the limit": vast,
    "192 pixels wide, and should be 512": lambda: edited("shN.bands", 2),
    "finite numbers in `sh0.codebook`, not None": lambda: edited("sh0.codebook", [None] * 256),
    "beyond the range of float32": lambda: edited("means.maxs", [1, 2, 99]),
    "scales.webp .* no meaning": lambda: edited("scales.codebook", [0, 1]),
    "shN_labels.webp .* no meaning": lambda: edited("shN.count", 9),
    "quats.webp .* no meaning": lambda: replaced("quats.webp", sog.webp(GREY)),
    "sh0.webp is lossy": lambda: replaced("sh0.webp", sog.webp(GREY, lossless=False)),
    "sh0.webp is truncated": lambda: replaced("sh0.webp", IMAGES["sh0.webp"][:-9]),
    "sh0.webp is damaged": lambda: replaced("sh0.webp", claiming(60, 60)),
    "'../sh0.webp', which leads outside": lambda: edited("sh0.files", ["../sh0.webp"]),
    "'/sh0.webp', which leads outside": lambda: edited("sh0.files", ["/sh0.webp"]),
}


@pytest.mark.parametrize("cause", CASES)
def test_a_bad_archive_is_refused_with_the_cause_in_little_memory(comm, shared_path, cause):
    path = put(comm, shared_path / "a.sog", CASES[cause]())
    tracemalloc.start()
    try:
        with pytest.raises(dg.FormatError, match=f"a.sog: .*{cause}"):
            read_scene(comm, path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 21
    finally:
        tracemalloc.stop()


def test_a_limit_set_in_pillow_holds(comm, shared_path, monkeypatch):
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 4)
    with pytest.raises(dg.FormatError, match="MAX_IMAGE_PIXELS"):
        read_scene(comm, put(comm, shared_path / "a.sog", sog.archive(FILES)))


@pytest.mark.mpi
def test_a_bad_pixel_of_one_rank_is_the_same_error_on_all(comm, shared_path):
    quats = np.full((4, 6, 4), 255, "u1")
    quats[3, 3, 3] = 0
    with pytest.raises(dg.FormatError, match=r"quats\.webp .* no meaning"):
        read_scene(comm, put(comm, shared_path / "a.sog", replaced("quats.webp", sog.webp(quats))))


@pytest.mark.mpi
@pytest.mark.parametrize("linked", ["sh0.webp", "meta.json"])
def test_a_link_may_not_lead_out_of_the_folder(comm, shared_path, linked):
    folder = shared_path / "scene"
    if comm.rank == 0:
        folder.mkdir()
        (folder / linked).symlink_to(shared_path / "scene-2")
    for name, content in FILES.items():
        put(comm, shared_path / "scene-2" if name == linked else folder / name, content)
    with pytest.raises(dg.FormatError, match=f"{linked}: this link leads outside"):
        read_scene(comm, folder)


def outcome(comm, path, content):
    try:
        return read_scene(comm, put(comm, path, content))[0]
    except dg.FormatError as error:
        message = str(error)
    assert message.startswith(str(path))
    assert message.isprintable()
    return None


def scratched(rng, content):
    at = rng.choice(
        [rng.randrange(len(content)), rng.randrange(40), max(0, len(content) - rng.randrange(500))]
    )
    patch = rng.choice([rng.randbytes(1), b"\xff" * 4, bytes(2), None])
    return content[:at] if patch is None else content[:at] + patch + content[at + len(patch) :]


def test_a_scratched_archive_is_refused_or_loads_unchanged(comm, shared_path, rounds=80):
    rng, path = random.Random(0), shared_path / "a.sog"
    contents = [sog.archive(FILES, kind) for kind in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)]
    expected = outcome(comm, path, contents[0])
    for _ in range(rounds):
        if found := outcome(comm, path, scratched(rng, rng.choice(contents))):
            assert_same_bits(found, expected)


ODD = [None, True, -1, 0, 3, 2.5, 1e300, 10**400, float("nan"), "", "\0", "a\n", "sh0.webp", [], [[]], {}]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_odd_values_and_scratched_images_are_refused_or_give_whole_rows(
    comm, shared_path, version, rounds=40
):
    rng, (clean, images) = random.Random(version), sog.sample(version)
    for _ in range(rounds):
        meta = part = copy.deepcopy(clean)
        name, files = rng.choice(sorted(images)), dict(images)
        if rng.random() < 0.2 and name != "sh0.webp":  # Its opacities might pass 1, which is a warning.
            files[name] = scratched(rng, files[name])
        else:
            key = rng.choice(sorted(part))
            while isinstance(inner := part[key], dict | list) and rng.random() < 0.75:
                part, key = inner, rng.choice(sorted(inner) if isinstance(inner, dict) else range(len(inner)))
            part[key] = rng.choice(ODD)
            if rng.random() < 0.2:
                del part[key]
        if found := outcome(comm, shared_path / "a.sog", sog.archive(sog.members(meta, files))):
            assert len({len(rows) for rows in found.values()}) == 1
            assert not any(np.isnan(rows).any() for rows in found.values())

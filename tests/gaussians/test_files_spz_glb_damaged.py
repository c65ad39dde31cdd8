"""A damaged or oversized SPZ or GLB file raises on every rank, names the cause, and allocates little."""

import contextlib
import copy
import gzip
import random
import tracemalloc

import numpy as np
import pytest

import distgpu as dg
from distgpu.gaussians._files import read_scene, write_scene
from tests.gaussians import spz_glb_samples as samples
from tests.gaussians.ply_samples import assert_same_bits, fields_of, put, scene_columns
from tests.gaussians.spz_glb_samples import KHR, glb_bytes, spz_arrays, spz_bytes

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error", "ignore:.*(skipped the|float32 cannot)")]

ARRAYS = spz_arrays(20, 1, 3)
V3 = spz_bytes(ARRAYS, 1, 3)
ATTRIBUTES = samples.attributes_of(fields_of(scene_columns(20))) | {"_v": np.ones((20, 2), "i2")}
TREE, BINARY = samples.gltf(ATTRIBUTES)
TREE["nodes"] = [{"children": [1], "translation": [1, 2, 3]}, {"mesh": 0, "rotation": [0, 1, 0, 0]}]
TREE["extras"] = {
    "distgpu": {"fields": [{"name": "v", "dtype": "int16", "shape": [2]}], "comments": ["comment a"]}
}
GLB = glb_bytes(TREE, BINARY)
PRIMITIVE = ("meshes", 0, "primitives", 0)


@pytest.fixture(autouse=True)
def no_wait_for_time_stamps(monkeypatch):
    monkeypatch.setattr("distgpu.files._source._TICK", 0)


def edited(*path, to, tree=TREE):
    node = tree = copy.deepcopy(tree)
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = to
    return tree


def glb(*path, to):
    return lambda: glb_bytes(edited(*path, to=to), BINARY)


def copies(count, rows=20, fields=0):
    tree, binary = samples.gltf({name: np.resize(x, (rows, x.shape[1])) for name, x in ATTRIBUTES.items()})
    tree["extras"] = {"distgpu": {"fields": [{"name": str(n)} for n in range(fields)]}}
    return glb_bytes(
        tree | {"scenes": [{"nodes": list(range(count))}], "nodes": [{"mesh": 0}] * count}, binary
    )


def v4():
    return spz_bytes(ARRAYS, 1, 4)


def bomb(version):
    """The header of 20 rows, and 18 MB of zeros."""
    return spz_bytes([np.zeros((2_000_000, 9), "u1"), *ARRAYS[1:]], 1, version, count=20)


CASES = {
    "cut-3.spz": (lambda: V3[:-9], "truncated"),
    "cut-4.spz": (lambda: v4()[:-1], "truncated: the table promises"),
    "checksum.spz": (lambda: V3[:-8] + bytes(4) + V3[-4:], "damaged: CRC"),
    "stream.spz": (lambda: v4()[:128] + b"junk" + v4()[132:], "damaged: zstd"),
    "other.spz": (lambda: gzip.compress(bytes(99), mtime=0), "not an SPZ scene"),
    "old.spz": (lambda: spz_bytes(ARRAYS, 1, 1), "version 1 of SPZ"),
    "degree.spz": (lambda: spz_bytes(ARRAYS, 5, 3), "degree 5"),
    "frame.spz": (lambda: spz_bytes(ARRAYS, 1, 4, samples.frame_record(7)), "coordinate system 7"),
    "record.spz": (lambda: spz_bytes(ARRAYS, 1, 4, samples.frame_record(4)[:-1]), "record is cut short"),
    "zipped.spz": (lambda: gzip.compress(v4(), mtime=0), "unpack it"),
    "many-3.spz": (lambda: spz_bytes(ARRAYS, 1, 3, count=10**6), "less than the 1,000,000 rows"),
    "many-4.spz": (lambda: spz_bytes(ARRAYS, 1, 4, count=10**6), "less than the 1,000,000 rows"),
    "huge.spz": (lambda: spz_bytes(ARRAYS, 1, 4, count=10**9), "oversized.*1,000,000,000 rows"),
    "bomb-3.spz": (lambda: bomb(3), "more than the 20 rows"),
    "bomb-4.spz": (lambda: bomb(4), "more than the 20 rows"),
    "cut.glb": (lambda: GLB[:-1], f"truncated.*promises {len(GLB):,} bytes"),
    "other.glb": (lambda: b"solid cube", "not a GLB file"),
    "text.gltf": (lambda: b"{}", r"export the scene as \.glb"),
    "old.glb": (lambda: GLB[:4] + b"\1" + GLB[5:], "version 1 of GLB"),
    "deep.glb": (lambda: glb_bytes(b"[" * 10**5, b""), "nested too deeply"),
    "long.glb": (lambda: glb_bytes(b" " * (2**22 + 4), b""), "oversized: its JSON"),
    "uri.glb": (glb("buffers", 0, "uri", to="beside.bin"), "URI, which is never followed"),
    "count.glb": (glb("accessors", 0, "count", to=10**12), "rows of 'POSITION' lie outside"),
    "fewer.glb": (glb("accessors", 2, "count", to=19), "SCALE' has 19 rows"),
    "negative.glb": (glb("bufferViews", 0, "byteOffset", to=-4), "-4 is not a count"),
    "stride.glb": (glb("bufferViews", 0, "byteStride", to=0), "a stride of 0"),
    "sparse.glb": (glb("accessors", 0, "sparse", to={}), "sparse"),
    "cycle.glb": (glb("nodes", 1, "children", to=[0]), "cycle"),
    "stretched.glb": (glb("nodes", 1, "scale", to=[1, 2, 1]), "stretches"),
    "mirrored.glb": (glb("nodes", 1, "scale", to=[-1, 1, 1]), "mirrors"),
    "mesh.glb": (glb(*PRIMITIVE, "extensions", to={}), "no primitive of KHR_gaussian_splatting"),
    "draft.glb": (glb(*PRIMITIVE, "attributes", to={"_ROTATION": 1}), "_ROTATION and _SCALE"),
    "lacking.glb": (glb(*PRIMITIVE, "attributes", to={"POSITION": 0}), "lacks.*SCALE"),
    "spz.glb": (glb(*PRIMITIVE, "extensions", KHR, "extensions", to={"X_compression": {}}), "X_compression"),
    "meshopt.glb": (glb("extensionsRequired", to=["EXT_meshopt_compression"]), "EXT_meshopt_compression"),
    "nodes.glb": (lambda: copies(5000), "oversized.*4,096 primitives"),
    "fields.glb": (lambda: copies(300, fields=1000), "oversized.*1,000 fields each"),
    "copies.glb": (lambda: copies(1000, 1000), "oversized.*1,000,000 rows"),
}


@contextlib.contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.mpi
@pytest.mark.parametrize("name", CASES)
def test_the_error_names_the_file_and_the_cause(comm, shared_path, need, name):
    if name.endswith(".spz"):
        need("zstandard")
    make, cause = CASES[name]
    path = put(comm, shared_path / name, make() if comm.rank == 0 else None)
    with in_little_memory(), pytest.raises(dg.FormatError, match=f"{name}: .*{cause}"):
        read_scene(comm, path)


def attempt(comm, path, content):
    """The fields and origin, or None if the file is refused in one line."""
    path.write_bytes(content)
    try:
        fields, origin = read_scene(comm, path)
    except dg.FormatError as error:
        assert str(error).startswith(str(path)) and str(error).isprintable()
        return None
    assert len({len(rows) for rows in fields.values()}) == 1
    return fields, origin


def mangled(rng, content, reach):
    at, patch = rng.randrange(reach), rng.choice([b"\0", b"\xff" * 4, b"\1\0\x80\x7f", rng.randbytes(1)])
    return content[:at] + rng.choice([patch + content[at + len(patch) :]] * 4 + [b"", content[at + 1 :]])


@pytest.mark.parametrize("version", [3, 4])
def test_a_damaged_spz_of_ours_is_refused_unless_only_its_header_changed(comm, tmp_path, need, version):
    need("zstandard")
    rng, path = random.Random(version), tmp_path / "a.spz"
    write_scene(comm, path, fields_of(scene_columns(6)), version=version)
    content, fields = path.read_bytes(), read_scene(comm, path)[0]
    for _ in range(150):
        damaged = mangled(rng, content, rng.choice([50, len(content)]))
        # Version 4 has no checksum over the number of fractional bits.
        if (loaded := attempt(comm, path, damaged)) and (version == 3 or damaged[13] == content[13]):
            assert_same_bits(loaded[0], fields)


def places(node, path=()):
    children = (
        node.items() if isinstance(node, dict) else enumerate(node[:3]) if isinstance(node, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def test_a_damaged_glb_is_refused_or_loads_and_can_be_saved(comm, tmp_path):
    rng, everywhere, loads = random.Random(0), list(places(TREE)), 0
    values = [None, True, -1, 0, 1, 3, 2**40, 10**400, 0.5, float("nan"), 5121, "VEC4", "", [], [[]], {}]
    values += ["comment a\nend_header", "comment distgpu origin x", "comment \ud800", "means", "float64"]
    for _ in range(250):
        content = glb_bytes(edited(*rng.choice(everywhere), to=rng.choice(values)), BINARY)
        content = rng.choice([content] * 3 + [mangled(rng, GLB, rng.choice([24, len(GLB)]))])
        if (loaded := attempt(comm, tmp_path / "a.glb", content)) and (loads := loads + 1) % 3 == 0:
            write_scene(comm, tmp_path / "a.ply", *loaded)
            assert_same_bits(read_scene(comm, tmp_path / "a.ply")[0], loaded[0])
    assert 20 < loads < 200

"""What is saved loads back, and what cannot is refused."""

import ml_dtypes
import numpy as np
import pytest
from plyfile import PlyData

import distgpu as dg
from distgpu.gaussians._files import read_scene, write_scene
from tests.gaussians.ply_samples import (
    assert_same_bits,
    fields_of,
    ply_bytes,
    ply_columns,
    put,
    scene_columns,
    share,
)

pytestmark = pytest.mark.mpi


def test_uneven_and_empty_shares_on_the_device_give_the_bytes_that_plyfile_writes(comm, shared_path):
    lengths = [0 if rank % 3 == 1 else 5 + 7 * rank for rank in range(comm.size)]
    columns = scene_columns(sum(lengths), rest=45)
    mine = slice(sum(lengths[: comm.rank]), sum(lengths[: comm.rank + 1]))
    fields = {name: comm.asarray(values[mine]) for name, values in fields_of(columns).items()}
    write_scene(comm, shared_path / "a.ply", fields)
    assert (shared_path / "a.ply").read_bytes() == ply_bytes(columns)


@pytest.mark.once
@pytest.mark.parametrize("byte_order", "<>")
def test_other_properties_comments_and_order_survive_bit_for_bit(comm, shared_path, byte_order):
    rng = np.random.default_rng(2)
    columns = scene_columns(40)
    for kind in ("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"):
        columns[f"tool.{kind}"] = np.frombuffer(rng.bytes(40 * int(kind[1])), kind)
    columns["x"][:2] = np.array([0x7F80_0001, 0xFFC1_2345], "u4").view("f4")  # NaNs with payloads
    columns = {name: columns[name] for name in rng.permutation(list(columns)).tolist()}

    def file(order):
        data = ply_bytes(columns, byte_order=order, comments=["two  spaces", "cafe"], obj_info=["up z"])
        return data.replace(b"cafe", b"caf\xe9", 1)

    write_scene(
        comm, shared_path / "b.ply", *read_scene(comm, put(comm, shared_path / "a.ply", file(byte_order)))
    )
    assert (shared_path / "b.ply").read_bytes() == file("<")


@pytest.mark.once
def test_extra_fields_load_back_with_their_dtype_and_shape(comm, shared_path):
    rng = np.random.default_rng(3)
    whole = fields_of(scene_columns(9))
    dtypes = ["?", "i1", "u2", "i4", "i8", "u8", "f2", ml_dtypes.bfloat16, "f4", "f8", "c8", "c16"]
    for dtype in map(np.dtype, dtypes):
        for shape in [(), (1,), (2, 3), (0, 3)]:
            values = rng.integers(0, 2**63, (9, *shape)) * (rng.random((9, *shape)) < 0.8)
            if dtype.kind not in "iub":
                values = values / 2**60 * (1 - 2j if dtype.kind == "c" else -1)
            whole[f"{dtype.name}-{len(shape)}-{sum(shape)}"] = values.astype(dtype)
    write_scene(comm, shared_path / "a.ply", share(comm, whole))
    fields, origin = read_scene(comm, shared_path / "a.ply")
    assert_same_bits(fields, share(comm, whole))

    columns = ply_columns(shared_path / "a.ply")
    np.testing.assert_array_equal(columns["float16-2-5_4"], whole["float16-2-5"][:, 1, 1])
    np.testing.assert_array_equal(columns["uint64-0-0_hi"], whole["uint64-0-0"] >> 32)
    write_scene(comm, shared_path / "b.ply", fields, origin)
    assert (shared_path / "b.ply").read_bytes() == (shared_path / "a.ply").read_bytes()


@pytest.mark.once
def test_a_field_that_another_program_cut_short_loads_as_single_properties(comm, shared_path):
    columns = scene_columns(5) | {"v_0": np.arange(5, dtype="f4")}
    path = put(comm, shared_path / "a.ply", ply_bytes(columns, comments=["distgpu field v float32 2"]))
    fields, origin = read_scene(comm, path)
    assert_same_bits(fields, share(comm, fields_of(columns)))
    write_scene(comm, path, fields, origin)
    assert PlyData.read(path).comments == []


@pytest.mark.once
def test_a_scene_without_colours_loads_back_without_them(comm, shared_path):
    fields = share(comm, fields_of(scene_columns(7)))
    del fields["sh0"], fields["shN"]
    write_scene(comm, shared_path / "a.ply", fields)
    assert_same_bits(read_scene(comm, shared_path / "a.ply")[0], fields)


@pytest.mark.once
def test_other_spellings_of_the_standard_fields_give_the_same_file(comm, shared_path):
    columns = scene_columns(7)
    fields = share(comm, fields_of(columns))
    fields["logit_opacities"] = fields["logit_opacities"][:, None]
    fields["sh0"] = fields["sh0"][:, 0].astype(">f8")
    write_scene(comm, shared_path / "a.ply", fields)
    assert (shared_path / "a.ply").read_bytes() == ply_bytes(columns)


@pytest.mark.once
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"label": np.array(["a", "b"])}, "cannot hold the field 'label'"),
        ({"my id": np.zeros(2)}, "without spaces"),
        ({"opacity": np.zeros(2)}, "rename the field 'opacity'"),
        ({"f_rest": np.zeros((2, 50))}, "rename the field 'f_rest'"),
        ({"v": np.zeros((2, 2)), "v_1": np.zeros(2)}, "both need the property v_1"),
        ({"image": np.zeros((2, 200, 200))}, "too wide"),
        ({"shN": np.zeros((2, 5, 3))}, r"shN must have rows of shape \(K, 3\)"),
        ({"sh0": np.zeros((2, 4))}, "sh0 must have rows of shape"),
        ({"sh0": np.zeros((2, 3), "u1")}, "sh0 must hold floats"),
        ({"id": np.zeros(3)}, r"id has shape \(3,\), and means has 2 rows"),
    ],
)
def test_what_would_not_load_back_is_refused(comm, shared_path, extra, message):
    with pytest.raises(dg.Error, match=message):
        write_scene(comm, shared_path / "a.ply", fields_of(scene_columns(2)) | extra)
    assert list(shared_path.iterdir()) == []


@pytest.mark.once
@pytest.mark.parametrize("name", ["meta.json", "a.ply.gz", "a.KSPLAT"])
def test_the_name_of_another_format_is_refused(comm, shared_path, name):
    with pytest.raises(ValueError, match=r"saved as .*, \.ply, not"):
        write_scene(comm, shared_path / name, fields_of(scene_columns(2)))


@pytest.mark.once
@pytest.mark.mpi(min_size=2)
def test_ranks_with_different_fields_are_refused(comm, shared_path):
    extra = {"id": np.zeros(2, "i4" if comm.rank else "f4")}
    with pytest.raises(dg.MismatchError, match="fields"):
        write_scene(comm, shared_path / "a.ply", fields_of(scene_columns(2)) | extra)

"""SPZ and GLB files put together from the formats' descriptions, and ways to compare scenes."""

import gzip
import json
import struct

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, sph_harm_y

from tests.gaussians.ply_samples import logit

KHR = "KHR_gaussian_splatting"


def spz_arrays(count, degree, version, seed=0):
    rng = np.random.default_rng(seed)
    widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * ((degree + 1) ** 2 - 1)]
    return [rng.integers(0, 256, (count, width), "u1") for width in widths if width]


def spz_bytes(arrays, degree, version, records=b"", flags=0, count=None, zipped=True):
    count, flags = len(arrays[0]) if count is None else count, flags | 2 * bool(records)
    head = b"NGSP" + struct.pack("<IIBBB", version, count, degree, 10, flags)
    if version != 4:
        plain = head + b"\0" + b"".join(array.tobytes() for array in arrays) + records
        return gzip.compress(plain, 1, mtime=0) if zipped else plain
    import zstandard

    streams = [zstandard.compress(array.tobytes()) for array in arrays]
    sizes = [struct.pack("<QQ", len(s), count * a.shape[1]) for s, a in zip(streams, arrays, strict=True)]
    return head + struct.pack("<BI12x", len(arrays), 32 + len(records)) + records + b"".join(sizes + streams)


def frame_record(frame):
    return struct.pack("<II3sIII", 77, 3, b"abc", 0xADBE0003, 4, frame)


def spz_fields(arrays):
    """What `spz_bytes` of them stands for, in the file's frame."""
    positions, opacities, colours, scales, rotations, *rest = arrays
    quats = []
    for row in rotations:
        if len(row) == 3:
            left_out, kept = 3, list(row / 127.5 - 1)
        else:
            bits = f"{int.from_bytes(row.tobytes(), 'little'):032b}"
            left_out = int(bits[:2], 2)
            kept = [(-1) ** int(bits[k]) * int(bits[k + 1 : k + 10], 2) / 511 / 2**0.5 for k in (2, 12, 22)]
        kept.insert(left_out, max(0, 1 - sum(q * q for q in kept)) ** 0.5)
        quats.append(np.roll(kept, 1))
    fixed = [int.from_bytes(each.tobytes(), "little", signed=True) for each in positions.reshape(-1, 3)]
    return {
        "means": np.reshape(fixed, (-1, 3)) / 1024,
        "log_scales": scales / 16 - 10,
        "quats": np.array(quats),
        "logit_opacities": logit(opacities[:, 0] / 255),
        "sh0": (colours[:, None] / 255 - 0.5) / 0.15,
        "shN": (rest[0] / 128 - 1).reshape(len(positions), -1, 3) if rest else np.zeros((len(quats), 0, 3)),
    }


def attributes_of(fields):
    colours = np.concatenate([fields["sh0"], fields["shN"]], axis=1).transpose(1, 0, 2)
    names = [f"SH_DEGREE_{degree}_COEF_{n}" for degree in range(5) for n in range(2 * degree + 1)]
    own = {
        "ROTATION": np.roll(fields["quats"], -1, axis=1),
        "SCALE": np.exp(fields["log_scales"]),
        "OPACITY": expit(fields["logit_opacities"])[:, None],
        **dict(zip(names, colours, strict=False)),
    }
    return {"POSITION": fields["means"]} | {f"{KHR}:{name}": values for name, values in own.items()}


def gltf(*meshes):
    """The JSON and the binary chunk for a node with one primitive for each dict. Rows have gaps between."""
    tree = {"scenes": [{"nodes": list(range(len(meshes)))}], "nodes": [], "meshes": []}
    views, accessors, binary = [], [], b""
    for number, attributes in enumerate(meshes):
        indices = {}
        for name, values in attributes.items():
            rows = np.pad(np.ascontiguousarray(values).view("u1"), [(0, 0), (4, 8)], constant_values=255)
            view = {"buffer": 0, "byteOffset": len(binary), "byteLength": rows.size}
            accessor = {"bufferView": len(views), "byteOffset": 4, "count": len(rows)}
            accessor["componentType"] = {"b": 5120, "B": 5121, "h": 5122, "f": 5126}[values.dtype.char]
            accessor["type"] = f"VEC{values.shape[1]}".replace("VEC1", "SCALAR")
            accessor["normalized"] = values.dtype.kind != "f" and name[0] != "_"
            indices[name], binary = len(accessors), binary + rows.tobytes()
            views.append(view | {"byteStride": rows.shape[1]})
            accessors.append(accessor)
        tree["nodes"].append({"mesh": number})
        tree["meshes"].append({"primitives": [{"mode": 0, "attributes": indices, "extensions": {KHR: {}}}]})
    return tree | {
        "buffers": [{"byteLength": len(binary)}],
        "bufferViews": views,
        "accessors": accessors,
    }, binary


def glb_bytes(tree, binary):
    text = tree if isinstance(tree, bytes) else json.dumps(tree).encode()
    body = struct.pack("<I", len(text)) + b"JSON" + text + struct.pack("<I", len(binary)) + b"BIN\0" + binary
    return b"glTF" + struct.pack("<II", 2, 12 + len(body)) + body


def looks(fields, linear=None, shift=0):
    """What can be seen of each row, after `linear` and `shift`: the same for any way to write one scene."""
    linear = np.eye(3) if linear is None else linear
    axes = Rotation.from_quat(np.roll(fields["quats"], -1, axis=1)).as_matrix()
    axes = linear @ axes * np.exp(fields["log_scales"].astype("f8"))[:, None]
    covariances = axes @ axes.transpose(0, 2, 1)
    sizes = np.trace(covariances, axis1=1, axis2=2)
    x, y, z = (np.random.default_rng(0).normal(size=(12, 3)) @ linear).T
    angles = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    orders = [(degree, m) for degree in range(5) for m in range(-degree, degree + 1)]
    basis = [
        (sph_harm_y(n, abs(m), *angles) * (-1j if m < 0 else 1)).real * 2 ** (0.5 * bool(m))
        for n, m in orders
    ]
    colours = np.concatenate([fields["sh0"], fields["shN"]], axis=1)
    return {
        "means": fields["means"] @ linear.T + shift,
        "log_sizes": np.log(sizes) / 2,
        "shapes": covariances / sizes[:, None, None],
        "opacities": expit(fields["logit_opacities"]),
        "colours": np.transpose(basis[: colours.shape[1]]) @ colours,
    }


def assert_alike(found, expected, atol=1e-5, **others):
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-6, others.get(name, atol), err_msg=name)


def whole(comm, fields):
    return {name: np.concatenate(comm.mpi.allgather(rows)) for name, rows in fields.items()}

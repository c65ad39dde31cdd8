"""SOG files of random pixels, and a plain decoder that shares nothing with distgpu's."""

import io
import json
import math
import zipfile

import numpy as np
from PIL import Image
from scipy.special import expit


def webp(pixels, **options):
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, "WEBP", **{"lossless": True, "exact": True, "method": 0} | options)
    return out.getvalue()


def sample(version, count=22, bands=1, entries=70):
    """The meta.json as a dict, and the images by name."""
    rng = np.random.default_rng(version)
    names = ["means_l", "means_u", "scales", "quats", "sh0", "shN_labels"]
    images = {name: rng.integers(0, 256, (4, 6, 4), np.uint8) for name in names}
    images["quats"][..., 3] |= 252
    images["sh0"][..., 3] %= 205
    labels = entries - 1 - rng.integers(0, 70, (4, 6, 1))
    images["shN_labels"][..., :3] = labels >> np.array([0, 8, 16]) & 255
    images["shN_centroids"] = np.zeros((-(-entries // 64), 64 * ((bands + 1) ** 2 - 1), 4), np.uint8)
    images["shN_centroids"][-3:] = rng.integers(0, 256, images["shN_centroids"][-3:].shape)
    meta = {"means": {"mins": [-2, 0.5, -9], "maxs": [3, 0.5, -1]}, "quats": {}}
    if version == 1:
        meta["means"]["shape"] = [count, 3]
        meta["scales"] = {"mins": [-9, -8, -7], "maxs": [0, 1, 2]}
        meta["sh0"] = {"mins": [-1, -2, -3, -6], "maxs": [1, 2, 4, 9]}
        meta["shN"] = {"mins": -0.5, "maxs": 0.75}
    else:
        meta |= {
            part: {"codebook": rng.normal(size=256).round(2).tolist()} for part in ("scales", "sh0", "shN")
        }
        meta |= {"version": version, "count": count, "unknown": [1]}
        meta["shN"] |= {"bands": bands, "count": entries}
    for part in ("means", "scales", "quats", "sh0", "shN"):
        meta[part]["files"] = [f"{name}.webp" for name in sorted(images) if name.startswith(part)]
    return meta, {f"{name}.webp": webp(pixels) for name, pixels in images.items()}


def members(meta, images):
    return {"meta.json": json.dumps(meta).encode()} | images


def archive(files, compression=zipfile.ZIP_STORED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as zipped:
        for name, data in files.items():
            zipped.writestr(zipfile.ZipInfo(name), data, compression)
    return out.getvalue()


def unpacked(path):
    with zipfile.ZipFile(path) as zipped:
        files = {name: zipped.read(name) for name in zipped.namelist()}
    return json.loads(files.pop("meta.json")), files


def pixels_of(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGBA")).reshape(-1, 4).astype(int)


def decode(meta, files):
    """The fields in float64, with plain `opacities`."""
    version = meta.get("version", 1)
    count = meta["count"] if version > 1 else meta["means"]["shape"][0]

    def image(part, which=0, count=count):
        return pixels_of(files[meta[part]["files"][which]])[:count]

    def between(part, fractions):
        low, high = np.array(meta[part]["mins"]), np.array(meta[part]["maxs"])
        return low + (high - low) * fractions

    def values(part, levels):
        return between(part, levels / 255) if version == 1 else np.array(meta[part]["codebook"])[levels]

    def quat(pixel):
        if version == 3:
            p = (pixel[:3] - 128) / 127
            r = math.hypot(*p)
            return [math.cos(math.pi * r / 2), *(p * math.sin(math.pi * r / 2) / (r or 1))]
        kept = list((pixel[:3] / 255 - 0.5) * math.sqrt(2))
        kept.insert(pixel[3] - 252, math.sqrt(max(0, 1 - sum(x * x for x in kept))))
        return kept

    t = between("means", (256 * image("means", 1) + image("means"))[:, :3] / 65535)
    colours, alpha = values("sh0", image("sh0")), image("sh0")[:, 3]
    rest = np.zeros((count, 0, 3))
    if "shN" in meta:
        width = Image.open(io.BytesIO(files[meta["shN"]["files"][0]])).width // 64
        labels = image("shN", 1)[:, :3] @ [1, 256, 65536 * (version == 3)]
        rest = values("shN", image("shN", 0, None)[:, :3].reshape(-1, width, 3)[labels])
    return {
        "means": np.sign(t) * np.expm1(np.abs(t)),
        "log_scales": values("scales", image("scales")[:, :3]),
        "quats": np.reshape([quat(pixel) for pixel in image("quats")], (-1, 4)),
        "opacities": [expit(colours[:, 3]), alpha / 255, np.minimum(alpha / 204, 1) ** 2][version - 1],
        "sh0": colours[:, None, :3],
        "shN": rest,
    }


def plain(fields):
    """With plain `opacities`, since the logits of 0 and 1 are a matter of taste."""
    others = {name: rows for name, rows in fields.items() if name != "logit_opacities"}
    return others | {"opacities": expit(fields["logit_opacities"].astype("f8"))}


def assert_close(found, expected, atol=2e-6):
    assert found.keys() == expected.keys()
    for name in found:
        assert found[name].shape == expected[name].shape, name
        np.testing.assert_allclose(found[name], expected[name], rtol=2e-7, atol=atol, err_msg=name)

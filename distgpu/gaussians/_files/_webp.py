"""Lossless WebP images, as rows of four bytes in reading order."""

from __future__ import annotations

import io
import struct
import warnings

import numpy as np
from numpy.typing import NDArray

# The largest square that Pillow opens by default, with a side that 4 divides.
SIDE_LIMIT = 13376

# The pixels come first, or after a header and a colour profile.
_CHUNK_LIMIT = 8


def webp_size(data: bytes) -> tuple[int, int]:
    """Width and height, read here because Pillow allocates the canvas before it tells. Raises ValueError."""
    if data[:4] != b"RIFF" or data[8:12] != b"WEBP":
        raise ValueError("is not a WebP image")
    if len(data) < (length := 8 + int.from_bytes(data[4:8], "little")):
        raise ValueError(f"is truncated: it has {len(data):,} of {length:,} bytes")
    at, canvases = 12, set()
    for _ in range(_CHUNK_LIMIT):
        kind, size, start = struct.unpack("<4sI10s", data[at : at + 18].ljust(18, b"\0"))
        if kind in (b"VP8 ", b"ANIM"):
            raise ValueError("is lossy or animated, which ruins a scene; the images must be lossless")
        if kind == b"VP8X":
            canvases.add((int.from_bytes(start[4:7], "little") + 1, int.from_bytes(start[7:], "little") + 1))
        if kind == b"VP8L":
            bits = int.from_bytes(start[1:5], "little")
            sides = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
            if canvases <= {sides}:
                return sides
        at += 8 + size + size % 2
    raise ValueError("has a damaged header")


def decode_webp(data: bytes, pixels: range) -> NDArray[np.uint8]:
    """Some pixels of an image whose `webp_size` the caller has accepted. Raises ValueError."""
    from PIL import Image  # Slow to import.

    try:
        # Pillow warns from half its limit on, of what the caller has checked against the rows.
        quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
        with quiet, Image.open(io.BytesIO(data), formats=["WEBP"]) as image:
            whole = np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
    except Image.DecompressionBombError:
        raise ValueError("has more pixels than PIL.Image.MAX_IMAGE_PIXELS allows") from None
    except (OSError, SyntaxError, EOFError) as error:
        raise ValueError("is damaged: its pixels cannot be decoded") from error
    return whole.reshape(-1, 4)[pixels.start : pixels.stop].copy()


def encode_webp(pixels: NDArray[np.uint8], width: int) -> bytes:
    """From rows of three or four bytes. The last line is filled up with the last pixel."""
    from PIL import Image

    count, channels = pixels.shape
    lines = np.empty((max(1, -(-count // width)) * width, channels), np.uint8)
    lines[:count], lines[count:] = pixels, pixels[-1] if count else 0
    out = io.BytesIO()
    image = Image.fromarray(lines.reshape(-1, width, channels))
    # Here `quality` is the effort, as in the default preset of libwebp.
    image.save(out, "WEBP", lossless=True, exact=True, quality=70, method=4)
    return out.getvalue()

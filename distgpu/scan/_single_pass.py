"""Scans on CUDA and HIP: one launch of tile.cu."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from distgpu.backends import Device
from distgpu.kernel import Operator, Program, element_type, skeleton
from distgpu.plan import Launch, Region, Step, Zero, scratch
from distgpu.scan._lines import Lines
from distgpu.scan._tuning import LINE_WORDS, Block, gpu_block, planes

_BOARD_HEAD = 16
"""Words before the posts, which then start on a cache line. The first counts the blocks that have started."""


def _packed(operator: Operator, lines: Lines) -> bool:
    """Whether posts.h fits the partial in one word. An element adds under 2^8 to a product's exponent."""
    if operator.result.kind == "c" or operator.fields[-1] != np.float32:
        return False
    return operator.name == "logaddexp" or (operator.name == "prod" and lines.length <= 1 << 28)


def _post_words(operator: Operator, lines: Lines) -> int:
    last, offset = list((operator.partial.fields or {}).values())[-1][:2]
    nbytes = offset + last.itemsize
    return 1 if _packed(operator, lines) or nbytes <= 6 else 2 * -(-nbytes // 12)


def _post_stride(operator: Operator, lines: Lines, block: Block) -> int:
    """The words of one tile's posts, in whole cache lines."""
    return -(-block.tile.width * _post_words(operator, lines) // LINE_WORDS) * LINE_WORDS


def board_size(operator: Operator, lines: Lines, block: Block) -> tuple[int, int]:
    """The posts of one line, and the words of the whole board."""
    layers, tiles, strips = block.tile.counts(lines)
    posts = 0 if block.walks else sum((tiles - 1) >> bit for bit in range(0, 32, block.radix_bits))
    return posts, _BOARD_HEAD + layers * strips * posts * _post_stride(operator, lines, block)


def _staging(operator: Operator, lines: Lines) -> dict[str, str]:
    strides = lines.strides(len(operator.inputs))
    staged = [at for at, one in enumerate(strides) if one.position]
    types = (", ".join(map(element_type, pair)) for pair in planes(operator, lines))
    return {
        "DG_PLANES(X)": " ".join(f"X({plane}, {pair})" for plane, pair in enumerate(types)),
        "DG_STAGED(X)": " ".join(
            f"X({at}, {plane}, {int(strides[at] != lines.dense)})" for plane, at in enumerate(staged)
        ),
        "DG_STEADY(X)": " ".join(f"X({at})" for at in range(len(strides)) if at not in staged),
    }


def program(operator: Operator, lines: Lines, block: Block, totals: bool) -> Program:
    return skeleton(
        "scan/tile",
        *operator.headers,
        **operator.defines,
        **_staging(operator, lines),
        DG_THREADS=block.threads,
        DG_ITEMS=block.items,
        DG_RUN=block.run,
        DG_BLOCKS=block.resident,
        DG_SPAN=block.tile.span,
        DG_WIDTH=block.tile.width,
        DG_CHAINED=block.chained,
        DG_WALKS=block.walks,
        DG_RADIX_BITS=block.radix_bits,
        DG_BOARD_HEAD=_BOARD_HEAD,
        DG_PACKED=_packed(operator, lines),
        DG_POST_WORDS=_post_words(operator, lines),
        DG_POST_STRIDE=_post_stride(operator, lines, block),
        DG_LEAST_SLOT=f"uint{8 * block.least_slot}_t",
        DG_REVERSE=lines.reverse,
        DG_EXCLUSIVE=lines.exclusive and not totals,
        DG_TOTALS=totals,
        DG_PREFETCH=block.prefetch,
        DG_DEPTH=block.depth,
        DG_UNROLLED_RUNS=block.unrolled,
    )


class SinglePass:
    def __init__(self, device: Device, operator: Operator, lines: Lines) -> None:
        self._device, self._operator, self._lines = device, operator, lines

    def _steps(
        self, x: Sequence[Region], out: Sequence[Region], carry: Region | None, totals: bool
    ) -> list[Step]:
        operator, lines = self._operator, self._lines
        block = gpu_block(operator, lines)
        layers, tiles, strips = block.tile.counts(lines)
        posts, words = board_size(operator, lines, block)
        board = scratch(words, "uint64") if posts else None
        signature = "Rqqq" * len(x) + "W" * len(operator.outputs) + "RWqqqqIII"
        entry = program(operator, lines, block, totals).entry(self._device, "dg_tile", signature)
        arrays = [*lines.arguments(x), *out, *[0] * (len(operator.outputs) - len(out))]
        sizes = (lines.outer, lines.length, lines.inner, lines.pitch, tiles, strips, posts)
        blocks = layers * strips * (1 if block.walks else tiles)
        launch = Launch(entry, blocks, block.threads, *arrays, carry or 0, board or 0, *sizes)
        return [Zero(board), launch] if board else [launch]

    def scan(self, x: Sequence[Region], out: Sequence[Region], carry: Region | None) -> list[Step]:
        return self._steps(x, out, carry, totals=False)

    def total(self, x: Sequence[Region], out: Region) -> list[Step]:
        return self._steps(x, [out], None, totals=True)

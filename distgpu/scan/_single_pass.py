"""Scans on CUDA and HIP: one launch of tile.cu."""

from __future__ import annotations

import math

import numpy as np

from distgpu.backends import Device
from distgpu.kernel import Operator, Program, skeleton
from distgpu.plan import Launch, Region, Step, Zero, scratch
from distgpu.scan._lines import Lines
from distgpu.scan._tuning import Block, gpu_block

_BOARD_HEAD = 16
"""Words before the posts, which then start on a cache line. The first counts the blocks that have started."""


def _packed(operator: Operator, lines: Lines) -> bool:
    """Whether posts.h fits the partial in one word. An element adds under 2^8 to a product's exponent."""
    if operator.result.kind == "c" or operator.fields[-1] != np.float32:
        return False
    return operator.name == "logaddexp" or (operator.name == "prod" and lines.length <= 1 << 28)


def _post_words(operator: Operator, lines: Lines) -> int:
    return 1 if _packed(operator, lines) else -(-sum(field.itemsize for field in operator.fields) // 6)


def board_size(operator: Operator, lines: Lines, block: Block) -> tuple[int, int]:
    """The posts of one line, and the words of the whole board."""
    layers, tiles, strips = block.tile.counts(lines)
    posts = sum((tiles - 1) >> bit for bit in range(0, 32, block.radix_bits))
    return posts, _BOARD_HEAD + layers * strips * posts * block.tile.width * _post_words(operator, lines)


def program(operator: Operator, lines: Lines, block: Block, totals: bool) -> Program:
    return skeleton(
        "scan/tile",
        **operator.defines,
        DG_THREADS=block.threads,
        DG_ITEMS=block.items,
        DG_RUN=block.run,
        DG_BLOCKS=block.resident,
        DG_SPAN=block.tile.span,
        DG_WIDTH=block.tile.width,
        DG_CHAINED=block.chained,
        DG_RADIX_BITS=block.radix_bits,
        DG_BOARD_HEAD=_BOARD_HEAD,
        DG_PACKED=_packed(operator, lines),
        DG_POST_WORDS=_post_words(operator, lines),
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

    def _steps(self, x: Region, out: Region, carry: Region | None, totals: bool) -> list[Step]:
        operator, lines = self._operator, self._lines
        block = gpu_block(operator, lines)
        _, tiles, strips = counts = block.tile.counts(lines)
        posts, words = board_size(operator, lines, block)
        board = scratch(words, "uint64") if posts else None
        entry = program(operator, lines, block, totals).entry(self._device, "dg_tile", "RWRWqqqqIII")
        sizes = (lines.outer, lines.length, lines.inner, lines.pitch, tiles, strips, posts)
        launch = Launch(entry, math.prod(counts), block.threads, x, out, carry or 0, board or 0, *sizes)
        return [Zero(board), launch] if board else [launch]

    def scan(self, x: Region, out: Region, carry: Region | None) -> list[Step]:
        return self._steps(x, out, carry, totals=False)

    def total(self, x: Region, out: Region) -> list[Step]:
        return self._steps(x, out, None, totals=True)

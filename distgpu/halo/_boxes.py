"""Many strided copies and additions as one kernel launch. boxes.h describes the table that drives it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distgpu._errors import BadType
from distgpu.backends import Device, DType, Shape, field_runs, has_gaps, merged_axes, number_kind, word_size
from distgpu.kernel import Program, skeleton
from distgpu.plan import Launch, Region, Step, table

TILE = {"c": 4096, "cu": 256, "cl": 256}
"""Words in a tile. On the host, a tile of a strided face touches 256 KiB, which stays in the cache for
the opposite face's tile; elsewhere a thread takes one word."""

TILES_AT_ONCE = {"c": 1, "cu": 2, "cl": 1}
"""In a group of mail.h."""

_WORDS_PER_ELEMENT = 8
"""The host decides on threads by a count of typical loop iterations, and copies this many words in one."""

_FEWEST_ARRAYS = 8
"""Kernels take a multiple of this many arrays, so that nearly all plans share one."""

_MOST_ARRAYS = 120
"""OpenCL promises only 1 KiB of arguments."""

_COPY, _ADD_INTEGERS = 0, 4
_ADD = {
    "bool": 8,
    "float16": 9,
    "bfloat16": 10,
    "float32": 11,
    "float64": 12,
    "complex64": 11,
    "complex128": 12,
}


class View(NamedTuple):
    """Strided cells of a region. The offset and the strides are in bytes."""

    region: Region
    offset: int
    strides: Shape


class Assignment(NamedTuple):
    """`target = source` for its one source, or with `add`, `target += source` for each in turn."""

    shape: Shape
    dtype: DType
    target: View
    sources: Sequence[View]
    add: bool = False


def boxes_program(dialect: str, arrays: int, stem: str = "halo/boxes", adds: bool = True) -> Program:
    each = {"DG_EACH_ARRAY(X)": " ".join(f"X({number})" for number in range(arrays))}
    threads = 1 if dialect == "c" else TILE[dialect] * TILES_AT_ONCE[dialect]
    # Vectorising the sums takes a host's compiler six times as long as all the rest.
    adds = adds or dialect != "c"
    return skeleton(stem, DG_TILE=TILE[dialect], DG_THREADS=threads, DG_ARRAYS=arrays, DG_ADDS=adds, **each)


def check_addable(dtype: DType) -> None:
    if not (dtype.name in _ADD and dtype.isnative) and number_kind(dtype) not in ("i", "u"):
        raise BadType(f"cells of dtype {dtype} cannot be added")


def _action(job: Assignment) -> tuple[int, int]:
    """Its number in boxes.h, and the size of the words that it works on."""
    dtype = job.dtype
    if not job.add:
        word = word_size(dtype.itemsize, dtype.alignment)
        return _COPY + word.bit_length() - 1, word
    word = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    return _ADD.get(dtype.name, _ADD_INTEGERS + word.bit_length() - 1), word


def _describe(job: Assignment, numbers: dict[Region, int]) -> list[int]:
    """The job's entry in the table, with as few and as long axes as its views allow."""
    action, word = _action(job)
    views = [job.target, *job.sources]
    cells = [(n, *(view.strides[axis] // word for view in views)) for axis, n in enumerate(job.shape)]
    axes = merged_axes([(job.dtype.itemsize // word, *[1] * len(views)), *reversed(cells)])
    while len(axes) < 2:
        axes.append((1, *[0] * len(views)))
    lengths, *strides = zip(*axes, strict=True)
    entry = [action, math.prod(lengths), len(axes), len(job.sources), *lengths]
    for view, steps in zip(views, strides, strict=True):
        entry += [numbers[view.region], view.offset, *steps]
    return entry


class Tiles(NamedTuple):
    """The table of boxes.h for some jobs."""

    table: Region | int
    count: int  # type: ignore[assignment]
    threads: int
    written: list[Region]
    adds: bool = False


def tiles_of(device: Device, jobs: list[Assignment], numbers: dict[Region, int]) -> Tiles:
    tile = TILE[device.dialect]
    if not jobs:
        return Tiles(0, 0, 1 if device.dialect == "c" else tile, [])
    entries = [_describe(job, numbers) for job in jobs]
    counts = np.array([entry[1] for entry in entries])
    firsts = [np.arange(0, count, tile) for count in counts]
    boxes, first = np.repeat(np.arange(len(jobs)), list(map(len, firsts))), np.concatenate(firsts)
    places = np.cumsum([2 * len(first), *map(len, entries)])
    # Opposite faces along the last axis share cache lines, so the boxes of an array advance side by side.
    larger = [max(job.target.region, job.sources[0].region, key=lambda region: region.nbytes) for job in jobs]
    order = np.lexsort((first / counts[boxes], np.array([numbers[region] for region in larger])[boxes]))
    tiles = np.stack([places[boxes], first], axis=1)[order]
    words = np.concatenate([tiles.ravel(), *entries], dtype=np.int64)
    threads = int(counts.sum()) // len(tiles) // _WORDS_PER_ELEMENT if device.dialect == "c" else tile
    written = list(dict.fromkeys(job.target.region for job in jobs))
    return Tiles(table(device, words), len(tiles), threads, written, any(job.add for job in jobs))


def array_arguments(numbers: dict[Region, int]) -> list[Region | int]:
    return [*numbers, *[0] * (-len(numbers) % _FEWEST_ARRAYS)]


def _launch(device: Device, jobs: list[Assignment], numbers: dict[Region, int]) -> Launch:
    tiles, arrays = tiles_of(device, jobs, numbers), array_arguments(numbers)
    program = boxes_program(device.dialect, len(arrays), adds=tiles.adds)
    entry = program.entry(device, "dg_boxes", "R" * (1 + len(arrays)))
    return Launch(entry, tiles.count, tiles.threads, tiles.table, *arrays, writes=tiles.written)


def batches(
    jobs: Iterable[Assignment], first: Sequence[Region] = ()
) -> Iterator[tuple[list[Assignment], dict[Region, int]]]:
    """The jobs of each launch, and its arrays' numbers, which begin with those of `first`."""
    batch, numbers = list[Assignment](), {region: at for at, region in enumerate(first)}
    for job in (part for whole in jobs if whole.dtype.itemsize for part in _by_field(whole)):
        regions = dict.fromkeys(view.region for view in (job.target, *job.sources))
        if len(numbers.keys() | regions) > _MOST_ARRAYS:
            yield batch, numbers
            batch, numbers = [], {region: at for at, region in enumerate(first)}
        batch.append(job)
        for region in regions:
            numbers.setdefault(region, len(numbers))
    if batch:
        yield batch, numbers


def _by_field(job: Assignment) -> Iterator[Assignment]:
    for offset, dtype in field_runs(job.dtype) if has_gaps(job.dtype) else [(0, job.dtype)]:
        target, *sources = (one._replace(offset=one.offset + offset) for one in (job.target, *job.sources))
        yield Assignment(job.shape, dtype, target, sources, job.add)


def assign_boxes(device: Device, jobs: Iterable[Assignment]) -> list[Step]:
    """The launch that does all the jobs in any order, so no job may write what another touches."""
    return [_launch(device, *batch) for batch in batches(jobs)]

"""The top of the summation tree (see tree.h): combining the partial results of ranges that ranks own."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distgpu.backends import Device
from distgpu.kernel._kernel import Kernel
from distgpu.kernel._operators import Operator
from distgpu.kernel._program import include_lines
from distgpu.plan import Region, Step, scratch, table

# As in partials.h.
_COPY, _EMIT = -1, -2
_WORK, _TARGET = 2, 3


def nodes(span: range) -> list[range]:
    """The largest nodes of the tree that make up `span`: at most two of each size."""
    found, start = [], span.start
    while start < span.stop:
        size = 1 << (span.stop - start).bit_length() - 1
        found.append(range(start, start + min(size, start & -start or size)))
        start = found[-1].stop
    return found


@functools.cache
def recipe_kernel(operator: Operator) -> Kernel:
    return Kernel(
        "const int64_t* recipe, int64_t count, int64_t lines, int64_t inner, int64_t pitch, "
        "int64_t divisor, const uint8_t* left, const uint8_t* right, uint8_t* work, uint8_t* target",
        "const int64_t origin = i / inner * pitch + i % inner;\n"
        "dg_follow(recipe, count, i, lines, left, right, work, target, origin, divisor);",
        name="partials",
        preamble=include_lines(*operator.headers, "partials.h"),
        defines=operator.defines,
    )


@dataclass(frozen=True)
class Partials:
    """A table with a row for each of some ranges of positions, and a column for each line."""

    rows: Mapping[range, int]
    memory: Region
    lines: int

    def __getitem__(self, span: range) -> Region:
        start = self.rows[span] * self.lines
        return self.memory[start : start + self.lines]


@dataclass(frozen=True)
class Tree:
    """Partial results of `lines` lines. Unless `exact`, any order of association will do."""

    device: Device
    operator: Operator
    lines: int
    exact: bool

    def parts(self, span: range) -> list[range]:
        """The ranges whose partials stand for `span`."""
        return nodes(span) if self.exact else [span] if span else []

    def table(self, spans: Iterable[range]) -> Partials:
        rows = {span: row for row, span in enumerate(spans)}
        return Partials(rows, scratch(len(rows) * self.lines, self.operator.partial), self.lines)

    def combined(self, spans: Iterable[range], *known: Partials) -> tuple[Partials, list[Step]]:
        """The partials of `spans`, which are nodes or prefixes, from one or two tables that cover them.

        Position -1 stands for what comes before the lines.
        """
        target, recipe = self.table(spans), _Recipe(self, known)
        for span, row in target.rows.items():
            recipe.compute(span, row << 2 | _TARGET)
        return target, recipe.steps(target.memory)

    def emit(
        self, places: Mapping[range, int], known: Partials, out: Region, inner: int = 1, pitch: int = 0
    ) -> list[Step]:
        """Write each range's result at its offset in every line of `out`, an array (outer, length, inner)."""
        recipe = _Recipe(self, [known])
        for span, offset in places.items():
            operand = recipe.compute(span)
            recipe.instructions.append((offset, operand, _EMIT))
        return recipe.steps(out, inner, pitch)


class _Recipe:
    def __init__(self, tree: Tree, known: Sequence[Partials]) -> None:
        self._tree, self._known, self._work_rows = tree, known, 0
        self._operands = {
            span: row << 2 | number for number, one in enumerate(known) for span, row in one.rows.items()
        }
        self._starts = sorted({span.start for span in self._operands})
        self.instructions: list[tuple[int, int, int]] = []

    def _cut(self, span: range) -> int:
        if not self._tree.exact:
            low, high = (bisect.bisect_left(self._starts, end) for end in (span.start, span.stop))
            return self._starts[(low + high) // 2]
        if span.start < 0:
            return span.stop & span.stop - 1
        size = span.stop - span.start
        return span.start + (size & size - 1 or size // 2)

    def compute(self, span: range, to: int | None = None) -> int:
        """The operand that holds the partial of `span`, which is `to` if that is given."""
        if span not in self._operands:
            cut = self._cut(span)
            halves = self.compute(range(span.start, cut)), self.compute(range(cut, span.stop))
            if to is None:
                to, self._work_rows = self._work_rows << 2 | _WORK, self._work_rows + 1
            self.instructions.append((to, *halves))
            self._operands[span] = to
        elif to is not None:
            self.instructions.append((to, self._operands[span], _COPY))
        return self._operands[span]

    def steps(self, target: Region, inner: int = 1, pitch: int = 0) -> list[Step]:
        if not self.instructions:
            return []
        tree = self._tree
        kernel = recipe_kernel(replace(tree.operator.of_partials, divisor=0))
        recipe = table(tree.device, np.array(self.instructions, np.int64))
        work = scratch(self._work_rows * tree.lines, tree.operator.partial)
        tables = (self._known[0].memory, self._known[-1].memory, work, target)
        numbers = len(self.instructions), tree.lines, inner, pitch, tree.operator.divisor
        return [kernel._step(tree.device, tree.lines, recipe, *numbers, *tables)]

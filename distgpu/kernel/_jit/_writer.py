"""`Writer`: the lines and the variables of a body in C.

Each assignment has a variable of its own. Where paths meet, each copies its values into shared ones.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from distgpu.kernel._jit._values import Array, Group, Refusal, Scalar, Value, cast, either, held

Block = list[Any]
"""Lines with their places, and blocks."""

_MOST_LINES = 20_000
"""Written in all, with those of inlined functions and of a loop's trials."""


class Writer:
    def __init__(self) -> None:
        self.block: Block = []
        self.place, self.written = "", 0
        self.variables: dict[str, str] = {}
        """The C type of each. They are declared at the top, so that a goto may pass any line."""
        self._counts: dict[str, int] = {}

    def name(self, stem: str) -> str:
        """No keyword or built-in of any dialect has this form."""
        stem = re.sub(r"\W", lambda letter: f"u{ord(letter[0]):04x}", stem, flags=re.ASCII).strip("_") or "x"
        count = self._counts[stem] = self._counts.get(stem, 0) + 1
        return f"{stem}_" if count == 1 else f"{stem}_{count}"

    def line(self, text: str) -> None:
        self.written += 1
        if self.written > _MOST_LINES:
            raise Refusal(f"with its functions inlined it has more than {_MOST_LINES} lines")
        self.block.append((text, self.place))

    def gap(self) -> Block:
        """Room here for lines that are known later."""
        self.block.append(gap := Block())
        return gap

    @contextmanager
    def into(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def variable(self, like: Scalar, stem: str) -> Scalar:
        self.variables[name := self.name(stem)] = held(like.dtype)
        return Scalar(name, like.dtype, like.weak)

    def keep(self, value: Value, stem: str = "") -> Value:
        """The value as it is now, in a form to use often. With a `stem`, never another's variable."""
        if isinstance(value, Group):
            return replace(value, items=tuple(self.keep(item, stem) for item in value.items))
        if isinstance(value, Array):
            return value._replace(prefix=tuple(self.keep(index, stem) for index in value.prefix))
        if not isinstance(value, Scalar) or value.constant is not None:
            return value
        if value.code.isidentifier() and (not stem or value.code not in self.variables):
            return value
        kept = self.variable(value, stem or "t")
        self.line(f"{kept.code} = {value.bare};")
        return kept

    def room_for(self, form: Value, stem: str, fresh: bool = False) -> Value:
        """Variables for what `either` has left open, or with `fresh` for all the numbers."""
        if isinstance(form, Group):
            return replace(form, items=tuple(self.room_for(item, stem, fresh) for item in form.items))
        return self.variable(form, stem) if isinstance(form, Scalar) and (fresh or form.text == "?") else form

    def move(self, target: Value, value: Value) -> None:
        if isinstance(target, Group):
            for pair in zip(target.items, value.items, strict=True):
                self.move(*pair)
        elif isinstance(target, Scalar) and target != value:
            self.line(f"{target.code} = {cast(value, target.dtype, target.weak).bare};")

    def merge(self, paths: Sequence[tuple[Block, Value]], stem: str) -> Value:
        """The value after paths have met, each of which ends with a block."""
        target = self.room_for(functools.reduce(either, (value for _, value in paths)), stem)
        for block, value in paths:
            with self.into(block):
                self.move(target, value)
        return target


def lines_of(block: Block) -> Iterator[tuple[str, str]]:
    for item in block:
        yield from lines_of(item) if isinstance(item, list) else (item,)


def _tidied(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Without empty `else`s, gotos to the next line, and labels that nothing leads to."""
    pairs = itertools.pairwise([*lines, ("", "")])
    lines = [
        line
        for line, (after, _) in pairs
        if (line[0], after) not in (("} else {", "}"), (f"goto {after[:-2]};", after), ("return;", ""))
    ]
    targets = {text[5:-1] for text, _ in lines if text.startswith("goto ")}
    return [line for line in lines if not line[0].endswith(":;") or line[0][:-2] in targets]


def render(writer: Writer, place: str) -> tuple[str, list[str]]:
    """The body, and the place of each of its lines."""
    lines = list(lines_of(writer.block))
    words = set(re.findall(r"\w+", " ".join(text for text, _ in lines)))
    declarations = [(f"{kind} {name};", place) for name, kind in writer.variables.items() if name in words]
    texts, depth = [], 0
    for text, _ in (lines := declarations + _tidied(lines)):
        depth -= text.startswith("}")
        texts.append("    " * depth + text)
        depth += text.endswith("{")
    return "\n".join(texts), [where for _, where in lines] or [place]

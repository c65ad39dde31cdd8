"""Translating Python's expressions."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from distgpu.kernel._jit._arithmetic import operate, part, ufunc
from distgpu.kernel._jit._arrays import ATOMICS, Arrays
from distgpu.kernel._jit._functions import call_library, integer, number, print_line, select
from distgpu.kernel._jit._reading import Function, Watched, attribute, frozen
from distgpu.kernel._jit._values import (
    BOOL,
    Array,
    Group,
    Refusal,
    Scalar,
    Static,
    Unusable,
    Value,
    constant,
    describe,
    truth,
)
from distgpu.kernel._jit._writer import Block, Writer, lines_of

_OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
}

UNSET = Unusable("may have no value here: give it one before")

Names = dict[str, Value]
Later = Callable[[], Value]


@dataclass
class Exit:
    """Where a goto leads, and the paths that get there, each with its variables."""

    label: str
    paths: list[tuple[Block, Names]] = field(default_factory=list)


@dataclass
class Frame:
    """One call of a function. Without `names`, no path reaches the present line."""

    function: Function
    names: Names | None
    end: Exit
    loops: list[tuple[Exit, Exit]] = field(default_factory=list)
    """Where `continue` and `break` lead."""


class Expressions:
    frame: Frame

    def __init__(self) -> None:
        self.writer = Writer()
        self.arrays = Arrays(self.writer)
        self.watched: Watched = []

    def inline(self, function: Any, arguments: Sequence[Value], keywords: Names) -> Value:
        raise NotImplementedError

    def visit(self, node: ast.AST) -> Value:
        writer, outer = self.writer, self.writer.place
        writer.place = self.frame.function.place(node)
        try:
            if not (method := getattr(self, f"_{type(node).__name__}", None)):
                raise Refusal(f"Python's {type(node).__name__} is not translated")
            return method(node)
        except Refusal as refusal:
            refusal.places += [writer.place] * (not refusal.located)
            refusal.located = True
            raise
        finally:
            writer.place = outer

    def each(self, nodes: Sequence[ast.expr], *first: Value) -> list[Value]:
        """In Python's order: a value is kept if a later one has statements, which may change it."""
        writer = self.writer
        found = [(value, writer.gap(), writer.written) for value in first]
        found += [(self.visit(node), writer.gap(), writer.written) for node in nodes]
        values, written = [], writer.written
        for value, gap, before in found:
            with writer.into(gap):
                values.append(writer.keep(value) if before < written else value)
        return values

    def test(self, node: ast.expr) -> Scalar:
        """Only the truth of a value, so that the sides of `and` may have any types."""
        if isinstance(node, ast.BoolOp):
            return number(self._either(node.op, [lambda one=one: self.test(one) for one in node.values]))
        return _truth(self.visit(node))

    @contextmanager
    def branch(self) -> Iterator[Block]:
        """A block that not every iteration runs."""
        self.arrays.branches += 1
        with self.writer.into([]) as block:
            yield block
        self.arrays.branches -= 1

    def choose(self, condition: Scalar, one: Later, other: Later) -> Value:
        if condition.constant is not None:
            return one() if condition.constant else other()
        paths = []
        for side in (one, other):
            with self.branch() as block:
                paths.append((block, side()))
        if not any(next(lines_of(block), None) for block, _ in paths):
            return select(condition, paths[0][1], paths[1][1])
        self.fork(condition, paths[0][0], paths[1][0])
        for at, (block, value) in enumerate(paths):
            with self.writer.into(block):
                paths[at] = block, self.writer.keep(value)
        return self.writer.merge(paths, "t")

    def fork(self, condition: Scalar, one: Block, other: Block) -> None:
        for text, block in ((f"if ({condition.bare}) {{", one), ("} else {", other), ("}", [])):
            self.writer.line(text)
            self.writer.block.append(block)

    def _either(self, kind: ast.boolop, sides: Sequence[Later]) -> Value:
        first = sides[0]()
        if len(sides) == 1:
            return first
        first, rest = self.writer.keep(first), lambda: self._either(kind, sides[1:])
        return self.choose(_truth(first), *(rest, lambda: first)[:: 1 if isinstance(kind, ast.And) else -1])

    def operate(self, kind: ast.AST, *operands: Value) -> Value:
        if type(kind) not in _OPERATORS:
            raise Refusal(f"Python's {type(kind).__name__} is not translated")
        return operate(self.writer, *_OPERATORS[type(kind)], *map(number, operands))

    def _Constant(self, node: ast.Constant) -> Value:
        return frozen(node.value)

    def _Name(self, node: ast.Name) -> Value:
        return self.arrays.read(self.named(node.id))

    def named(self, name: str) -> Value:
        frame = self.frame
        if name not in frame.function.locals:
            value = frame.function.outside(name, self.watched)
        else:
            value = (frame.names or {}).get(name, UNSET)
        if isinstance(value, Unusable):
            raise Refusal(f"{name} {value.reason}")
        return value

    def owner(self, node: ast.expr) -> Value:
        """What is indexed. An array of no axes is then not taken for its value."""
        return self.named(node.id) if isinstance(node, ast.Name) else self.visit(node)

    def _Tuple(self, node: ast.Tuple) -> Value:
        return Group(tuple(self.each(node.elts)))

    def _BinOp(self, node: ast.BinOp) -> Value:
        return self.operate(node.op, *self.each([node.left, node.right]))

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if not isinstance(node.op, ast.Not):
            return self.operate(node.op, self.visit(node.operand))
        return _negation(self.test(node.operand))

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        return self._either(node.op, [lambda one=one: self.visit(one) for one in node.values])

    def _IfExp(self, node: ast.IfExp) -> Value:
        return self.choose(
            self.test(node.test), lambda: self.visit(node.body), lambda: self.visit(node.orelse)
        )

    def _Compare(self, node: ast.Compare) -> Value:
        def chain(left: Value, at: int) -> Value:
            left, right = self.each([node.comparators[at]], left)
            if at + 1 == len(node.ops):
                return self._compare(node.ops[at], left, right)
            right = self.writer.keep(right)
            links = lambda: self._compare(node.ops[at], left, right), lambda: chain(right, at + 1)
            return self._either(ast.And(), links)

        return chain(self.visit(node.left), 0)

    def _compare(self, kind: ast.cmpop, left: Value, right: Value) -> Value:
        negated = isinstance(kind, ast.IsNot | ast.NotEq | ast.NotIn)
        if isinstance(kind, ast.Is | ast.IsNot) and any(isinstance(x, Static) for x in (left, right)):
            return constant((left == right) != negated)
        if isinstance(kind, ast.Eq | ast.NotEq) and all(isinstance(x, Static) for x in (left, right)):
            return constant(bool(left.value == right.value) != negated)
        if isinstance(kind, ast.In | ast.NotIn) and isinstance(right, Group) and right.items:
            left = self.writer.keep(left)
            tests = [lambda x=x: _truth(self._compare(ast.Eq(), left, x)) for x in right.items]
            found = self._either(ast.Or(), tests)
            return _negation(found) if negated else found
        return self.operate(kind, left, right)

    def _Attribute(self, node: ast.Attribute) -> Value:
        owner, name = self.owner(node.value), node.attr
        if isinstance(owner, Static):
            return attribute(owner.value, name, self.watched)
        if isinstance(owner, Group) and name in owner.fields:
            return owner.items[owner.fields.index(name)]
        if isinstance(owner, Array) and name not in ("real", "imag"):
            return self.arrays.attribute(owner, name)
        if name == "dtype" and isinstance(owner, Scalar) and not owner.weak:
            return Static(owner.dtype)
        if name not in ("real", "imag"):
            raise Refusal(f".{name} of {describe(owner)} is not translated")
        return part(number(self.arrays.read(owner)), name)

    def _Subscript(self, node: ast.Subscript) -> Value:
        owner = self.owner(node.value)
        if isinstance(owner, Group) and isinstance(cut := node.slice, ast.Slice):
            ends: list[Any] = [end and integer(self.visit(end)) for end in (cut.lower, cut.upper, cut.step)]
            if all(end is None or end.constant is not None for end in ends):
                return Group(owner.items[slice(*(end and end.constant for end in ends))])
        owner, index = self.each([node.slice], owner)
        if isinstance(owner, Group):
            return self._item(owner, integer(index))
        return self.arrays.read(self.arrays.indexed(owner, index))

    def _Slice(self, node: ast.Slice) -> Value:
        raise Refusal("a kernel works on single cells, so it takes no slice: loop with range")

    def _item(self, group: Group, index: Scalar) -> Value:
        count = len(group.items)
        if not count or (index.constant is not None and not -count <= index.constant < count):
            raise Refusal(f"the index lies outside a tuple of {count}")
        if index.constant is not None:
            return group.items[index.constant]
        place = self.writer.keep(self.operate(ast.Mod(), index, constant(count)))
        chosen = group.items[-1]
        for at, item in enumerate(group.items[:-1]):
            chosen = select(Scalar(f"({place.code} == {at})", BOOL), item, chosen)
        return chosen

    def _Call(self, node: ast.Call) -> Value:
        called = node.func
        if isinstance(called, ast.Attribute) and called.attr in ("conjugate", "conj") and not node.args:
            z = number(self.visit(called.value))
            return Scalar(ufunc(self.writer, "conjugate", z).code, z.dtype, z.weak) if z.kind == "c" else z
        if not isinstance(callee := self.visit(called), Static):
            raise Refusal(
                f"{describe(callee)} cannot be called" + ": index it with [...]" * isinstance(callee, Array)
            )
        function, names = callee.value, [str(keyword.arg) for keyword in node.keywords]
        if function is print:
            return self._print(node)
        if any(function is atomic for atomic in ATOMICS) and len(node.args) == 3 and not names:
            return self.arrays.atomic(function.__name__, *self.each(node.args[1:], self.owner(node.args[0])))
        values = self.each([*node.args, *(keyword.value for keyword in node.keywords)])
        arguments, keywords = (
            values[: len(node.args)],
            dict(zip(names, values[len(node.args) :], strict=True)),
        )
        if function is len and len(values) == 1:
            whole = self.arrays.attribute(values[0], "shape") if isinstance(values[0], Array) else None
            if whole or isinstance(values[0], Group):
                return whole.items[0] if whole else constant(len(values[0].items))
        if not keywords and (result := call_library(self.writer, function, arguments)) is not None:
            return result
        return self.inline(function, arguments, keywords)

    def _print(self, node: ast.Call) -> Value:
        words = [word.values if isinstance(word, ast.JoinedStr) else [word] for word in node.args]
        if any(keyword.arg != "flush" for keyword in node.keywords):
            raise Refusal("print takes no keywords in a kernel")
        values = iter(self.each([one for word in words for one in word]))
        print_line(self.writer, [[self.writer.keep(next(values)) for _ in word] for word in words])
        return Static(None)

    def _FormattedValue(self, node: ast.FormattedValue) -> Value:
        if node.format_spec is not None:
            raise Refusal("an f-string takes no format in a kernel")
        return self.visit(node.value)


def _truth(value: Value) -> Scalar:
    if isinstance(value, Static | Group):
        return constant(bool(value.value if isinstance(value, Static) else value.items))
    return truth(number(value))


def _negation(x: Scalar) -> Scalar:
    return Scalar(f"(!{x.code})", BOOL, True) if x.constant is None else constant(not x.constant)

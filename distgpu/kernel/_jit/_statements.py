"""Translating Python's statements. A function that is called is inlined."""

from __future__ import annotations

import ast
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from distgpu.kernel._jit._expressions import UNSET, Exit, Expressions, Frame, Names
from distgpu.kernel._jit._functions import integer
from distgpu.kernel._jit._reading import Function, frozen
from distgpu.kernel._jit._values import (
    INT,
    Array,
    Group,
    Refusal,
    Scalar,
    Static,
    Unusable,
    Value,
    constant,
    describe,
    either,
)
from distgpu.kernel._jit._writer import Block

RESULT = "result of the call"
"""Among a frame's names, once it has returned."""

_LIBRARIES = ("numpy", "scipy", "distgpu", "cupy", "torch", "random")


def _form(value: Value) -> Value:
    """Equal for two values that the same variables hold."""
    if isinstance(value, Group):
        return tuple(map(_form, value.items))
    return (value.dtype, value.weak) if isinstance(value, Scalar) else isinstance(value, Unusable) or value


class Statements(Expressions):
    def __init__(self) -> None:
        super().__init__()
        self._calling: list[Function] = []

    @property
    def names(self) -> Names:
        assert self.frame.names is not None
        return self.frame.names

    def run(self, function: Function, names: Names, label: str) -> list[tuple[Block, Names]]:
        """Returns the paths that leave it. With a `label`, they go there."""
        if any(one.function is function.function for one in self._calling):
            raise Refusal(f"{function.function.__name__} calls itself: write it as a loop")
        outer, self.frame = getattr(self, "frame", None), Frame(function, names, Exit(label))
        self._calling.append(function)
        end, body, branches = self.frame.end, function.body, self.arrays.branches
        self._statements(body)
        if self.frame.names is not None:
            end.paths.append((self.writer.gap(), {RESULT: Static(None)}))
        self._calling.pop()
        self.frame, self.arrays.branches = outer or self.frame, branches
        return end.paths

    def inline(self, function: Any, arguments: Sequence[Value], keywords: Names) -> Value:
        function = getattr(function, "_python", function)
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        if not isinstance(function, types.FunctionType) or package in _LIBRARIES:
            raise Refusal(
                f"{describe(Static(function))} is not translated" + " with keywords" * bool(keywords)
            )
        return self.call(function, arguments, keywords)

    def call(self, function: types.FunctionType, arguments: Sequence[Value], keywords: Names) -> Value:
        signature = inspect.signature(function, follow_wrapped=False)
        if any(one.kind is one.VAR_KEYWORD for one in signature.parameters.values()):
            raise Refusal(f"{function.__name__} takes **keywords, which are not translated")
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise Refusal(f"{function.__name__}: {error}") from None
        names = {}
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                given[name] = Group(given.get(name, ()))
            names[name] = self.writer.keep(given[name]) if name in given else frozen(parameter.default)
        callee, label = Function(function), self.writer.name("end")
        try:
            paths = self.run(callee, names, label)
        except Refusal as refusal:
            refusal.located = False
            raise
        if not paths:
            raise Refusal(f"{function.__name__} never returns")
        result = self.writer.merge(
            [(block, left[RESULT]) for block, left in paths], function.__name__.strip("<>")
        )
        self.writer.line(f"{label}:;")
        return result

    def _statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            if self.frame.names is not None:
                self.visit(node)

    def _leave(self, to: Exit | None = None) -> tuple[Block, Names]:
        """End the present path."""
        path, self.frame.names = (self.writer.gap(), self.names), None
        if to is not None:
            to.paths.append(path)
            if to.label:
                self.writer.line(f"goto {to.label};")
        return path

    def _meet(self, paths: Sequence[tuple[Block, Names]]) -> None:
        every = dict.fromkeys(name for _, names in paths for name in names)
        merged = {
            name: self.writer.merge([(block, names.get(name, UNSET)) for block, names in paths], name)
            for name in every
        }
        self.frame.names = merged if paths else None

    def _arrive(self, at: Exit) -> None:
        if at.paths:
            self._meet([*at.paths, *([] if self.frame.names is None else [self._leave()])])
            self.writer.line(f"{at.label}:;")

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.frame.names = {**self.names, target.id: self.writer.keep(value, target.id)}
        elif isinstance(target, ast.Subscript):
            value, owner, index = self.each([target.slice], value, self.owner(target.value))
            self.arrays.write(self.arrays.indexed(owner, index), value)
        elif not isinstance(target, ast.Tuple | ast.List):
            raise Refusal("only names and cells can be assigned to")
        elif not isinstance(value, Group) or len(value.items) != len(target.elts):
            raise Refusal(f"{describe(value)} does not unpack into {len(target.elts)}")
        else:
            for one, item in zip(target.elts, self.writer.keep(value).items, strict=True):
                self._assign(one, item)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        value = self.writer.keep(value) if len(node.targets) > 1 else value
        for target in node.targets:
            self._assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self._assign(node.target, self.visit(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(target := node.target, ast.Subscript):
            cell = self.arrays.indexed(self.owner(target.value), self.visit(target.slice))
            if any("(" in index.bare for index in cell.prefix):
                cell = self.writer.keep(cell)
        elif isinstance(target, ast.Name) and not isinstance(cell := self.named(target.id), Array):
            return self._assign(target, self.operate(node.op, *self.each([node.value], cell)))
        elif not isinstance(target, ast.Name):
            raise Refusal("only names and cells can be assigned to")
        self.arrays.write(cell, self.operate(node.op, *self.each([node.value], self.arrays.read(cell))))

    def _Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _Pass(self, node: ast.Pass) -> None:
        """Nothing."""

    def _Return(self, node: ast.Return) -> None:
        result = Static(None) if node.value is None else self.visit(node.value)
        self.frame.names = {RESULT: self.writer.keep(result)}
        self._leave(self.frame.end)
        self.arrays.branches += 1

    def _Break(self, node: ast.Break) -> None:
        self._leave(self.frame.loops[-1][1])

    def _Continue(self, node: ast.Continue) -> None:
        self._leave(self.frame.loops[-1][0])

    def _If(self, node: ast.If) -> None:
        if (condition := self.test(node.test)).constant is not None:
            return self._statements(node.body if condition.constant else node.orelse)
        before, blocks, paths = self.names, [], []
        for side in (node.body, node.orelse):
            self.frame.names = before
            with self.branch() as block:
                self._statements(side)
                paths += [] if self.frame.names is None else [self._leave()]
            blocks.append(block)
        self.fork(condition, *blocks)
        self._meet(paths)
        self.arrays.branches += len(paths) < 2

    def _loop(
        self, node: ast.For | ast.While, header: str, begin: Callable[[Exit], None]
    ) -> tuple[Names, Exit]:
        """Tries its variables' types until they hold what a round leaves. Returns them, and the exit."""
        writer, frame, before = self.writer, self.frame, self.names
        assigned = (
            one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
        )
        forms = {name: before[name] for name in assigned if name in before}
        returns = len(frame.end.paths)
        while True:
            carried = {name: writer.room_for(form, name, True) for name, form in forms.items()}
            again, end = Exit(writer.name("again")), Exit(writer.name("end"))
            frame.names = before | carried
            with self.branch() as body:
                begin(end)
                self._round(node.body, again, end)
                last = None if frame.names is None else self._leave()
            wider = {name: either(x, last[1][name]) if last else x for name, x in carried.items()}
            if all(_form(wider[name]) == _form(x) for name, x in carried.items()):
                break
            forms = wider
            del frame.end.paths[returns:]
        for name, variables in carried.items():
            writer.move(variables, before[name])
            with writer.into(last[0] if last else []):
                writer.move(variables, last[1][name] if last else variables)
        writer.line(header + " {")
        writer.block.append(body)
        writer.line("}")
        return before | carried, end

    def _round(self, body: Sequence[ast.stmt], again: Exit, end: Exit) -> None:
        self.frame.loops.append((again, end))
        self._statements(body)
        self.frame.loops.pop()
        self._arrive(again)

    def _While(self, node: ast.While) -> None:
        done = Exit(self.writer.name("done"))

        def begin(end: Exit) -> None:
            done.paths.clear()
            if (condition := self.test(node.test)).constant is not True:
                names = self.names
                self.writer.line(f"if (!{condition.code}) {{")
                self._leave(done)
                self.writer.line("}")
                self.frame.names = names

        _, end = self._loop(node, "while (true)", begin)
        self._arrive(done)
        self._statements(node.orelse)
        self._arrive(end)

    def _For(self, node: ast.For) -> None:
        over = node.iter
        if isinstance(over, ast.Call) and self.visit(over.func) == Static(range):
            self.frame.names, end = self._counting(node, over)
        elif isinstance(items := self.writer.keep(self.visit(over)), Group):
            end = Exit(self.writer.name("end"))
            for item in items.items:
                if self.frame.names is not None:
                    self._assign(node.target, item)
                    self._round(node.body, Exit(self.writer.name("again")), end)
        else:
            raise Refusal(f"a loop runs over range(...) or a tuple, not {describe(items)}")
        self._statements(node.orelse)
        self._arrive(end)

    def _counting(self, node: ast.For, call: ast.Call) -> tuple[Names, Exit]:
        if call.keywords or not 1 <= len(call.args) <= 3 or not isinstance(node.target, ast.Name):
            raise Refusal("range takes one to three integers, and gives one name")
        given = [self.writer.keep(integer(x)) for x in self.each(call.args)]
        start, stop, step = [*[constant(0)] * (len(given) == 1), *given, constant(1)][:3]
        if step.constant == 0:
            raise Refusal("the step of a range must not be zero")
        name, counter = node.target.id, self.writer.name(node.target.id)
        up, down = f"{counter} < {stop.code}", f"{counter} > {stop.code}"
        if step.constant is None:
            going = f"{step.code} > 0 ? {up} : {step.code} < 0 && {down}"
        else:
            going = up if step.constant > 0 else down
        self.writer.variables[counter] = "int64_t"

        def begin(end: Exit) -> None:
            self.frame.names = {**self.names, name: Scalar(counter, INT, True)}

        return self._loop(node, f"for ({counter} = {start.bare}; {going}; {counter} += {step.code})", begin)

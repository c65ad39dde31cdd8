"""A Python function's syntax tree, and the names that it takes from outside."""

from __future__ import annotations

import ast
import builtins
import functools
import linecache
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from distgpu.kernel._jit._values import Group, Refusal, Static, Unusable, Value, constant

_SETTLED = ("numpy", "math", "cmath", "distgpu", "ml_dtypes")
"""Modules whose attributes do not change."""

Watched = list[tuple[Callable[[], Any], Any]]
"""How to read each value that was taken from outside, and what it was."""


@functools.lru_cache(16)
def _definitions(text: str) -> dict[tuple[int, str], list[Any]]:
    found: dict[tuple[int, str], list[Any]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((first, getattr(node, "name", "<lambda>")), []).append(node)
    return found


def _holds(node: ast.Lambda, code: types.CodeType) -> bool:
    """Whether the code's instructions lie in its body."""
    body = node.body
    spans = (((line, start), (end, stop)) for line, end, start, stop in code.co_positions() if stop)
    return all(
        (body.lineno, body.col_offset) <= low and high <= (body.end_lineno, body.end_col_offset)
        for low, high in spans
    )


class Function:
    def __init__(self, function: types.FunctionType) -> None:
        self.function, code = function, function.__code__
        self._lines = linecache.getlines(code.co_filename, function.__globals__)
        try:
            nodes = _definitions("".join(self._lines)).get((code.co_firstlineno, code.co_name), [])
        except SyntaxError:
            nodes = []
        nodes = [node for node in nodes if len(nodes) == 1 or _holds(node, code)]
        if not nodes:
            raise Refusal(
                f"the text of {code.co_name} cannot be found in {code.co_filename}: "
                "it must be a plain function in a file or a notebook's cell"
            )
        self.node: ast.FunctionDef | ast.Lambda = nodes[-1]
        self.locals = {*code.co_varnames, *code.co_cellvars}

    @property
    def body(self) -> list[ast.stmt]:
        node = self.node
        return (
            node.body
            if isinstance(node, ast.FunctionDef)
            else [ast.copy_location(ast.Return(node.body), node.body)]
        )

    def place(self, node: Any) -> str:
        text = self._lines[node.lineno - 1].strip()
        return f'File "{self.function.__code__.co_filename}", line {node.lineno}: {text}'

    def outside(self, name: str, watched: Watched) -> Value:
        function = self.function
        if name in (free := function.__code__.co_freevars):
            cell = function.__closure__[free.index(name)]  # type: ignore[index]
            return watch(functools.partial(getattr, cell, "cell_contents"), name, watched)
        if name in function.__globals__:
            return watch(functools.partial(function.__globals__.get, name), name, watched)
        if not hasattr(builtins, name):
            raise Refusal(f"the name {name} is not defined")
        return Static(getattr(builtins, name))


def attribute(owner: Any, name: str, watched: Watched) -> Value:
    settled = isinstance(owner, np.dtype) or (
        isinstance(owner, types.ModuleType) and owner.__name__ in _SETTLED
    )
    return watch(functools.partial(getattr, owner, name), name, [] if settled else watched)


def watch(read: Callable[[], Any], name: str, watched: Watched) -> Value:
    try:
        value = read()
    except (AttributeError, ValueError) as error:
        raise Refusal(f"{name} cannot be read: {error}") from None
    if not isinstance(value, types.ModuleType):
        watched.append((read, value))
    return frozen(value)


def frozen(value: Any) -> Value:
    if isinstance(value, int | float | complex | np.generic) and not isinstance(value, str):
        return constant(value)
    if isinstance(value, tuple):
        return Group(tuple(map(frozen, value)), getattr(value, "_fields", ()))
    if isinstance(value, list | dict | set):
        return Unusable(f"is a {type(value).__name__} from outside, which may change: make it a tuple")
    if hasattr(type(value), "shape") and not isinstance(value, type | np.dtype):
        return Unusable("is an array from outside: pass it as an argument")
    return Static(value)

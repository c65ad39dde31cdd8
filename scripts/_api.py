"""The public interface, read from the source so that no optional package is needed: docs/api.md."""

import ast
import functools
import inspect
import itertools
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
MODULES = (
    "distgpu",
    "distgpu.random",
    "distgpu.fft",
    "distgpu.gaussians",
    "distgpu.graph",
    "distgpu.fhe",
    "distgpu.torch",
)
_MADE_FOR_YOU = ("Communicator", "DistArray", "Request", "Node", "Parameter")
"""Their constructors are not public."""


class Entry(NamedTuple):
    name: str
    signature: str
    """Without annotations. Empty for an attribute or a constant."""

    doc: str
    members: tuple["Entry", ...] = ()


@functools.cache
def _tree(module):
    path = ROOT / module.replace(".", "/")
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text())


def _definitions(body, prefix=""):
    """(name, node, docstring). That of an assignment is the string after it."""
    for node, after in itertools.zip_longest(body, body[1:]):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            told = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            for one in target.elts if isinstance(target, ast.Tuple) else [target]:
                if match := re.fullmatch(prefix + r"(\w+)", ast.unparse(one)):
                    yield match[1], node, inspect.cleandoc(after.value.value) if told else ""


def _find(module, name):
    """(module, node, docstring) where `name` is defined, or None if that is outside distgpu."""
    for node in _tree(module).body:
        if isinstance(node, ast.ImportFrom) and any(alias.name == name for alias in node.names):
            return _find(node.module, name) if node.module.startswith("distgpu.") else None
    found = [(module, node, doc) for own, node, doc in _definitions(_tree(module).body) if own == name]
    return found[-1] if found else None


def _signature(function, method):
    arguments = ast.parse(ast.unparse(function)).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    text = ast.unparse(arguments)
    return "(" + (re.sub(r"^(self|cls)(, /)?(, |$)", "", text) if method else text) + ")"


def _members(module, node):
    """By name, those of its bases first."""
    members = {}
    for base in filter(None, (_find(module, ast.unparse(base)) for base in node.bases)):
        members |= _members(*base[:2]) if isinstance(base[1], ast.ClassDef) else {}
    for name, member, doc in _definitions(node.body):
        if not isinstance(member, ast.FunctionDef):
            default = f" = {ast.unparse(member.value)}" if getattr(member, "value", None) else ""
            members[name] = Entry(name, default, doc)
            continue
        marks = " ".join(map(ast.unparse, member.decorator_list))
        if name == "__init__":
            members |= {own: Entry(own, "", told) for own, _, told in _definitions(member.body, r"self\.")}
        if ".setter" not in marks:
            members[name] = Entry(name, "" if "property" in marks else _signature(member, True), doc)
    if node.name == "DistArray":  # The reductions attach themselves.
        reductions = "distgpu.array._reductions"
        for name in ast.literal_eval(_find(reductions, "_METHODS")[1].value):
            signature = _signature(_find(reductions, name)[1], False).replace("(a, ", "(")
            members[name] = Entry(name, signature, f"`dg.{name}` of this array.")
    return members


def _entry(name, module, node, doc):
    if isinstance(node, ast.FunctionDef):
        return Entry(name, _signature(node, False), doc)
    if not isinstance(node, ast.ClassDef):
        return Entry(name, "", doc)
    members = _members(module, node)
    for base in filter(None, (_find(module, ast.unparse(base)) for base in node.bases)):
        if isinstance(base[1], ast.ClassDef) and _members(*base[:2]):
            doc += "\n\n" + base[2]
    made = None if name in _MADE_FOR_YOU else members.get("__init__")
    special = ("__call__", "__getitem__", "__setitem__", "__delitem__", "__iter__", "__len__", "__enter__")
    public = tuple(
        one
        for own, one in members.items()
        if own[0] != "_" or (own in special and one.signature != " = None")
    )
    return Entry(name, made.signature if made else "", f"{doc}\n\n{made.doc if made else ''}".strip(), public)


@functools.cache
def entries(module):
    """Those in its `__all__` that no earlier module has."""
    seen = [entry for earlier in MODULES[: MODULES.index(module)] for entry in entries(earlier)]
    # A name that would hide a builtin stays out of `__all__`, and is imported as itself.
    imports = (node for node in _tree(module).body if isinstance(node, ast.ImportFrom))
    hiding = [alias.name for node in imports for alias in node.names if alias.asname == alias.name]
    found = (
        (name, _find(module, name)) for name in ast.literal_eval(_find(module, "__all__")[1].value) + hiding
    )
    return [entry for name, place in found if place and (entry := _entry(name, *place)) not in seen]


def signatures():
    for module in MODULES:
        for entry in entries(module):
            yield f"{module}.{entry.name}{entry.signature}"
            yield from (f"{module}.{entry.name}.{one.name}{one.signature}" for one in entry.members)


def page():
    parts = [
        "# API reference",
        "`scripts/make-docs` generates this page from the docstrings. What is not here is not public.",
    ]
    for module in MODULES:
        listed = entries(module)
        parts += [f"## {module}", ast.get_docstring(_tree(module))]
        parts.append(
            " · ".join(f"[{one.name}](#{(module + one.name).replace('.', '').lower()})" for one in listed)
        )
        for entry in listed:
            parts += [f"### {module}.{entry.name}", entry.signature and f"`{entry.name}{entry.signature}`"]
            parts += [entry.doc, "\n".join(map(_item, entry.members))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _item(member):
    if member.name == "__enter__":
        return "- It is a context manager."
    return f"- `{member.name}{member.signature}`" + (
        f": {' '.join(member.doc.split())}" if member.doc else ""
    )

"""Reading the user's C, as far as that takes no compiler."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterable, Iterator

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){1,4}'""", re.DOTALL
)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
_TOKEN = re.compile(r"\w+|\S")
_MEMBERS = ("x", "y", "z", "w", "re", "im")
"""Of the headers' structs. No library has a function of these names."""

_QUALIFIERS = ("const", "volatile", "signed", "unsigned")
OWN_PREFIX = "dg_own_"


def _blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0])


def code_only(text: str) -> str:
    """With spaces for comments and strings, so that every place stays where it was."""
    return _NOT_CODE.sub(_blank, text)


def statements_only(text: str) -> str:
    """`code_only`, and without the preprocessor's lines."""
    return _DIRECTIVE.sub(_blank, code_only(text))


def comma_subscripts(text: str) -> Iterator[tuple[str, str]]:
    """Each `name[a, b]`, as the name and what is between the brackets. C reads it as `name[b]`."""
    code, before = code_only(text), ""
    opened: list[tuple[str, int]] = []
    commas: set[int] = set()
    for token in _TOKEN.finditer(code):
        if token[0] in "([{":
            subscript = token[0] == "[" and before.isidentifier() and before not in ("auto", "return")
            opened.append((before if subscript else "", token.end()))
        elif token[0] == "," and opened:
            commas.add(opened[-1][1])
        elif token[0] in ")]}" and opened:
            name, start = opened.pop()
            if name and start in commas:
                yield name, code[start : token.start()]
        before = token[0]


def _functions(text: str) -> Iterator[tuple[re.Match[str], list[str], bool]]:
    """Each `name(...)` outside all brackets: the name, its parameters' types, and whether it has a body."""
    tokens, depth, start = list(_TOKEN.finditer(statements_only(text))), 0, 0
    for at, token in enumerate(tokens):
        if token[0] in "([{":
            start, depth = start if depth else at, depth + 1
        elif token[0] in ")]}":
            depth -= 1
            if not depth and token[0] == ")" and start and tokens[start - 1][0].isidentifier():
                words = [one[0] for one in tokens[start:at] if one[0] not in _QUALIFIERS]
                types = [word for mark, word in itertools.pairwise(words) if mark in "(,"]
                yield tokens[start - 1], types, at + 1 < len(tokens) and tokens[at + 1][0] == "{"


def with_own_names(text: str, numbers: Container[str], taken: Container[str]) -> str:
    """Give the functions that `text` defines names of their own, by macros that leave its line numbers alone.

    Otherwise a library's `gamma`, `y1` or `sign` might be called instead. Only a function whose parameters
    have the types `numbers` can be mistaken, and renaming others would break C++'s overloads.
    """
    found = list(_functions(text))
    names = {name[0] for name, _, has_body in found if has_body}
    names -= {name[0] for name, types, has_body in found if has_body and any(t not in numbers for t in types)}
    names -= {*_MEMBERS, *re.findall(r"#[ \t]*define[ \t]+(\w+)", text)}
    parts, done, line = [], 0, 1
    for name, _, _ in found:
        if name[0] in names and name[0] not in taken and not name[0].lower().startswith(("dg_", "__")):
            parts.append(text[done : name.start()])
            done, line = name.start(), line + parts[-1].count("\n")
            parts.append(f"\n#undef {name[0]}\n#define {name[0]} {OWN_PREFIX}{name[0]}\n#line {line}\n")
    return "".join([*parts, text[done:]])


def defined_in(text: str, name: str) -> bool:
    """Whether `text` makes a macro or a function of this name."""
    if name not in text:
        return False
    macro = re.search(rf"#[ \t]*define[ \t]+{name}\b", text)
    return bool(macro) or any(found[0] == name and has_body for found, _, has_body in _functions(text))


def edited(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """With each (start, stop) replaced."""
    parts, done = list[str](), 0
    for start, stop, new in sorted(edits):
        parts += text[done:start], new
        done = stop
    return "".join([*parts, text[done:]])


def with_returns(text: str, give: str, leave: str) -> str:
    """`return x;` becomes `give(x)` and then `leave`, on the same lines."""
    edits = []
    for found in re.finditer(r"\b(return)\b([^;]*)", code_only(text)):
        gives = bool(found[2].strip())
        edits.append((*found.span(1), f"do {{ {give}((" if gives else leave))
        edits += [(found.end(), found.end(), f")); {leave}; }} while (0)")] * gives
    return edited(text, edits)


def closing(code: str) -> dict[int, int]:
    """Where the bracket that opens at each place is closed."""
    opened, pairs = [], {}
    for bracket in re.finditer(r"[][()]", code):
        if bracket[0] in "([":
            opened.append(bracket.start())
        elif opened:
            pairs[opened.pop()] = bracket.start()
    return pairs

"""What import-linter cannot see of the packages' boundaries."""

import ast
from pathlib import Path

import pytest

import distgpu as dg

pytestmark = pytest.mark.once

PACKAGE = Path(dg.__file__).parent


def sources(*, outside):
    paths = (path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
    return {path: (PACKAGE / path).read_text() for path in paths if not path.as_posix().startswith(outside)}


def test_only_comm_touches_a_communicators_private_fields(comm):
    private = {name for name in dir(comm) if name.startswith("_") and not name.endswith("__")}
    touched = [
        f"{path}:{node.lineno}"
        for path, text in sources(outside="comm/").items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Attribute) and node.attr in private and ast.unparse(node.value) != "self"
    ]
    assert "_peers" in private and not touched


def test_no_algorithm_names_a_transport():
    texts = sources(outside=("backends/", "cli/", "comm/transports/", "comm/startup/", "comm/__init__"))
    code = {
        path: [getattr(node, "id", "") + getattr(node, "attr", "") for node in ast.walk(ast.parse(text))]
        for path, text in texts.items()
    }
    named = ("nccl", "stagingtransport", "mpitransport")
    assert not [path for path, names in code.items() if any(x in " ".join(names).lower() for x in named)]

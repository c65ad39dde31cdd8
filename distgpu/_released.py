"""The names under which pickles of earlier releases know classes that have since moved."""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Any

from distgpu._arguments import BadAxis
from distgpu.kernel import Declaration


class _Derived:
    """What a `Kernel` once stored beside its text, and now works out again."""


def register() -> None:
    modules: dict[str, Any] = sys.modules
    modules["distgpu.kernel._reach"] = SimpleNamespace(Access=_Derived, __spec__=None)
    modules["distgpu.kernel._parameters"].Parameter = Declaration
    modules["distgpu.scan._request"]._BadAxis = BadAxis

"""Keeping a second thread out of a communicator for the whole of a collective call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def collective(function: F) -> F:
    """For a call with a communicator among its arguments, or with what has one as `comm` or `_comm`."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for given in (*arguments, *keywords.values()):
            comm = getattr(given, "_comm", None) or getattr(given, "comm", given)
            if (peers := getattr(comm, "_peers", None)) is not None:
                with peers:
                    return function(*arguments, **keywords)
        return function(*arguments, **keywords)

    return cast(F, call)

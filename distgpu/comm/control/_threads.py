"""Keeping a second thread out of a communicator for the whole of a collective call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from distgpu.plan import new_span, observers

F = TypeVar("F", bound=Callable[..., Any])


def collective(function: F, name: str = "") -> F:
    """For a call with a communicator among its arguments, or with what has one as `comm` or `_comm`."""
    name = name or function.__qualname__.removeprefix("Communicator.").removesuffix(".__init__")

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for given in (*arguments, *keywords.values()):
            comm = getattr(given, "_comm", None) or getattr(given, "comm", given)
            if (peers := getattr(comm, "_peers", None)) is not None:
                if observers and (span := new_span(name)):
                    with span:
                        span.works_on(peers.device.stream())
                        return call(*arguments, **keywords)
                with peers:
                    return function(*arguments, **keywords)
        return function(*arguments, **keywords)

    return cast(F, call)


def collective_as(name: str) -> Callable[[F], F]:
    """`collective`, for a function that users know by another name. A profile shows that one."""
    return functools.partial(collective, name=name)

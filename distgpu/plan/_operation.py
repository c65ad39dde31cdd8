"""What an operation says of itself, and what it needs of the other ranks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

from distgpu.backends import Device, Stream
from distgpu.plan._cache import PlanCache
from distgpu.plan._steps import Task

if TYPE_CHECKING:
    from distgpu.plan._call import Call, Prepared

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

Mode = Literal["run", "start", "record"]
Options = tuple[Any, ...]


@dataclass(slots=True)
class Claim:
    """A collective call as this rank makes it. All ranks must have the same name and facts."""

    name: str
    facts: dict[str, Any] = field(default_factory=dict)
    terms: int | None = 0
    """Sums to zero over the ranks if all are right about the others' sizes. None if this one has no idea."""

    fingerprint: Any = None
    """The message that stands for it, once that has been made."""


class Ranks(Protocol):
    """The other ranks, as far as a call needs them."""

    plans: PlanCache
    check: bool
    end: Callable[[], None]

    def begin(self, in_order: bool) -> None:
        """Keep other threads out until `end`. With `in_order`, finish the collectives that were started."""

    def agree(self, claim: Claim, error: Exception | None = None) -> bool:
        """Raise on every rank unless all have this claim and no error. Says whether the terms hold too."""

    def agreeing(self, claim: Claim, error: Exception | None = None) -> Task[bool]: ...

    def finish(self, task: Task[T], name: str) -> T: ...

    def give_up(self, cause: BaseException) -> None: ...

    def side_stream(self, device: Device) -> Stream: ...


def _if_checked(ranks: Ranks | None, mode: Mode) -> bool:
    return ranks is not None and ranks.check and mode != "record"


@dataclass(frozen=True, eq=False, slots=True)
class Operation:
    """`prepare` checks a call's arguments and builds its plan. It runs once for each key: the options, and
    all about the arrays but their addresses."""

    name: str
    prepare: Callable[[Call], Prepared]
    plans: PlanCache | None = None
    """Where its prepared calls are kept, if not with the communicator."""

    distributed: bool = False
    """Whether it takes DistArrays."""

    in_order: bool = True
    """Whether it comes after the communicator's non-blocking collectives."""

    agrees: Callable[[Any, Mode], object] = _if_checked
    """Whether the ranks compare the call, and share its errors."""

    plain: Callable[[Options], Options] = tuple
    """Turns options that cannot be part of a key into those that can."""

    negotiates: bool = False
    """Whether it may have to learn sizes from the other ranks, so that a graph records it collectively."""

    token: object = field(default_factory=object)
    """Stands for it in keys. Were it there itself, only a collection would free its plans' memory."""


class Varying(ABC):
    """A scalar argument whose value may change between a graph's runs."""

    @property
    @abstractmethod
    def value(self) -> int | float: ...


class Number(NamedTuple):
    """A scalar argument. `convert` checks it; those with equal keys convert alike."""

    value: Any
    convert: Callable[[Any], Any]
    key: Hashable
    compared: bool = True
    """Whether the ranks of a collective call must have the same."""


class Invocation(NamedTuple):
    """The arguments of `record`, and what else a graph needs to know of a call."""

    operation: Operation
    ranks: Any
    options: Options
    arrays: Sequence[Any]
    numbers: Sequence[Number] = ()
    facts: Mapping[str, Any] = {}
    added: Callable[[], None] | None = None
    """Is told once the graph has taken it."""

    check: Callable[[], None] | None = None
    """Raises if the graph cannot be built, or no longer be launched."""


def recordable(describe: Callable[..., Invocation]) -> Callable[[F], F]:
    """Let a graph hold a function. `describe` gets a dict that lasts as long as the graph, and then the
    function's arguments by name."""

    def mark(function: F) -> F:
        function._describe = describe  # type: ignore[attr-defined]
        return function

    return mark

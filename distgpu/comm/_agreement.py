"""The check that all ranks make the same call, and that it failed on none.

The ranks add up a fingerprint of two 64-bit words. For a value that all must share, each contributes its
hash, and rank 0 subtracts P times its own, so the sum is zero if they agree. A rank that failed contributes
noise. The first word covers the call. The second covers its terms: counts and shapes that a rank may have
guessed from the last such call. Only when the sum is not zero do the ranks exchange words.
"""

from __future__ import annotations

import builtins
import hashlib
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from distgpu import _errors
from distgpu._errors import Error, MismatchError, also
from distgpu.comm._mpi import MPI
from distgpu.comm._objects import allgathering
from distgpu.comm._progress import advance, completed
from distgpu.comm._watch import agreement
from distgpu.comm._wording import by_value, name_ranks
from distgpu.plan._cache import PlanCache
from distgpu.plan._recording import Call, Recording, recording
from distgpu.plan._steps import Task

if TYPE_CHECKING:
    from distgpu.comm._communicator import Communicator
    from distgpu.comm._peers import Peers

Facts = Mapping[str, Any]

AGREED = bytes(16)
LEAVING = "exited or closed the communicator"
"""The name of a rank's last call."""

_MOST_NAMED = 6
"""Differences in one error."""


def digest(*values: Any) -> int:
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest(), "little")


def stake(peers: Peers, *values: Any) -> int:
    """This rank's part of a sum that is zero if every rank has these values."""
    return digest(*values) * (1 if peers.rank else 1 - peers.size)


def fingerprint(peers: Peers, name: str, facts: Facts | None, terms: int | None = 0) -> list[Any]:
    """The message to add up. `facts` is None after a failure, and `terms` is None without a guess."""
    call = digest("failed", peers.rank) if facts is None else stake(peers, name, sorted(facts.items()))
    guess = digest("unknown", peers.rank) if terms is None else terms
    return [struct.pack("QQ", call % (1 << 64), guess % (1 << 64)), MPI.UINT64_T]


def post(peers: Peers, message: list[Any]) -> MPI.Request:
    """Start the sum, which arrives in `peers.tally`."""
    peers.watch.arrivals += 1
    peers.posted = message, (request := peers.control.Iallreduce(message, peers.tally_message))
    return request


class _Account(NamedTuple):
    name: str
    facts: dict[str, str]
    failure: str | None
    kind: str


def _kind(error: Exception) -> str:
    """The name of the class, among ours and the OSErrors, that the other ranks should raise too."""
    for kind in type(error).__mro__:
        ours = kind is not Error and getattr(_errors, kind.__name__, None) is kind
        if ours or (kind.__module__ == "builtins" and issubclass(kind, OSError)):
            return kind.__name__
    return "MismatchError"


def _blame(name: str, accounts: list[_Account], own: Exception | None) -> Exception:
    if left := [rank for rank, account in enumerate(accounts) if account.name == LEAVING]:
        return MismatchError(f"{name}: {name_ranks(left)} {LEAVING}")
    if len({account.name for account in accounts}) > 1:
        calls = by_value({rank: account.name for rank, account in enumerate(accounts)})
        return MismatchError(f"ranks make different calls: {', '.join(' on '.join(call) for call in calls)}")
    if failures := {rank: one.failure for rank, one in enumerate(accounts) if one.failure is not None}:
        reasons = by_value(failures)
        if own is not None and len(failures) == len(accounts) and len(reasons) == 1:
            return own
        kind = accounts[min(failures)].kind
        listed = "; ".join(f"on {ranks}: {reason.removeprefix(name + ': ')}" for reason, ranks in reasons)
        error = also(MismatchError, getattr(_errors, kind, None) or getattr(builtins, kind))
        blamed = error(f"{name} failed {listed}")
        blamed.__cause__ = own
        return blamed
    differences = []
    for key in dict.fromkeys(key for account in accounts for key in account.facts):
        values = by_value({rank: account.facts.get(key, "none") for rank, account in enumerate(accounts)})
        if len(values) > 1:
            differences.append(f"{key}: {', '.join(' on '.join(value) for value in values)}")
    named = "; and on ".join(differences[:_MOST_NAMED])
    return MismatchError(f"{name}: ranks disagree on {named or 'the type of an argument'}")


def objecting(peers: Peers, name: str, facts: Facts, error: Exception | None = None) -> Task[Exception]:
    """After a sum whose first word is not zero: the error that this rank raises."""
    failure = None if error is None else str(error) if isinstance(error, Error) else repr(error)
    told = {key: str(value) for key, value in facts.items()}
    account = _Account(name, told, failure, "" if error is None else _kind(error))
    return _blame(name, (yield from allgathering(peers.control, account)), error)


def agreeing(
    peers: Peers,
    name: str,
    facts: Facts,
    error: Exception | None = None,
    terms: int | None = 0,
    message: list[Any] | None = None,
) -> Task[bool]:
    """Raise on every rank unless they agree. Returns whether they agree on the terms too.

    `message` is the fingerprint, if the caller has kept it.
    """
    if peers.size == 1:
        if error is not None:
            raise error
        return terms is not None and terms % (1 << 64) == 0
    message = message or fingerprint(peers, name, facts if error is None else None, terms)
    yield from completed(post(peers, message), agreement)
    if any(peers.tally[:8]):
        raise (yield from objecting(peers, name, facts, error))
    return peers.tally == AGREED


def agrees(peers: Peers, message: list[Any], name: str) -> bool:
    """Wait for the sum of a fingerprint that the caller has kept, and say whether it is zero."""
    peers.wait_until(post(peers, message).Test, name, lambda: agreement)
    return peers.tally == AGREED


def meeting(peers: Peers, name: str) -> Callable[[], None]:
    """An agreement on nothing but `name`, made ready to be repeated."""
    message = fingerprint(peers, name, {})

    def meet() -> None:
        if not agrees(peers, message, name):
            raise peers.finish(objecting(peers, name, {}), name)

    return meet


@contextmanager
def _put_off(
    comm: Communicator, record: Recording, name: str, facts: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """A graph compares the facts when it is built. Its plans may take another route, so none is shared."""
    comm._peers.check_open()
    plans = comm._plans
    if comm._peers.nccl:
        comm._plans = PlanCache()
    try:
        yield facts
    finally:
        comm._plans = plans
    record.calls.append(Call(comm._peers, name, facts))


@contextmanager
def agreed_among(peers: Peers, name: str, /, **facts: Any) -> Iterator[dict[str, Any]]:
    with peers:
        peers.enter()
        failure = None
        try:
            yield facts
        except Exception as error:
            failure = error
        peers.finish(agreeing(peers, name, facts, failure), name)


def agreed(comm: Communicator, name: str, /, **facts: Any) -> AbstractContextManager[dict[str, Any]]:
    """A collective block that makes no communication itself, and may add to `facts`.

    At its end every rank raises if any rank did, or if their facts differ. Facts are compared by `repr`.
    """
    if record := recording():
        return _put_off(comm, record, name, facts)
    return agreed_among(comm._peers, name, **facts)


def checked(comm: Communicator, name: str, /, **facts: Any) -> AbstractContextManager[dict[str, Any]]:
    """`agreed`, unless DISTGPU_CHECK=0."""
    if comm._peers.check or recording():
        return agreed(comm, name, **facts)
    comm._peers.enter()
    advance()
    return nullcontext(facts)

"""The life of one collective call: look at the arrays, allocate, agree, move the data, answer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from distgpu._errors import BadType, BadValue, Error
from distgpu.backends._arrays import check_out, view, view_in_place
from distgpu.backends._buffer import Buffer, mark_written, ordered
from distgpu.backends._device import Stream
from distgpu.backends._dtypes import as_dtype, has_gaps
from distgpu.backends._foreign import FOREIGN, Foreign
from distgpu.backends._torch import refuse_gradients
from distgpu.backends._transfer import dense, write_back
from distgpu.comm._agreement import Facts, agreeing, agrees, objecting
from distgpu.comm._collective import Collective, Form, Prepared
from distgpu.comm._direct import Direct
from distgpu.comm._options import PLAIN
from distgpu.comm._progress import Request, advance, pending
from distgpu.plan._recording import recording, recordings
from distgpu.plan._steps import Task, on_stream, reached

if TYPE_CHECKING:
    from distgpu.comm._collectives import Collectives


def form_of(buffer: Buffer) -> Form:
    dtype = buffer.dtype if buffer.dtype.isnative else as_dtype(buffer.dtype)
    # A foreign array's library object also stands for its stream, and is made anew each time.
    library = FOREIGN if isinstance(buffer.library, Foreign) else buffer.library
    return Form(buffer.shape, dtype, buffer.device, library)


class _Call:
    """What goes wrong before the data moves is kept in `error`, for the agreement to raise everywhere."""

    def __init__(
        self, comm: Collectives, kind: type[Collective], x: Any, out: Any, options: Any, blocking: bool
    ) -> None:
        self.peers, self.home, self.given_out = comm._peers, comm._device, out
        self.name = kind.name if blocking else f"i{kind.name}"
        self.error: Exception | None = None
        self.prepared: Prepared | None = None
        try:
            self.x = None if x is None else view(x)
            self.out = None if out is None else view_in_place(out, "out")
            for buffer in (self.x, self.out):
                if buffer is not None:
                    refuse_gradients(buffer)
            self.collective = self._collective(comm, kind, options, blocking)
        except Exception as error:
            self._fail(error)

    def _collective(
        self, comm: Collectives, kind: type[Collective], options: Any, blocking: bool
    ) -> Collective:
        plain = [PLAIN[name](value, name) for name, value in zip(kind.options, options, strict=True)]
        x = form_of(self.x) if self.x else None
        out = form_of(self.out) if self.out and not (x and x.shape) else None
        key = (kind, blocking, x, out, *plain)
        collective: Collective | None = comm._plans.get(key)
        if collective is None:
            collective = kind(self.peers, self.home, x, out, blocking)
            collective.configure(*plain)
            comm._plans[key] = collective
        return collective

    def _fail(self, error: Exception) -> None:
        self.error = type(error)(f"{self.name}: {error}") if type(error) in (BadType, BadValue) else error

    def guess(self) -> None:
        """Get ready on the terms that this rank knows, or else on those of the last such call."""
        if self.error is None:
            known, last = self.collective.terms, self.collective.prepared
            if known is not None or last is not None:
                self._stage(last.terms if last and known is None else known)
            if known is None:
                self.error = None

    def _stage(self, terms: Any) -> None:
        """Allocate all that the call needs, and queue the packing of its input."""
        try:
            prepared = self.collective.prepare(terms)
            form, source, target = prepared.result, self.x if prepared.reads else None, None
            if form is not None and self.out is not None:
                check_out(self.out, form.shape, form.dtype, form.device)
                target = self.out
            elif form is not None:
                target = form.library.empty(form.device, form.shape, form.dtype)
            self.result = target
            self.buffers = [buffer for buffer in (source, target) if buffer is not None]
            with ordered(*self.buffers) as stream:
                if target is not None and not target.fillable:
                    target = target.device.empty(target.shape, as_dtype(target.dtype))
                if source is not None:
                    clash = target is not None and target is self.out and source.overlaps(target)
                    shared = prepared.in_place and target is not None and source.address == target.address
                    source = dense(stream, source, copy=clash and not shared)
                self.source, self.target = source, target
                self.bound = prepared.plan.bind(
                    source.address if source else 0, target.address if target else 0
                )
                self.ready = None if self.collective.blocking else stream.record()
            self.prepared = prepared
        except Exception as error:
            self._fail(error)

    def agreeing(self) -> Task[None]:
        if self.peers.check or (self.error is None and self.collective.negotiates):
            facts: Facts = self.collective.facts if self.error is None else {}
            stake = self.prepared.stake if self.prepared else None
            known = self.prepared.fingerprint if self.prepared else None
            if not (yield from agreeing(self.peers, self.name, facts, self.error, stake, known)):
                yield from self.negotiating()
        elif self.error is not None:
            raise self.error

    def negotiating(self) -> Task[None]:
        """The ranks make the same call, but some had no guess at its terms, or a wrong one."""
        self.prepared = self.source = self.target = self.result = None
        if record := recording():
            record.works.clear()
        self._stage((yield from self.collective.negotiating()))
        facts: Facts = {"route": self.prepared.route} if self.prepared and self.collective.one_route else {}
        yield from agreeing(self.peers, self.name, facts, self.error)

    def _unpack(self, stream: Stream) -> None:
        if self.result is not None and self.target is not None and self.target is not self.result:
            write_back(stream, self.result, self.target)
        if self.result is not None and self.out is not None:
            mark_written(self.out)

    def _answer(self, prepared: Prepared) -> Any:
        if prepared.result is None or self.result is None:
            return None
        array = self.given_out if self.out else prepared.result.library.answer(self.result, self.home)
        return self.collective.answer(array, prepared.terms)

    def execute(self) -> Any:
        assert self.prepared is not None
        with ordered(*self.buffers) as stream:
            self.prepared.plan.execute(self.bound, stream)
            self._unpack(stream)
        return self._answer(self.prepared)

    def in_background(self) -> Task[Any]:
        yield from self.agreeing()
        assert self.prepared is not None and self.ready is not None
        stream = self.peers.side_stream(self.prepared.plan.device)
        stream.wait(self.ready)
        yield from on_stream(stream, self.prepared.plan.start(self.bound, stream))
        with stream:
            self._unpack(stream)
        yield from reached(stream.record())
        return self._answer(self.prepared)


def start(comm: Collectives, kind: type[Collective], x: Any, out: Any, *options: Any) -> Request[Any]:
    with comm._peers:
        comm._peers.check_open()
        call = _Call(comm, kind, x, out, options, blocking=False)
        call.guess()
        return Request(comm._peers, call.name, call.in_background(), queued=True)


class _Absent:
    shape = dtype = None


def _run_anew(comm: Collectives, kind: type[Collective], x: Any, out: Any, options: Any) -> Any:
    call = _Call(comm, kind, x, out, options, blocking=True)
    call.guess()
    comm._peers.finish(call.agreeing(), kind.name)
    return _finish(comm, call, x, out, options)


def _on_arrays(prepared: Prepared) -> Callable[[Any, Any], None] | None:
    """On the host, a plan that is one MPI call can leave the arrays to mpi4py, which halves our cost."""
    plan, result = prepared.plan, prepared.result
    if not (plan.device.is_host and prepared.reads and result and result.dtype.kind in "biufc"):
        return None
    only = plan.steps[0] if len(plan.steps) == 1 else None
    return only.on_arrays(*plan.arguments) if isinstance(only, Direct) else None


def _suits_short_way(buffer: Buffer) -> bool:
    return buffer.plain and not has_gaps(buffer.dtype)


def _finish(comm: Collectives, call: _Call, x: Any, out: Any, options: Any) -> Any:
    """Move the data, and open the short way to the next such call if it can take that."""
    prepared, collective = call.prepared, call.collective
    assert prepared is not None
    native = (type(None), prepared.plan.device.array_type)
    own_kind = prepared.result is None or prepared.result.library is prepared.plan.device.library
    used = out is None or prepared.result is not None
    if (
        own_kind
        and used
        and type(x) in native
        and type(out) in native
        and all(map(_suits_short_way, call.buffers))
    ):
        model = x if x is not None else out if out is not None else _Absent
        with contextlib.suppress(TypeError):  # An option that cannot be hashed.
            key = (
                type(collective),
                type(x),
                type(out),
                model.shape,
                model.dtype,
                options,
                *map(type, options),
            )
            comm._plans[key] = (collective, prepared, _on_arrays(prepared))
    return call.execute()


def run(comm: Collectives, kind: type[Collective], x: Any, out: Any, *options: Any) -> Any:
    with comm._peers:
        return _run(comm, kind, x, out, options)


def _run(comm: Collectives, kind: type[Collective], x: Any, out: Any, options: Any) -> Any:
    """A blocking collective. A repeated call on the device's own contiguous arrays takes this short way."""
    peers = comm._peers
    if pending or peers.unusable:
        peers.enter()
        advance()
    model = x if x is not None else out if out is not None else _Absent
    try:
        known = comm._plans[kind, type(x), type(out), model.shape, model.dtype, options, *map(type, options)]
    except (KeyError, TypeError, AttributeError):
        known = None
    if known is None or recordings:
        return _run_anew(comm, kind, x, out, options)

    collective, (terms, plan, _, reads, result, in_place, alignment, _, fingerprint), on_arrays = known
    device = plan.device
    if on_arrays and not pending and x.flags.carray:
        answer = _apart(x, out, result)
        if answer is not None:
            if (peers.check or collective.negotiates) and not agrees(peers, fingerprint, kind.name):
                return _dispute(comm, collective, x, out, options)
            on_arrays(x, answer)
            return collective.answer(answer, terms)
    with device.stream() as stream:
        source = device.address(x) if x is not None else 0
        usable = source or x is None
        target, answer = 0, None
        try:
            if result is not None and out is None:
                answer = device.array(result.shape, result.dtype)
                target = device.address(answer)
            elif result is not None:
                answer, target = out, device.address(out)
                apart = not reads or target + out.nbytes <= source or source + x.nbytes <= target
                usable = (
                    usable
                    and target
                    and (apart or (in_place and source == target))
                    and out.shape == result.shape
                    and out.dtype == result.dtype
                    and (not device.is_host or out.flags.writeable)
                )
            bound = plan.bind(source, target)
        except Error:
            usable = False
        if usable and not (source | target) % alignment:
            checks = peers.size > 1 and (peers.check or collective.negotiates)
            if checks and not agrees(peers, fingerprint, kind.name):
                return _dispute(comm, collective, x, out, options)
            plan.execute(bound, stream)
            return collective.answer(answer, terms)
    return _run_anew(comm, kind, x, out, options)


def _apart(x: Any, out: Any, result: Form) -> Any:
    """A NumPy array for the result that MPI can fill as it lies, or None."""
    if out is None:
        try:
            return result.device.array(result.shape, result.dtype)
        except Error:
            return None
    fits = out.shape == result.shape and out.dtype == result.dtype and out.flags.carray
    return out if fits and not np.may_share_memory(x, out) else None


def _dispute(comm: Collectives, collective: Collective, x: Any, out: Any, options: Any) -> Any:
    """The short way's fingerprint did not match."""
    peers, name = comm._peers, collective.name
    if any(peers.tally[:8]):
        raise peers.finish(objecting(peers, name, collective.facts), name)
    call = _Call(comm, type(collective), x, out, options, blocking=True)
    peers.finish(call.negotiating(), name)
    return _finish(comm, call, x, out, options)

"""Point-to-point calls. Each is exactly one plain MPI message, posted before the call returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from distgpu._arguments import integer
from distgpu._errors import BadType, BadValue, MismatchError
from distgpu.backends import (
    HOST,
    SEE,
    Address,
    Buffer,
    Device,
    Library,
    as_dtype,
    dense,
    ordered,
    refuse_gradients,
    see,
    view,
    view_in_place,
    write_back,
)
from distgpu.comm._mpi import LARGEST_COUNT, MPI
from distgpu.comm._peers import Peers
from distgpu.comm.control._progress import pending
from distgpu.plan import Lease, Need, Task, observers, open_span, reached

if TYPE_CHECKING:
    from distgpu.comm._communicator import Communicator

_BLOCK = 1 << 30


def _post(call: Any, address: int, nbytes: int, rank: int | None = None, tag: int = 0) -> MPI.Request:
    """A message that has been matched needs no `rank`.

    Past 2^31 bytes the message is one element of a derived type, which any MPI takes.
    """
    memory = MPI.buffer.fromaddress(address, nbytes)
    if nbytes <= LARGEST_COUNT:
        return call(memory) if rank is None else call(memory, rank, tag)  # type: ignore[no-any-return]
    block = MPI.BYTE.Create_contiguous(_BLOCK)
    count, rest = divmod(nbytes, _BLOCK)
    whole = MPI.Datatype.Create_struct([count, rest], [0, count * _BLOCK], [block, MPI.BYTE]).Commit()
    try:
        return call((memory, 1, whole), *(() if rank is None else (rank, tag)))  # type: ignore[no-any-return]
    finally:
        whole.Free()
        block.Free()


@dataclass(slots=True)
class _Form:
    """What a message needs to know of its array."""

    nbytes: int
    device: Device
    library: Library
    staged: bool
    as_it_lies: bool
    queued: bool
    """Whether a stream may still be working on it."""


def _form(peers: Peers, name: str, array: Any, receives: bool) -> _Form:
    x = view_in_place(array, f"{name}: out") if receives else view(array)
    refuse_gradients(x)
    staged = peers.routes.staged(x.device)
    return _Form(x.nbytes, x.device, x.library, staged, x.fillable and not staged, not x.device.is_host)


class _Message:
    """Making one checks its arguments and posts nothing."""

    receives = False
    rank: int
    tag: int
    lease: Lease | None = None

    def __init__(self, comm: Communicator, name: str, array: Any, rank: Any, tag: Any, via: Any) -> None:
        self.peers = peers = comm._peers
        self.name, self.array, self.mpi = name, array, comm.mpi
        if peers.unusable:
            peers.check_open()
        key = [self.receives]
        self.address = SEE.get(type(array), see)(array, key)
        if (form := peers.plans.get(known := tuple(key))) is None:
            form = peers.plans[known] = _form(peers, name, array, self.receives)
        self.form: _Form = form
        if observers and (span := open_span()):
            span.nbytes = max(span.nbytes, form.nbytes)
        if via is None and type(rank) is type(tag) is int and 0 <= rank < peers.size and 0 <= tag < 32768:
            self.rank, self.tag = rank, tag
        else:
            self.rank, self.tag = self._envelope(rank, tag, via)

    def _envelope(self, rank: Any, tag: Any, via: Any) -> tuple[int, int]:
        name, role = self.name, "source" if self.receives else "dest"
        self.mpi = self.mpi if via is None else via
        if not isinstance(self.mpi, MPI.Comm) or not self.mpi:
            raise BadType(f"{name}: via must be a live mpi4py communicator, not {via!r}")
        rank, tag = integer(rank, f"{name}: {role}"), integer(tag, f"{name}: tag")
        size = MPI.Intercomm(self.mpi).remote_size if self.mpi.is_inter else self.mpi.size
        if not (0 <= rank < size or rank == MPI.PROC_NULL or (self.receives and rank == MPI.ANY_SOURCE)):
            raise BadValue(f"{name}: {role} is {rank}, but the ranks are 0 to {size - 1}")
        largest = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767
        if not (0 <= tag <= largest or (self.receives and tag == MPI.ANY_TAG)):
            raise BadValue(f"{name}: tag is {tag}, and must be from 0 to {largest}")
        return rank, tag

    @property
    def buffer(self) -> Buffer:
        return self.address.buffer if isinstance(self.address, Address) else view(self.array)

    def awaited(self) -> list[Need]:
        ranks = range(self.peers.size) if self.rank == MPI.ANY_SOURCE else (self.rank,)
        watched = self.mpi == self.peers.public
        return [Need(ranks if watched else (), self.tag, not self.receives, self.form.nbytes, True)]


class Send(_Message):
    def post(self, beside: Receive | None = None) -> Self:
        """Waits for the work that fills the array, so that the message is on its way when this returns."""
        address, form, nbytes = self.address, self.form, self.form.nbytes
        if beside is None or form.staged:
            clash = False
        elif form.as_it_lies and beside.form.as_it_lies:
            clash = -nbytes < address - beside.address < beside.form.nbytes
        else:
            clash = beside.buffer.overlaps(self.buffer)
        if form.as_it_lies and not clash:
            if form.queued:
                form.library.stream(form.device).synchronize()
        else:
            with ordered(x := self.buffer) as self._stream:
                self._packed = dense(self._stream, x, copy=clash)
                address = self._packed.address
                if form.staged and nbytes:
                    self.lease = Lease(form.device, nbytes)
                    self._stream.copy(self.lease.address, address, nbytes)
                    address = self.lease.address
                self._stream.synchronize()
        self._request = _post(self.mpi.Isend, address, nbytes, self.rank, self.tag)
        return self

    def done(self) -> bool:
        if not self._request.Test():
            return False
        if self.lease is not None:
            self.lease.release(self._stream)
            self.lease = None
        return True

    def wait(self) -> None:
        if not self.done():
            self.peers.wait_until(self.done, self.name, lambda: self.awaited)

    def sending(self) -> Task[None]:
        while not self.done():
            yield self.awaited


class Receive(_Message):
    receives = True
    send: Send | None = None
    """The other half of a sendrecv. It is already posted, so MPI moves it while we wait for this one."""

    _target: Buffer | None = None
    _matched: MPI.Message | None = None

    def reporting(self, status: Any) -> Self:
        if status is not None and not isinstance(status, MPI.Status):
            raise BadType(f"{self.name}: status must be an MPI.Status, not {type(status).__name__}")
        self.status = MPI.Status() if status is None else status
        return self

    def awaited(self) -> list[Need]:
        return super().awaited() + (self.send.awaited() if self.send and not self.send.done() else [])

    def _make_room(self) -> int:
        """Where the message goes, once the work that still uses that memory is done."""
        if self.form.as_it_lies:
            if self.form.queued:
                self.form.library.stream(self.form.device).synchronize()
            return self.address
        with ordered(out := self.buffer) as stream:
            self._target = out if out.fillable else out.device.empty(out.shape, as_dtype(out.dtype))
            stream.synchronize()
        self.lease = Lease(out.device, out.nbytes) if self.form.staged and out.nbytes else None
        return self.lease.address if self.lease else self._target.address

    def _wrong_size(self, nbytes: object) -> MismatchError:
        return MismatchError(
            f"{self.name}: the message from rank {self.status.source} has {nbytes} bytes, "
            f"and out has {self.form.nbytes}"
        )

    def _delivering(self) -> Task[None]:
        if (target := self._target) is not None:
            with self.peers.side_stream(target.device) as stream:
                if self.lease is not None:
                    stream.copy(target.address, self.lease.address, target.nbytes)
                    self.lease.release(stream)
                if not (out := self.buffer).fillable:
                    write_back(stream, out, target)
            yield from reached(stream.record())

    def start(self) -> Task[Any]:
        return self._arriving(_post(self.mpi.Irecv, self._make_room(), self.form.nbytes, self.rank, self.tag))

    def _arriving(self, request: MPI.Request) -> Task[Any]:
        try:
            while not request.Test(self.status):
                yield self.awaited
            nbytes: object = self.status.Get_elements(MPI.BYTE)
        except MPI.Exception as error:
            if error.Get_error_class() != MPI.ERR_TRUNCATE:
                raise
            nbytes = f"more than {self.form.nbytes}"
        yield from self.send.sending() if self.send else ()
        if self.rank != MPI.PROC_NULL:
            self.form.library.written(self.array)
            if nbytes != self.form.nbytes:
                raise self._wrong_size(nbytes)
            yield from self._delivering()
        return self.array

    def _probe(self) -> bool:
        self._matched = self.mpi.Improbe(self.rank, self.tag, self.status)
        return self._matched is not None

    def wait(self) -> Any:
        """Sees the message's size before it touches `out`. A wrong one is taken and dropped."""
        peers, form = self.peers, self.form
        address = self.address if form.as_it_lies and not form.queued else self._make_room()
        self._matched = None if pending else self.mpi.Improbe(self.rank, self.tag, self.status)
        if self._matched is None and (pending or not self._probe()):
            peers.wait_until(self._probe, self.name, lambda: self.awaited)
        assert self._matched is not None
        if (nbytes := self.status.Get_elements(MPI.BYTE)) != form.nbytes:
            self._dropped, address = HOST.allocate(nbytes)
        if not (request := _post(self._matched.Irecv, address, nbytes)).Test():
            peers.wait_until(lambda _=self: request.Test(), self.name)  # type: ignore[misc]
        if self.send is not None and not self.send.done():
            self.send.wait()
        if self.rank != MPI.PROC_NULL:
            if nbytes != form.nbytes:
                raise self._wrong_size(nbytes)
            if form.library.watches:
                form.library.written(self.array)
            if self._target is not None:
                peers.finish(self._delivering(), self.name)
        return self.array

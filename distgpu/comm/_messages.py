"""Point-to-point calls. Each is exactly one plain MPI message, posted before the call returns."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from distgpu._errors import BadType, BadValue, MismatchError
from distgpu.backends._arrays import view, view_in_place
from distgpu.backends._buffer import Buffer, mark_written, ordered
from distgpu.backends._dtypes import as_dtype
from distgpu.backends._host import HOST
from distgpu.backends._torch import refuse_gradients
from distgpu.backends._transfer import dense, write_back
from distgpu.comm._mpi import LARGEST_COUNT, MPI
from distgpu.comm._options import integer
from distgpu.plan._pinned import Lease
from distgpu.plan._steps import Awaited, Need, Task, reached

if TYPE_CHECKING:
    from distgpu.comm._communicator import Communicator

_BLOCK = 1 << 30


def _post(call: Any, address: int, nbytes: int, *arguments: Any) -> MPI.Request:
    """Past 2^31 bytes the message is one element of a derived type, which any MPI takes."""
    memory = MPI.buffer.fromaddress(address, nbytes)
    if nbytes <= LARGEST_COUNT:
        return call((memory, MPI.BYTE), *arguments)  # type: ignore[no-any-return]
    block = MPI.BYTE.Create_contiguous(_BLOCK)
    count, rest = divmod(nbytes, _BLOCK)
    whole = MPI.Datatype.Create_struct([count, rest], [0, count * _BLOCK], [block, MPI.BYTE]).Commit()
    try:
        return call((memory, 1, whole), *arguments)  # type: ignore[no-any-return]
    finally:
        whole.Free()
        block.Free()


class _Message:
    """Making one checks its arguments and posts nothing."""

    def __init__(self, comm: Communicator, name: str, buffer: Buffer, rank: Any, tag: Any, via: Any) -> None:
        comm._check_open()
        refuse_gradients(buffer)
        self.peers, self.name, self.buffer = comm._peers, name, buffer
        self.mpi = comm.mpi if via is None else via
        if not isinstance(self.mpi, MPI.Comm) or not self.mpi:
            raise BadType(f"{name}: via must be a live mpi4py communicator, not {via!r}")
        receives = isinstance(self, Receive)
        role = "source" if receives else "dest"
        self.rank, self.tag = integer(rank, f"{name}: {role}"), integer(tag, f"{name}: tag")
        size = MPI.Intercomm(self.mpi).remote_size if self.mpi.is_inter else self.mpi.size
        if not (
            0 <= self.rank < size or self.rank == MPI.PROC_NULL or (receives and self.rank == MPI.ANY_SOURCE)
        ):
            raise BadValue(f"{name}: {role} is {self.rank}, but the ranks are 0 to {size - 1}")
        if not (0 <= self.tag < 32768 or (receives and self.tag == MPI.ANY_TAG)):
            largest = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767
            if not 0 <= self.tag <= largest:
                raise BadValue(f"{name}: tag is {self.tag}, and must be from 0 to {largest}")
        self.staged = self.peers.routes.staged(buffer.device)
        self.watched = self.mpi == comm.mpi

    def awaited(self) -> list[Need]:
        ranks = range(self.peers.size) if self.rank == MPI.ANY_SOURCE else (self.rank,)
        return [
            Need(ranks if self.watched else (), self.tag, isinstance(self, Send), self.buffer.nbytes, True)
        ]


class Send(_Message):
    def __init__(self, comm: Communicator, name: str, x: Any, dest: Any, tag: Any, via: Any) -> None:
        super().__init__(comm, name, view(x), dest, tag, via)

    def start(self, apart_from: Buffer | None = None) -> Task[None]:
        """Waits for the work that fills the array, so that the message is on its way when this returns."""
        lease = None
        with ordered(self.buffer) as stream:
            clash = apart_from is not None and not self.staged and self.buffer.overlaps(apart_from)
            source = dense(stream, self.buffer, copy=clash)
            address, nbytes = source.address, source.nbytes
            if self.staged and nbytes:
                lease = Lease(source.device, nbytes)
                stream.copy(lease.address, address, nbytes)
                address = lease.address
            stream.synchronize()
        request = _post(self.mpi.Isend, address, nbytes, self.rank, self.tag)

        def sending(keep: Buffer) -> Task[None]:
            while not request.Test():
                yield self.awaited
            if lease is not None:
                lease.release(stream)

        return sending(source)


class Receive(_Message):
    def __init__(
        self, comm: Communicator, name: str, out: Any, source: Any, tag: Any, via: Any, status: Any
    ) -> None:
        super().__init__(comm, name, view_in_place(out, f"{name}: out"), source, tag, via)
        if status is not None and not isinstance(status, MPI.Status):
            raise BadType(f"{name}: status must be an MPI.Status, not {type(status).__name__}")
        self.out, self.status = out, MPI.Status() if status is None else status

    def _make_room(self) -> int:
        """Where the message goes, once the work that still uses that memory is done."""
        out = self.target = self.buffer
        with ordered(out) as stream:
            if not out.fillable:
                self.target = out.device.empty(out.shape, as_dtype(out.dtype))
            stream.synchronize()
        self.lease = Lease(out.device, out.nbytes) if self.staged and out.nbytes else None
        return self.lease.address if self.lease else self.target.address

    def _wrong_size(self, nbytes: object) -> MismatchError:
        return MismatchError(
            f"{self.name}: the message from rank {self.status.source} has {nbytes} bytes, "
            f"and out has {self.buffer.nbytes}"
        )

    def _arriving(self, request: MPI.Request) -> Task[Any]:
        out = self.buffer
        try:
            while not request.Test(self.status):
                yield self.awaited
        except MPI.Exception as error:
            if error.Get_error_class() != MPI.ERR_TRUNCATE:
                raise
            raise self._wrong_size(f"more than {out.nbytes}") from None
        if self.rank == MPI.PROC_NULL:
            return self.out
        mark_written(out)
        if (nbytes := self.status.Get_elements(MPI.BYTE)) != out.nbytes:
            raise self._wrong_size(nbytes)
        if self.lease is not None or self.target is not out:
            with self.peers.side_stream(out.device) as stream:
                if self.lease is not None:
                    stream.copy(self.target.address, self.lease.address, out.nbytes)
                    self.lease.release(stream)
                if self.target is not out:
                    write_back(stream, out, self.target)
            yield from reached(stream.record())
        return self.out

    def start(self) -> Task[Any]:
        return self._arriving(
            _post(self.mpi.Irecv, self._make_room(), self.buffer.nbytes, self.rank, self.tag)
        )

    def looking_first(self) -> Task[Any]:
        """Sees the message's size before it touches `out`. A wrong one is taken and dropped."""
        if self.rank == MPI.PROC_NULL:
            return (yield from self.start())
        address = self._make_room()
        while (message := self.mpi.Improbe(self.rank, self.tag, self.status)) is None:
            yield self.awaited
        nbytes = self.status.Get_elements(MPI.BYTE)
        if nbytes == self.buffer.nbytes:
            return (yield from self._arriving(_post(message.Irecv, address, nbytes)))
        _owner, address = HOST.allocate(nbytes)
        request = _post(message.Irecv, address, nbytes)
        while not request.Test():
            yield self.awaited
        raise self._wrong_size(nbytes)


def both(sending: Task[None], receiving: Task[Any]) -> Task[Any]:
    """The send is already posted, so MPI moves it while we wait for the receive."""
    try:
        while True:
            if (awaited := next(receiving)) and (also := next(sending, None)):
                awaited = functools.partial(_joined, awaited, also)
            yield awaited
    except StopIteration as end:
        yield from sending
        return end.value
    except MismatchError:
        yield from sending
        raise


def _joined(one: Awaited, other: Awaited) -> list[Need]:
    return one() + other()

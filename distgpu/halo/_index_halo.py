"""`IndexHalo`: ghost rows that are named by their global index."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self

from distgpu._errors import BadType, BadValue, Unpicklable
from distgpu.backends._arrays import check_out
from distgpu.backends._buffer import Buffer, mark_written, ordered
from distgpu.backends._device import Device, Stream
from distgpu.backends._dtypes import as_dtype
from distgpu.backends._transfer import copy_to, dense, write_back
from distgpu.comm._agreement import agreed
from distgpu.comm._objects import allgather_objects
from distgpu.comm._threads import collective
from distgpu.halo._buckets import group_by_interval
from distgpu.halo._indices import INDEX, OFFSET, as_indices
from distgpu.halo._routes import Routes
from distgpu.halo._row_fields import answers, check_one_device, describe, row_fields
from distgpu.halo._row_sums import add_rows
from distgpu.halo._rows import Rows, row_bytes
from distgpu.plan._plan import Plan
from distgpu.plan._recording import recording
from distgpu.plan._region import Region, argument, fixed, scratch
from distgpu.plan._steps import Step

if TYPE_CHECKING:
    from distgpu.comm import Communicator

_Steps = Callable[[Device, list[int], list[Region], list[Region]], list[Step]]


class IndexHalo(Unpicklable):
    """A plan for reading, and adding to, any rows of arrays that are split over the ranks along axis 0.

    `owned` is this rank's row count; global rows are numbered in rank order. `indices` holds the global rows
    that this rank wants: integers of any shape, in any order, repeated or not, its own included.
    Collective. Memory is proportional to the indices that a rank asks for and is asked for.
    """

    @collective
    def __init__(self, comm: Communicator, owned: int, indices: Any) -> None:
        comm._check_open()
        device = comm._device
        with agreed(comm, "IndexHalo", route=comm._peers.route(device)):
            if isinstance(owned, bool) or not hasattr(owned, "__index__"):
                raise BadType(f"IndexHalo: owned is this rank's row count, not {type(owned).__name__}")
            if (owned := operator.index(owned)) < 0:
                raise BadValue(f"IndexHalo: owned is this rank's row count, and cannot be {owned}")
        ends = list(itertools.accumulate(allgather_objects(comm, owned)))
        with device.stream() as stream:
            with agreed(comm, "IndexHalo"):
                wanted = as_indices(device, indices, ends[-1], "IndexHalo: indices", "global rows")
                order, sent = group_by_interval(stream, wanted, ends)
            routes = Routes(comm, sent, comm._peers.new_tag())
            with agreed(comm, "IndexHalo"):
                served = fixed(device.empty((routes.arrivals,), INDEX))
                steps = routes.there(device, [8], Rows([served]), Rows([fixed(wanted)], order))
                steps.append(OFFSET._step(device, served.size, owned - ends[comm.rank], served, served))
                plan = Plan(device, [], steps)
                bound = plan.bind()
            plan.execute(bound, stream)
            stream.synchronize()  # Later calls may come on other streams.
        self._comm, self._owned, self._shape, self._routes = comm, owned, wanted.shape, routes
        self._tables: dict[Device, tuple[Region | None, Region]] = {device: (order, served)}
        self._plans: dict[Any, Plan] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the plan's memory. Not collective."""
        self._tables.clear()
        self._plans.clear()
        self._routes._tag = 0

    @collective
    def fetch(self, *fields: Any, out: Any = None) -> Any:
        """`global_x[indices]` for each `(owned, ...)` field `x`, of any dtype. Collective.

        One field gives one array, and several a tuple; `out` is the same. They share one message per rank.
        """
        with self._first_call("fetch"):
            given = row_fields("fetch", fields, (self._owned,), "those that this rank owns")
            device = given[0].device
            layouts = [((*self._shape, *x.shape[1:]), as_dtype(x.dtype)) for x in given]
            if out is None:
                results = [x.library.empty(device, *layout) for x, layout in zip(given, layouts, strict=True)]
            else:
                results = row_fields("fetch", _several(out), (), "", written="out")
                if len(results) != len(given):
                    raise BadValue(f"fetch: out must hold one array for each of the {len(given)} fields")
                for result, layout in zip(results, layouts, strict=True):
                    check_out(result, *layout, device)
        self._run("fetch", self._fetch_steps, given, results, given)
        return answers(self._comm, given, results) if out is None else out

    @collective
    def accumulate(self, rows: Any, x: Any) -> None:
        """The adjoint of `fetch`: add each of `rows` to the global row of `x` that it names. Collective.

        `rows` is shaped like `fetch(x)` and has the dtype of `x`; both may be tuples of several. A row gets
        its terms in order of rank, then of position, as `numpy.add.at` on the joined arrays would add them.
        """
        with self._first_call("accumulate"):
            targets = row_fields("accumulate", _several(x), (self._owned,), "those that this rank owns", "x")
            terms = _several(rows) if isinstance(x, tuple | list) else [rows]
            sources = row_fields("accumulate", terms, self._shape, "one for each index")
            if len(sources) != len(targets):
                raise BadValue(
                    f"accumulate: there are {len(sources)} arrays of rows for {len(targets)} fields"
                )
            check_one_device("accumulate", [*targets, *sources])
            for source, target in zip(sources, targets, strict=True):
                if as_dtype(source.dtype) != as_dtype(target.dtype):
                    raise BadType(f"accumulate: rows has dtype {source.dtype}, and x has {target.dtype}")
                if source.shape != (shape := (*self._shape, *target.shape[1:])):
                    raise BadValue(f"accumulate: rows has shape {source.shape}, but x calls for {shape}")
        self._run("accumulate", self._accumulate_steps, targets, targets, sources)

    def _first_call(self, call: str) -> Any:
        """Only the first call's mistakes reach every rank: later calls talk to their neighbours alone."""
        self._comm._check_open()
        if not self._tables:
            raise BadValue(f"{call}: this IndexHalo is closed")
        return nullcontext() if self._plans else agreed(self._comm, f"IndexHalo.{call}")

    def _run(
        self, call: str, steps: _Steps, owned: list[Buffer], targets: list[Buffer], sources: list[Buffer]
    ) -> None:
        """Run the plan for fields like `owned`. The ranks agree on each layout when they first use it."""
        device = owned[0].device
        key = (call, device, *[(x.dtype.newbyteorder("="), x.shape[1:]) for x in owned])
        with ordered(*sources, *targets) as stream:
            written = [dense(stream, target, copy=not target.fillable) for target in targets]
            read = [dense(stream, x, copy=any(map(x.overlaps, written))) for x in sources]
            addresses = [x.address for x in (*written, *read)]
            plans = {} if recording() else self._plans  # A graph may take another route.
            if plan := plans.get(key):
                bound = plan.bind(*addresses)
            else:
                with agreed(self._comm, f"IndexHalo.{call}", fields=describe(owned)) as facts:
                    facts["route"] = self._comm._peers.route(device)
                    into, out_of = ([argument(x.size, x.dtype) for x in side] for side in (written, read))
                    widths = [row_bytes(x) for x in owned]
                    plan = Plan(device, [*into, *out_of], steps(device, widths, into, out_of))
                    bound = plan.bind(*addresses)
                plans[key] = plan
            plan.execute(bound, stream)
            _write_back(stream, targets, written)

    def _fetch_steps(
        self, device: Device, widths: list[int], ghosts: list[Region], fields: list[Region]
    ) -> list[Step]:
        order, served = self._tables_on(device)
        return self._routes.back(device, widths, Rows(ghosts, order), Rows(fields, served))

    def _accumulate_steps(
        self, device: Device, widths: list[int], fields: list[Region], ghosts: list[Region]
    ) -> list[Step]:
        order, served = self._tables_on(device)
        arrivals = [scratch(served.size * width, "uint8") for width in widths]
        steps = self._routes.there(device, widths, Rows(arrivals), Rows(ghosts, order))
        return steps + add_rows(device, fields, arrivals, served, self._owned)

    def _tables_on(self, device: Device) -> tuple[Region | None, Region]:
        """The indices' positions, owner by owner, and the local rows that the ranks ask for."""
        if device not in self._tables:
            order, served = self._tables[self._comm._device]
            self._tables[device] = order and _copied(device, order), _copied(device, served)
        return self._tables[device]


def _copied(device: Device, table: Region) -> Region:
    assert table.slot.buffer is not None
    return fixed(copy_to(device, table.slot.buffer))


def _several(arrays: Any) -> Sequence[Any]:
    return arrays if isinstance(arrays, tuple | list) else [arrays]


def _write_back(stream: Stream, targets: list[Buffer], written: list[Buffer]) -> None:
    for target, result in zip(targets, written, strict=True):
        if result is not target:
            write_back(stream, target, result)
    mark_written(*targets)

"""`migrate`: rows move to the ranks that are named for them."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from distgpu._errors import BadValue
from distgpu.backends._arrays import view
from distgpu.backends._buffer import ordered
from distgpu.backends._transfer import dense
from distgpu.comm._agreement import checked
from distgpu.comm._threads import collective
from distgpu.halo._buckets import group_by_interval
from distgpu.halo._indices import as_indices
from distgpu.halo._routes import Routes
from distgpu.halo._row_fields import answers, describe, row_fields
from distgpu.halo._rows import Rows, row_bytes
from distgpu.plan._plan import Plan
from distgpu.plan._region import fixed

if TYPE_CHECKING:
    from distgpu.comm import Communicator


@collective
def migrate(comm: Communicator, destination: Any, *fields: Any) -> Any:
    """Send row `i` of every field to rank `destination[i]`, and return the rows that arrive. Collective.

    `destination` is `(n,)` integers, and each field `(n, ...)` of any dtype. The arrivals are in order of
    source rank, then of row. One field gives one new array, and several a tuple.
    """
    comm._check_open()
    with ExitStack() as stack:
        with checked(comm, "migrate") as facts:
            if len(shape := view(destination).shape) != 1:
                raise BadValue(f"migrate: destination must have one rank for each row, not the shape {shape}")
            given = row_fields("migrate", fields, shape, "one for each destination")
            device, widths = given[0].device, [row_bytes(field) for field in given]
            facts.update(fields=describe(given), route=comm._peers.route(device))
            ranks = as_indices(device, destination, comm.size, "migrate: destination", "ranks")
            stream = stack.enter_context(ordered(*given))
            order, sent = group_by_interval(stream, ranks, range(1, comm.size + 1))
        routes = Routes(comm, sent)
        with checked(comm, "migrate"):
            sources = [dense(stream, field) for field in given]
            results = [
                field.library.empty(device, (routes.arrivals, *field.shape[1:]), source.dtype)
                for field, source in zip(given, sources, strict=True)
            ]
            leaving = Rows([fixed(source) for source in sources], order)
            plan = Plan(device, [], routes.there(device, widths, Rows([fixed(x) for x in results]), leaving))
            bound = plan.bind()
        plan.execute(bound, stream)
    return answers(comm, given, results)

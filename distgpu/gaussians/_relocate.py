"""Relocation: every dead row becomes a part of a live one, drawn by opacity from all ranks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distgpu._errors import BadValue
from distgpu.backends import Buffer, Stream, has_gaps, mark_written
from distgpu.comm import Link, collectively_if_checked, peers_of
from distgpu.gaussians._arguments import draw_settings
from distgpu.gaussians._donors import Drawn, Weights
from distgpu.gaussians._pass import Pass
from distgpu.gaussians._scene import Scene
from distgpu.plan import Plan, Step, fixed, scratch
from distgpu.rows import INDEX, ZEROS, Rows, copy_rows, queue_rows, rows_entry

if TYPE_CHECKING:
    from distgpu.comm import Communicator

SPLIT_DONORS = Pass(
    "split_donors",
    "const int64_t* donors, const int64_t* tickets, const int64_t* draws, double min_opacity,"
    "float* log_scales, float* logits",
    """
    const int64_t row = donors[i];
    if (tickets[i] == 0) {
        const dg_part part = dg_split(logits[row], (double)(draws[row] + 1), min_opacity);
        dg_set_part(part, log_scales + 3 * row, logits + row, log_scales + 3 * row);
    }
    """,
)


class Moves(NamedTuple):
    count: int  # type: ignore[assignment]
    """The rows that moved, on all ranks."""

    rows: Any
    """The local indices of this rank's overwritten rows, on the scene's device."""

    received: NDArray[np.int64]
    """How many of those came from each rank."""


def relocate(
    comm: Communicator,
    arrays: Mapping[str, Any],
    first: int,
    step: Any,
    seed: Any,
    min_opacity: Any,
    reset: Any,
) -> Moves:
    """Collective. `first` is the global index of this rank's first row."""
    with ExitStack() as stack:
        with collectively_if_checked(comm, "relocate") as facts:
            step, seed, min_opacity = draw_settings(step, seed, min_opacity)
            weights = Weights(stack, arrays, min_opacity)
            scene, stream, device = weights.scene, weights.stream, weights.scene.device
            dead, broken = weights.list_rows()
            kept, reset = scene.sort_fields(reset)
            _check_apart(scene, kept, reset)
            facts.update(scene.facts(comm), step=step, seed=seed, min_opacity=min_opacity, reset=reset)
        ends, moved = weights.join(comm)
        if not moved:
            return Moves(0, dead.owner, np.zeros(comm.size, INDEX))
        if not ends[-1]:
            raise BadValue(
                f"relocate: no Gaussian is alive to be a donor: every row is broken or has an opacity of at "
                f"most {max(min_opacity, 2**-24):g}"
            )
        drawn = weights.draw(comm, "relocate", ends, weights.dead, (seed, step, first, dead.address), True)
        count, donors = drawn.routes.arrivals, drawn.donors.address

        with collectively_if_checked(comm, "relocate"):
            SPLIT_DONORS.load(device)
            rows_entry(device)
            overwrite = _overwriting(peers_of(comm).link(device), stream, scene, kept, drawn, dead)
        # Nothing can fail from here on, so the scene is never left half changed.
        split = scene.addresses(("log_scales", "logit_opacities"))
        SPLIT_DONORS(stream, count, donors, donors + 8 * count, weights.draws, min_opacity, *split)
        overwrite()
        moments, widths = scene.addresses(reset), scene.widths(reset)
        queue_rows(stream, widths, count, Rows(moments, donors), ZEROS)
        if broken is not None:
            queue_rows(stream, widths, broken.size, Rows(moments, broken.address), ZEROS)
        mark_written(*scene.fields.values())
    return Moves(moved, dead.owner, np.array(drawn.routes.sent, INDEX))


def _overwriting(
    link: Link, stream: Stream, scene: Scene, names: list[str], drawn: Drawn, dead: Buffer
) -> Callable[[], None]:
    """The donors' rows come back along the draws' routes, and land on the dead rows."""
    fields, widths = scene.addresses(names), scene.widths(names)
    donors = Rows(fields, drawn.donors.address)
    if len(drawn.routes.sent) == 1:
        return functools.partial(queue_rows, stream, widths, dead.size, Rows(fields, dead.address), donors)
    device, places = scene.device, fixed(dead)
    steps: list[Step] = []
    if drawn.order is not None:
        listed, places = places, scratch(dead.size, INDEX)
        steps += copy_rows(device, [INDEX.itemsize], dead.size, Rows([places]), Rows([listed], drawn.order))
    plan = Plan(device, [], steps + drawn.routes.back(link, widths, Rows(fields, places), donors))
    return functools.partial(plan.execute, plan.bind(), stream)


def _check_apart(scene: Scene, kept: list[str], reset: list[str]) -> None:
    fields = scene.fields
    for name, field in fields.items():
        whole = getattr(getattr(field.owner, "base", None), "dtype", field.dtype)
        if has_gaps(field.dtype) and whole.names and whole != field.dtype:
            raise BadValue(
                f"relocate: {name} has only some of its array's fields, and whole rows move: copy it"
            )
    owners = {fields[name].address: name for name in kept if 0 not in fields[name].shape}
    for name in reset:
        if (other := owners.get(fields[name].address)) and fields[name].size:
            raise BadValue(f"relocate: {name} is reset and {other} is not, but they are one array: copy one")

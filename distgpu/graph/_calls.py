"""From a call to a node. Only distgpu's own operations can be recorded, since only they run plans."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from distgpu._errors import BadType, BadValue, Error, warn
from distgpu.array import _reductions
from distgpu.array._dist_array import DistArray
from distgpu.backends._arrays import view, view_in_place
from distgpu.backends._buffer import Buffer
from distgpu.backends._device import Stream
from distgpu.backends._transfer import write_back
from distgpu.comm._collectives import COLLECTIVES
from distgpu.comm._communicator import Communicator
from distgpu.gaussians._gaussians import Gaussians
from distgpu.gaussians._scene import MAIN
from distgpu.graph._array_scalars import as_scalar, is_array
from distgpu.graph._edges import share_memory
from distgpu.graph._halos import RecordedHalo
from distgpu.graph._node import Kind, Operation
from distgpu.halo._halo import Halo
from distgpu.halo._index_halo import IndexHalo
from distgpu.kernel._kernel import Kernel
from distgpu.kernel._mistakes import warn_of_other_cuts
from distgpu.plan._recording import Call
from distgpu.scan import cummax, cummin, cumprod, cumsum, logcumsumexp

_FUNCTIONS = (
    *(cumsum, cumprod, cummax, cummin, logcumsumexp),
    *(_reductions.sum, _reductions.min, _reductions.max, _reductions.vdot, _reductions.any, _reductions.all),
)
_METHODS = {
    Communicator: (*COLLECTIVES, "barrier"),
    Halo: ("exchange", "start", "wait", "accumulate"),
    IndexHalo: ("fetch", "accumulate"),
    Gaussians: ("add_noise",),
}


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _needs_out(name: str, keywords: dict[str, Any]) -> None:
    if keywords.get("out") is None:
        raise BadValue(f"{name} needs out= in a graph, which has nowhere else to leave the result")


def call_node(
    function: Any, arguments: Any, keywords: dict[str, Any], halos: dict[Halo, RecordedHalo]
) -> Operation:
    """`halos` holds the graph's twins of the halo plans that it has met."""
    while isinstance(function, functools.partial):
        arguments, keywords = (*function.args, *arguments), {**function.keywords, **keywords}
        function = function.func
    owner, name = getattr(function, "__self__", None), _name_of(function)
    kind = next((kind for kind, names in _METHODS.items() if isinstance(owner, kind) and name in names), None)
    if isinstance(owner, Communicator) and kind:
        return _collective_node(
            owner, name, inspect.signature(function).bind(*arguments, **keywords).arguments
        )
    if isinstance(function, Kernel):
        node = Operation(function.name)
    elif kind or (callable(function) and inspect.unwrap(function) in _FUNCTIONS):
        node = Operation(f"{kind.__name__}.{name}" if kind else name)
        if not kind or name == "fetch":
            _needs_out(name, keywords)
    else:
        raise BadType(
            f"a graph cannot record {name}. add takes a Kernel, a scan, a reduction, a blocking collective, "
            "add_noise or a halo's method; graph.native and graph.host take any function"
        )
    with node.recording as record:
        scalars: list[Buffer] = []
        if isinstance(function, Kernel):
            arguments = _kernel_arguments(function, arguments, scalars)
        elif isinstance(owner, Gaussians):
            arguments = [as_scalar(value, scalars) for value in arguments]
            keywords = {key: as_scalar(value, scalars) for key, value in keywords.items()}
        record.see(scalars)
        node.reads += scalars
        if isinstance(owner, Halo):
            if owner not in halos:
                halos[owner] = RecordedHalo(owner)
            function = getattr(halos[owner], name)
        function(*arguments, **keywords)
    if isinstance(owner, Halo | IndexHalo) and name != "wait":
        tag = owner._fill_tag if isinstance(owner, Halo) else owner._routes._tag
        # Of an IndexHalo's agreements, which differ from one call to the next, the last tells the fields.
        facts = record.calls[-1].facts if record.calls else {}
        record.calls[:] = [Call(owner._comm._peers, node.name, {**facts, "plan": tag})]
    if isinstance(owner, Gaussians):
        node.check = _same_rows(owner)
    if isinstance(function, Kernel):
        for array in arguments:
            # A kernel is given the first owned cell, and reaches the ghosts.
            if isinstance(array, DistArray):
                record.arrays[array._buffer.address].append(array._padded_buffer)
    return _with_memory(node)


def _kernel_arguments(kernel: Kernel, arguments: Any, scalars: list[Buffer]) -> list[Any]:
    axes = [
        axis
        for extent in arguments[:1]
        for axis in (extent if isinstance(extent, tuple | list) else [extent])
    ]
    ends = (end for axis in axes for end in ((axis.start, axis.stop) if isinstance(axis, slice) else (axis,)))
    if any(map(is_array, ends)):
        warn(f"{kernel.name}: a graph reads the loop's extent now, and not in each run: pass int(extent)")
    places = {number + 1 for number, _ in kernel._scalars}
    return [as_scalar(x, scalars) if place in places else x for place, x in enumerate(arguments)]


def _with_memory(node: Operation) -> Operation:
    record = node.recording
    for plan, bound in record.works:
        node.reads += record.memory(plan.reads, bound)
        node.writes += record.memory(plan.writes, bound)
    return node


def _same_rows(scene: Gaussians) -> Callable[[], None]:
    first, arrays = scene.first, [scene[name] for name in MAIN]

    def check() -> None:
        if scene.first != first or any(scene[name] is not x for name, x in zip(MAIN, arrays, strict=True)):
            raise BadValue(
                "the Gaussians' arrays have been replaced since add_noise was added: make a new graph"
            )

    return check


def _collective_node(comm: Communicator, name: str, keywords: dict[str, Any]) -> Operation:
    if name == "barrier":
        node = function_node("host", comm.barrier, (), (), name)
    else:
        node, x, out = Operation(name), keywords.get("x"), keywords.get("out")
        if name not in ("reduce", "gather") or keywords.get("root", 0) == comm.rank:
            _needs_out(name, keywords)
        node.reads, node.writes = ([] if array is None else [view(array)] for array in (x, out))
        node.collective = functools.partial(getattr(comm, name), **keywords)
    node.recording.calls.append(Call(comm._peers, name, {}))
    return node


def copy_node(target: Any, source: Any) -> Operation:
    into = view_in_place(target.local if isinstance(target, DistArray) else target, "target")
    into = target._buffer if isinstance(target, DistArray) else into
    out_of = source._buffer if isinstance(source, DistArray) else view(source)
    if into.device is not out_of.device:
        raise BadType(f"copy: target lies on {into.device} and source on {out_of.device}: use graph.host")
    if into.dtype != out_of.dtype:
        raise BadType(f"copy: target has dtype {into.dtype}, and source {out_of.dtype}")
    if into.shape != out_of.shape:
        raise BadValue(f"copy: target has shape {into.shape}, and source {out_of.shape}")
    pair = (("target", target), ("source", source))
    warn_of_other_cuts("copy", {name: x._layout for name, x in pair if isinstance(x, DistArray)})
    node = Operation("copy")
    if share_memory(into, out_of):
        between = into.device.empty(into.shape, into.dtype)
        node.recording.assign(between, out_of)
        out_of = between
    with node.recording:
        write_back(into.stream, into, out_of)
    return _with_memory(node)


def _declared(arrays: Iterable[Any], name: str) -> list[Buffer]:
    if not isinstance(arrays, list | tuple):
        raise BadType(f"{name} is a list of arrays, not {type(arrays).__name__}")
    return [x._padded_buffer if isinstance(x, DistArray) else view(x) for x in arrays]


def function_node(kind: Kind, function: Any, reads: Any, writes: Any, name: str | None) -> Operation:
    if not callable(function):
        raise BadType(f"a {kind} node takes a function, not {type(function).__name__}")
    node = Operation(_name_of(function) if name is None else str(name), kind)
    node.reads, node.writes = _declared(reads, "reads"), _declared(writes, "writes")
    arrays = [*node.reads, *node.writes]
    node.recording.see(arrays)

    def native(stream: Stream) -> None:
        try:
            function(stream.native)
        except Exception as error:
            raise Error(f"{node} failed: {type(error).__name__}: {error}") from error

    def host(stream: Stream) -> None:
        try:
            function()
        except Exception as error:
            error.add_note(f"in {node} of a graph")
            raise
        # What it queued must be done before MPI, or a node on another stream, takes the arrays.
        for used in {stream, *(array.stream for array in arrays)}:
            used.synchronize()

    node.action = native if kind == "native" else host
    return node

"""Building a graph: the ranks compare their communication, settle its counts, and prepare the replay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from distgpu._errors import BadType, BadValue, MismatchError
from distgpu.backends._buffer import Buffer
from distgpu.backends._device import Device, Job
from distgpu.backends._dtypes import BYTE
from distgpu.backends._host import HOST
from distgpu.comm._agreement import agreed, agreeing, stake
from distgpu.comm._communicator import Communicator
from distgpu.comm._mpi import MPI
from distgpu.comm._peers import Peers
from distgpu.comm._threads import collective
from distgpu.graph._atoms import Atoms
from distgpu.graph._node import Operation
from distgpu.graph._parameter import Parameter
from distgpu.graph._replay import Replay
from distgpu.graph._schedule import captured, in_order
from distgpu.plan._recording import Recording

_NAME = "Graph.build"


def _calls(nodes: Sequence[Operation]) -> dict[Peers, list[str]]:
    """Each communicator's collective calls, in words."""
    calls: dict[Peers, list[str]] = {}
    for peers, name, facts in (call for node in nodes for call in node.recording.calls):
        details = ", ".join(f"{key}={value}" for key, value in facts.items())
        calls.setdefault(peers, []).append(f"{name}({details})" if details else name)
    return calls


def _check_within(peers: Peers, whole: Peers) -> None:
    peers.check_open()
    groups = peers.mpi.Get_group(), whole.mpi.Get_group()
    outside = MPI.UNDEFINED in groups[0].Translate_ranks(None, groups[1])
    for group in groups:
        group.free()
    if outside:
        raise BadValue("a node communicates with ranks outside the graph's communicator")


def _compare(comm: Communicator, calls: dict[Peers, list[str]], failure: Exception | None) -> None:
    whole = comm._peers
    facts = {f"communication {number}": call for number, call in enumerate(calls.get(whole, []))}
    # The stakes of a smaller communicator's ranks cancel in the sum over all, so they need no call.
    others = sum(stake(peers, made) for peers, made in calls.items() if peers is not whole)
    whole.enter()
    if not whole.finish(agreeing(whole, _NAME, facts, failure, others), _NAME):
        raise MismatchError(f"{_NAME}: the ranks of another communicator differ in their nodes on it")


def _record_collectives(nodes: Sequence[Operation]) -> Exception | None:
    """A failure reaches only its own communicator, so every rank goes on to the end. Returns the first."""
    failures = []
    for node in nodes:
        if node.collective is None:
            continue
        calls, node.recording = node.recording.calls, Recording()
        peers = calls[0].peers
        check, peers.check = peers.check, True
        try:
            with node.recording:
                node.collective()
        except Exception as error:
            error.add_note(f"in {node} of a graph")
            failures.append(error)
        finally:
            peers.check, node.recording.calls = check, calls
    return failures[0] if failures else None


def _device_of(arrays: Sequence[Buffer], home: Device) -> Device:
    devices = {array.device for array in arrays} - {HOST}
    if len(devices) > 1:
        raise BadType(
            f"a graph runs on one device, and has arrays on {' and '.join(sorted(map(str, devices)))}"
        )
    return devices.pop() if devices else HOST if arrays else home


@collective
def build(
    comm: Communicator, nodes: Sequence[Operation], parameters: Sequence[Parameter], failure: Exception | None
) -> Replay:
    """`failure` is what this rank already knows to be wrong."""
    calls = _calls(nodes)
    try:
        for peers in calls:
            _check_within(peers, comm._peers)
    except Exception as error:
        failure = error
    _compare(comm, calls, failure)
    failure = _record_collectives(nodes)
    with agreed(comm, _NAME):
        if failure is not None:
            raise failure
        arrays = [x for node in nodes for same in node.recording.arrays.values() for x in same]
        device = _device_of(arrays, comm._device)
        # One array of each library is enough to order a launch on all their streams.
        leaders: dict[Any, Buffer] = {}
        for array in (array for array in arrays if array.device is device):
            leaders.setdefault(array.library, array)
        with device.stream():
            atoms = Atoms(device, nodes, parameters)
            anchors = list(leaders.values()) or [device.empty((0,), BYTE)]

    # NCCL connects two ranks at their first call, and waits for both. Capturing those calls alone does that
    # now, so that a rank whose native node fails leaves nobody waiting.
    rehearsal = [atom for atom in atoms if atom.communicates]
    with agreed(comm, _NAME):
        if rehearsal:
            device.capture([Job(a.name, a.run, [at - 1] if at else []) for at, a in enumerate(rehearsal)])
        actions = (captured if device.captures else in_order)(device, atoms)
    return Replay(nodes, atoms, actions, anchors, list(calls))

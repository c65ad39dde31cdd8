"""When NCCL is used, and what happens when it fails, with a stand-in for the library."""

import copy
import json
from types import SimpleNamespace

import pytest

import distgpu as dg
from distgpu.backends._host import HOST
from distgpu.comm._report import describe
from distgpu.comm.startup import _init
from distgpu.comm.transports import _nccl, _selector, _site

pytestmark = [pytest.mark.mpi, pytest.mark.once]


@pytest.fixture
def library(comm, monkeypatch, tmp_path):
    """Each rank seems to have a device of its own, on which NCCL starts."""
    if comm.size == 1:
        pytest.skip("needs two ranks")
    state = SimpleNamespace(failing=None, aborted=0)

    class Group:
        def __init__(self, size, identifier, rank):
            self.rank = rank

        def probe(self, stream):
            if self.rank == state.failing:
                raise dg.Error("NCCL did not connect the ranks: no route")

        def abort(self):
            state.aborted += 1

    device = copy.copy(HOST)
    device.identity, device.nccl = (
        f"card {comm.rank}",
        lambda: SimpleNamespace(Group=Group, new_id=lambda: b"id"),
    )
    monkeypatch.setattr(_init, "choose_device", lambda *_: device)
    monkeypatch.setattr(_nccl, "_groups", _nccl.Pool())
    monkeypatch.setenv("DISTGPU_SHARED", "0")
    monkeypatch.setenv("DISTGPU_SITE_FILE", str(tmp_path / "site.json"))
    state.site = _site.site_name(device, False)
    return state


def test_a_failed_probe_on_one_rank_leaves_all_with_mpi(comm, library, monkeypatch):
    library.failing = comm.size - 1
    with dg.init("host") as world:
        assert "no route" in describe(world)["optional_routes"]["nccl"] and library.aborted == 1
        assert world.allreduce(world.ones(1))[0] == comm.size
    monkeypatch.setenv("DISTGPU_ROUTE", "nccl")
    with pytest.raises(ValueError, match="no route"):
        dg.init("host")


def test_open_communicators_never_share_a_group(library):
    with dg.init("host") as world:
        with world.split(0) as twin:
            first = twin._peers.transports[-1].group
            assert first is not world._peers.transports[-1].group
        with world.split(0) as later:
            assert later._peers.transports[-1].group is first


def test_the_agreement_stays_on_beside_nccl(library, monkeypatch):
    monkeypatch.setenv("DISTGPU_CHECK", "0")
    with dg.init("host") as world:
        assert describe(world)["check"] and not describe(world)["optional_routes"]["nccl"]


@pytest.mark.parametrize("word", ["none", "variable", "tuned"])
def test_between_nodes_it_needs_the_users_word_or_tuning(library, monkeypatch, word):
    alone = _nccl.MPI.COMM_SELF
    monkeypatch.setattr(_selector, "start_nccl", lambda peers, _: _nccl.start_nccl(peers, alone))
    monkeypatch.setenv("DISTGPU_NCCL", "1" if word == "variable" else "")
    _site.save_site(library.site, {}, nccl=word == "tuned")
    assert json.loads(_site.site_file().read_text())["version"] == 1
    with dg.init("host") as world:
        obstacle = describe(world)["optional_routes"]["nccl"]
    assert "TCP" in obstacle if word == "none" else not obstacle

import copy
import dataclasses
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import distgpu as dg
from distgpu.torch._conversion import to_gaussians
from distgpu.torch._strategy import MCMCStrategy
from tests.gaussians import oracle
from tests.gaussians.scenes import assert_as_oracle, assert_same_bits
from tests.torch.models import ONCE_OFF_GPU, OPTIMIZERS, descend, model, place

pytestmark = [pytest.mark.mpi, *ONCE_OFF_GPU]

EVERY_STEP = {"refine_start_iter": -1, "refine_every": 1}


def whole(comm, params, optimizers=None):
    return to_gaussians(comm, params, optimizers).gather(None)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_refining_step_relocates_and_grows_with_the_optimiser_state(comm, optimizer):
    params, optimizers = model(comm, oracle.scene(200), optimizer)
    descend(params, optimizers)
    before = whole(comm, params, optimizers)
    options = {"step": 600, "seed": 3, "reset": [name for name in before if "." in name]}
    assert len(options["reset"]) == 5 * {"Adam": 3, "SparseAdam": 2, "SGD": 1}[optimizer]
    expected, _ = oracle.grow(oracle.relocate(before, **options)[0], 10, **options)

    strategy = MCMCStrategy(noise_injection_stop_iter=600, comm=comm, seed=3)
    strategy.check_sanity(params, optimizers)
    strategy.step_post_backward(params, optimizers, strategy.initialize_state(), 600, {}, lr=1e-4)
    assert_as_oracle(whole(comm, params, optimizers), expected)
    assert len(params["means"]) <= 1.05 * 210 / comm.size + 1
    assert not params["id"].requires_grad
    for name, one in optimizers.items():
        assert [id(param) for param in (*one.param_groups[0]["params"], *one.state)] == [id(params[name])] * 2
        assert one.state[params[name]].get("step", 1) == 1
    descend(params, optimizers)


def test_pruning_removes_rows_with_their_optimiser_state_and_evens_out_the_rest(comm):
    params, optimizers = model(comm, oracle.scene(200))
    descend(params, optimizers)
    before, strategy = whole(comm, params, optimizers), MCMCStrategy(comm=comm)
    means = params["means"]
    assert strategy.prune(params, optimizers, params["id"] < 0) == 0
    assert params["means"] is means
    assert strategy.prune(params, optimizers, (params["id"] % 3 == 0) | (params["id"] >= 150)) == 100
    rows = [row for row in range(150) if row % 3]
    assert_same_bits(whole(comm, params, optimizers), {name: x[rows] for name, x in before.items()})
    assert len(params["means"]) <= 1.05 * 100 / comm.size + 1
    descend(params, optimizers)
    assert all(one.state[params[name]]["step"] == 2 for name, one in optimizers.items())
    strategy.step_post_backward(params, optimizers, {}, 1, {}, lr=1e-5)


@pytest.mark.parametrize("step", [0, 500, 601, 25_000])
def test_other_steps_only_add_noise_and_need_no_other_rank(comm, step):
    fields = oracle.scene(100)
    params, optimizers = model(comm, fields)
    before, strategy = whole(comm, params), MCMCStrategy(noise_opacity_k=10, comm=comm, seed=5)
    strategy.check_sanity(params, optimizers)
    for rank in range(comm.size):  # One rank at a time: a collective call would be a mismatch.
        if rank == comm.rank:
            strategy.step_pre_backward(params, optimizers, {}, step, {})
            strategy.step_post_backward(params, optimizers, {}, step, {}, lr=1e-5)
        comm.barrier()
    after = whole(comm, params)
    moves = oracle.noise(fields, 5.0, step=step, seed=5, steepness=10)
    np.testing.assert_allclose(after["means"], fields["means"] + moves, atol=1e-6)
    assert_same_bits({**after, "means": fields["means"]}, before)


@pytest.mark.parametrize(("cap", "count"), [(50, 120), (120, 120), (123, 123)])
def test_the_cap_is_global_and_a_full_scene_changes_in_place(comm, cap, count):
    params, optimizers = model(comm, oracle.scene(120), cut="even")
    means = params["means"]
    means.grad = torch.ones_like(means)
    MCMCStrategy(cap_max=cap, comm=comm, **EVERY_STEP).step_post_backward(params, optimizers, {}, 0, {}, 1e-4)
    assert len(whole(comm, params)["id"]) == count
    assert (params["means"] is means) == (count == 120)
    assert params["means"].grad is None


def test_training_does_not_depend_on_the_ranks(comm):
    results = []
    with comm.split(comm.rank) as alone:
        for ranks in (comm, alone):
            params, optimizers = model(ranks, oracle.scene(100))
            params, strategy = dict(params), MCMCStrategy(cap_max=130, comm=ranks, **EVERY_STEP)
            for step in range(8):
                strategy.step_post_backward(params, optimizers, {}, step, {}, lr=1e-4)
            results.append(whole(ranks, params))
    assert_same_bits(*results)


def test_the_rows_of_a_scene_object_travel_too(comm):
    params, optimizers = model(comm, oracle.scene(100))
    scene = SimpleNamespace(component_index=params["id"].clone(), signal={"heat": params["id"] * 0.5})
    MCMCStrategy(comm=comm).step_post_backward(params, optimizers, {}, 600, {}, 1e-4, scene=scene)
    assert torch.equal(scene.component_index, params["id"])
    assert torch.equal(scene.signal["heat"], params["id"] * 0.5)


def test_parameters_may_be_slices_of_one_tensor(comm):
    fields = oracle.scene(60)
    params, _ = model(comm, fields)
    params["sh0"], params["shN"] = map(torch.nn.Parameter, params["shN"].detach().split([1, 14], dim=1))
    MCMCStrategy(comm=comm).step_post_backward(params, {}, {}, 600, {}, 1e-4)
    after = whole(comm, params)
    np.testing.assert_array_equal(np.hstack([after["sh0"], after["shN"]]), fields["shN"][after["id"]])


def test_without_a_communicator_it_takes_the_world(comm, capsys):
    params, optimizers = model(comm, oracle.scene(100, dead=0))
    MCMCStrategy(verbose=True).step_post_backward(params, optimizers, {}, 600, {}, 1e-4)
    assert capsys.readouterr().out == "Step 600: relocated 0 and added 5 Gaussians, making 105.\n" * (
        not comm.rank
    )


def test_it_is_a_dataclass_that_pickles_without_its_communicator(comm):
    strategy = MCMCStrategy(123, comm=comm, seed=4)
    strategy.refine_every = 7
    twin = pickle.loads(pickle.dumps(strategy))
    assert twin == strategy and twin.comm is None
    assert copy.deepcopy(strategy).comm is dataclasses.replace(strategy, seed=1).comm is comm
    assert dataclasses.asdict(twin) == {
        "cap_max": 123,
        "noise_lr": 5e5,
        "min_opacity": 0.005,
        "verbose": False,
        "seed": 4,
        "refine_start_iter": 500,
        "refine_stop_iter": 25_000,
        "refine_every": 7,
        "noise_injection_stop_iter": -1,
        "noise_opacity_t": 0.005,
        "noise_opacity_k": 100,
    }


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda params, optimizers: optimizers.pop("shN"), "trainable parameters"),
        (lambda params, optimizers: (params.pop("quats"), optimizers.pop("quats")), "lacks quats"),
        (lambda params, optimizers: optimizers.update(shN=optimizers["means"]), "does not hold"),
        (lambda params, optimizers: params.double(), "must be float32"),
    ],
)
def test_an_unfit_model_on_one_rank_raises_on_all(comm, fault, message):
    params, optimizers = model(comm, oracle.scene(20))
    if comm.rank == 0:
        fault(params, optimizers)
    with pytest.raises(dg.Error, match=message):
        MCMCStrategy(comm=comm).check_sanity(params, optimizers)


def test_rows_that_change_behind_its_back_are_noticed(comm):
    if comm.size == 1:
        pytest.skip("one rank's rows always start at 0")
    strategy = MCMCStrategy(comm=comm)
    strategy.check_sanity(*model(comm, oracle.scene(20), cut="even"))
    with pytest.raises(dg.Error, match="call check_sanity"):
        strategy.step_post_backward(*model(comm, oracle.scene(60), cut="even"), {}, 1, {}, 1e-4)


@pytest.mark.gpu
def test_it_works_on_the_current_stream_and_noise_does_not_wait(comm):
    fields, strategy = oracle.scene(100), MCMCStrategy(comm=comm)
    results = []
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream(place(comm))):
        params, optimizers = model(comm, fields)
        strategy.check_sanity(params, optimizers)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream), torch.no_grad():
            for step in (599, 600):
                torch.cuda._sleep(200_000_000)
                params["opacities"] -= 1
                strategy.step_post_backward(params, optimizers, {}, step, {}, 1e-4)
                assert step == 600 or not results or not stream.query()
            results.append(whole(comm, params))
    assert_same_bits(*results)


@pytest.mark.gpu
def test_it_is_a_gsplat_strategy_and_splits_as_gsplat_does(comm):
    gsplat = pytest.importorskip("gsplat")
    assert isinstance(MCMCStrategy(), gsplat.MCMCStrategy)
    opacities = torch.linspace(0.1, 0.95, 100, device=place(comm))
    ratios, scales = torch.arange(100, device=place(comm)) % 10 + 1, torch.ones(100, 3, device=place(comm))
    binoms = gsplat.MCMCStrategy().initialize_state()["binoms"].to(place(comm))
    theirs = gsplat.relocation.compute_relocation(opacities, scales, ratios.clone(), binoms)
    logits, log_scales = dg.gaussians.relocation(scales.log(), opacities.logit(), ratios)
    torch.testing.assert_close((logits.sigmoid(), log_scales.exp()), theirs, rtol=1e-4, atol=1e-5)

"""Each call beside the same function of all ranks' tensors in one process, with torch's own gradients."""

import numpy as np
import pytest
import torch

import distgpu as dg
from distgpu.torch import allgather, allreduce, alltoall, exchange, reduce_scatter
from tests.torch.models import ONCE_OFF_GPU, place

pytestmark = [pytest.mark.mpi, *ONCE_OFF_GPU]


def compare(comm, shapes, call, oracle, dtype=torch.float64):
    """The result, and the first and second derivatives of the sum of losses that differ by rank."""
    random = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, dtype=dtype, generator=random, requires_grad=True) for shape in shapes]
    before = inputs[comm.rank].detach()
    x = before.to(place(comm), copy=True).requires_grad_()

    def derivatives(ranks, ys, xs):
        loss = sum((rank + 1) * (y + 1).abs().pow(3).sum() for rank, y in zip(ranks, ys, strict=True))
        first = torch.autograd.grad(loss, xs, create_graph=True)
        second = torch.autograd.grad(sum(one.abs().square().sum() for one in first), xs)
        return ys, first, second

    expected = derivatives(range(comm.size), oracle(inputs), inputs)
    for (got,), everyones in zip(derivatives([comm.rank], [call(x)], [x]), expected, strict=True):
        torch.testing.assert_close(got.cpu(), everyones[comm.rank])
    assert torch.equal(x.cpu(), before)


def uneven(seed, *shape):
    """Row counts, of which a third are 0."""
    return np.random.default_rng(seed).choice([0, 0, 1, 2, 3, 5], shape).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_allgather(comm, seed):
    shapes = [(rows, 3, 2) for rows in uneven(seed, comm.size)]
    compare(
        comm,
        shapes,
        lambda x: allgather(comm, x.mT),
        lambda xs: [torch.cat(xs).mT] * comm.size,
        torch.complex128 if seed else torch.float64,
    )


def test_allgather_takes_a_scalar_for_a_row(comm):
    compare(comm, [()] * comm.size, lambda x: allgather(comm, x), lambda xs: [torch.stack(xs)] * comm.size)


def test_allreduce(comm):
    compare(comm, [(2, 3)] * comm.size, lambda x: allreduce(comm, x), lambda xs: [sum(xs)] * comm.size)


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_reduce_scatter(comm, seed):
    counts = None if seed is None else uneven(seed, comm.size)
    compare(
        comm,
        [(sum(counts or [3]), 2)] * comm.size,
        lambda x: reduce_scatter(comm, x, counts=counts),
        lambda xs: sum(xs).split(counts) if counts else sum(xs).tensor_split(comm.size),
    )


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_alltoall(comm, seed, given):
    counts = uneven(seed, comm.size, comm.size)

    def call(x):
        mine = torch.tensor(counts[comm.rank], device=x.device)
        y = alltoall(comm, x, counts=mine if given else None)
        mine.zero_()
        return y

    def oracle(xs):
        parts = [x.split(counts[rank]) if given else x.tensor_split(comm.size) for rank, x in enumerate(xs)]
        return [torch.cat(arriving) for arriving in zip(*parts, strict=True)]

    compare(comm, [(sum(row), 2) for row in counts], call, oracle)


@pytest.mark.parametrize("boundary", ["wrap", "reflect", 2.5, None])
def test_exchange(comm, boundary):
    rows, width = [3, 0, 1, 2, 4][: comm.size] + [1] * (comm.size - 5), 2
    shapes = [(count + 2 * width, 5) for count in rows]
    block = torch.zeros(shapes[comm.rank], dtype=torch.float64, device=place(comm))
    periodic = boundary == "wrap"
    u = dg.from_padded(comm, block, grid=(comm.size, 1), halo=(width, 0), periodic=periodic)

    def oracle(xs):
        whole = torch.cat([x[width:-width] for x in xs])
        if boundary is None:
            last = max(rank for rank, count in enumerate(rows) if count)
            whole = torch.cat([xs[0][:width], whole, xs[last][-width:]])
        elif boundary == 2.5:
            whole = torch.nn.functional.pad(whole, (0, 0, width, width), value=boundary)
        else:
            whole = whole[np.pad(np.arange(len(whole)), width, boundary)]
        return [whole[sum(rows[:rank]) :][: len(x)] for rank, x in enumerate(xs)]

    with dg.Halo(u, boundary=None if periodic else boundary) as halo:
        compare(comm, shapes, lambda x: exchange(halo, x), oracle)
    assert not block.any()


def test_a_sparse_gradient_reaches_its_owner(comm):
    x = torch.ones(2, 3, device=place(comm), requires_grad=True)
    index = torch.tensor([1], device=x.device)
    torch.nn.functional.embedding(index, allgather(comm, x), sparse=True).sum().backward()
    assert x.grad.tolist() == [[0] * 3, [comm.size * (comm.rank == 0)] * 3]


def test_one_ranks_bad_input_raises_on_all(comm):
    x, last = torch.ones(4, device=place(comm)), comm.rank == comm.size - 1
    u = dg.from_padded(comm, x.clone(), grid=(comm.size,), halo=1)
    for call in (allgather, allreduce):
        with pytest.raises(TypeError, match=f"{call.__name__}: the input must be a Tensor, not list"):
            call(comm, [1.0] if last else x)
        with pytest.raises(TypeError, match="communicator"):
            call(x, comm)
    if comm.size > 1:
        with pytest.raises(dg.MismatchError, match="disagree on replicated"):
            allreduce(comm, x, replicated=last)
    with pytest.raises(ValueError, match="counts"):
        alltoall(comm, x, counts=[9] * comm.size if last else None)
    with dg.Halo(u) as halo, dg.Halo(u, dg.zeros_like(u)) as of_two:
        with pytest.raises(ValueError, match=r"shape \(2,\).*\(4,\)"):
            exchange(halo, x[:2] if last else x)
        with pytest.raises(TypeError, match=r"float64.*float32"):
            exchange(halo, x.double() if last else x)
        with pytest.raises(ValueError, match="its own Halo"):
            exchange(of_two, x)
        y = exchange(halo, x.requires_grad_())
    with pytest.raises(ValueError, match="closed"):
        y.sum().backward()


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("call", [allgather, alltoall, reduce_scatter])
def test_ranks_must_agree_on_needing_gradients(comm, call):
    x = torch.ones(4, device=place(comm), requires_grad=True)
    with pytest.raises(dg.MismatchError, match="requires gradients"):
        call(comm, x if comm.rank else x.detach())
    with pytest.raises(dg.MismatchError, match="requires gradients"), torch.set_grad_enabled(comm.rank > 0):
        call(comm, x)


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("call", [allgather, allreduce, alltoall, reduce_scatter])
def test_a_loss_that_leaves_a_result_out_raises_on_all(comm, call):
    x = torch.ones(2 * comm.size, device=place(comm), requires_grad=True)
    results = call(comm, x), call(comm, 2 * x)
    with pytest.raises(dg.MismatchError, match="every rank's loss must use"):
        results[comm.rank == 0].sum().backward()
    result = call(comm, x)
    with pytest.raises(dg.MismatchError, match="every rank's loss must use"):
        result.sum().backward() if comm.rank else call(comm, x)
    assert x.grad is None
    call(comm, x).sum().backward()
    assert x.grad.tolist() == [comm.size if call in (allgather, allreduce) else 1] * len(x)

"""Train a scene with gsplat's MCMC strategy and with distgpu's, or on one rank and on all, and compare PSNR.

    python examples/compare_with_gsplat.py scene.ply [--seeds 3] [--steps 2000]
    mpiexec -n 4 python examples/compare_with_gsplat.py scene.ply --sharded [--cpu]

The views are rendered from the scene, and training starts from random points. The ranks share out the runs
that take one rank. In a sharded run each rank owns some of the Gaussians, and renders one view a step.
It needs gsplat and a GPU, except with --cpu, which trains a small scene with a rasteriser in plain torch.
"""

import argparse
import math
import statistics

import torch

import distgpu as dg
import distgpu.torch

VIEWS, HELD_OUT = 64, slice(4, None, 8)
RATES = {"means": 1e-3, "scales": 5e-3, "quats": 1e-3, "opacities": 5e-2, "sh0": 1e-2}
ON_GPU = {"device": "cuda", "side": 256, "steps": 2000, "start": 4000, "cap": 20_000, "size": 0.02}
ON_CPU = {"device": "cpu", "side": 20, "steps": 400, "start": 60, "cap": 120, "size": 0.08}


def load(comm, path, device):
    """The scene without its view-dependent colours, and with its bulk in the unit ball."""
    params, _ = distgpu.torch.from_gaussians(dg.Gaussians.load(comm, path))
    every = len(params["means"]) // 1500 + 1 if device == "cpu" else 1
    scene = {name: params[name].detach()[::every].to(device) for name in RATES}
    scene["means"] -= scene["means"].median(dim=0).values
    radius = scene["means"].norm(dim=1)[:: len(scene["means"]) // 100_000 + 1].quantile(0.98)
    scene["means"] /= radius
    scene["scales"] -= radius.log()
    return scene


def cameras():
    """World-to-camera matrices on a spiral around the origin, with y down."""
    matrices = torch.eye(4).repeat(VIEWS, 1, 1)
    for view, matrix in enumerate(matrices):
        height, angle = 1.4 * view / VIEWS - 0.7, view * math.pi * (3 - math.sqrt(5))
        ring = math.sqrt(1 - height**2)
        forward = torch.tensor([ring * math.cos(angle), height, ring * math.sin(angle)])
        right = torch.linalg.cross(torch.tensor([0.0, 1.0, 0.0]), forward) / ring
        matrix[:3, :3] = torch.stack([right, torch.linalg.cross(forward, right), forward])
        matrix[2, 3] = 2.5
    return matrices


def rasterise(means, quats, scales, opacities, colours, view, focal, side):
    """Every Gaussian at every pixel, blended from front to back."""
    points = means @ view[:3, :3].T + view[:3, 3]
    order = points[:, 2].argsort()
    order = order[points[order, 2] > 0.01]
    points, quats = points[order], torch.nn.functional.normalize(quats[order])
    w, axis, basis = quats[:, :1, None], quats[:, None, 1:], torch.eye(3)[None]
    turn = 2 * torch.linalg.cross(axis, basis)
    axes = (basis + w * turn + torch.linalg.cross(axis, turn)) * scales[order, :, None] @ view[:3, :3].T
    slopes, depths = points[:, :2] / points[:, 2:], points[:, 2:, None]
    flat = focal * (axes[:, :, :2] - axes[:, :, 2:] * slopes[:, None]) / depths
    # With L L^T the inverse covariance, a pixel p lies |(p - centre) L| standard deviations away.
    whiten = torch.linalg.cholesky(torch.linalg.inv(flat.mT @ flat + 0.3 * torch.eye(2)))
    ticks = torch.arange(side) + 0.5 - side / 2
    pixels = torch.cartesian_prod(ticks, ticks).flip(1)
    u, v = (pixels @ column.T - focal * (slopes * column).sum(1) for column in whiten.unbind(2))
    alpha = 0.999 * opacities[order] * (-0.5 * (u * u + v * v)).clamp(min=-20).exp()
    clear = 1 - alpha
    return ((alpha * clear.cumprod(1) / clear) @ colours[order]).reshape(side, side, 3)


def render(params, view, side):
    colours = (0.5 + 0.28209479177387814 * params["sh0"][:, 0]).clamp(min=0)
    shape = params["means"], params["quats"], params["scales"].exp(), params["opacities"].sigmoid()
    focal = 1.1 * side
    if not view.is_cuda:
        return rasterise(*shape, colours, view, focal, side)
    import gsplat

    lens = view.new_tensor([[focal, 0, side / 2], [0, focal, side / 2], [0, 0, 1]])
    return gsplat.rasterization(*shape, colours, view[None], lens[None], side, side, packed=False)[0][0]


def joined(comm, params):
    """All ranks' Gaussians, by one collective call. Its backward pass takes each gradient to its owner."""
    widths = [math.prod(rows.shape[1:]) for rows in params.values()]
    mine = [rows.reshape(len(rows), width) for rows, width in zip(params.values(), widths, strict=True)]
    columns = distgpu.torch.allgather(comm, torch.cat(mine, dim=1)).split(widths, dim=1)
    return {
        name: whole.reshape(-1, *rows.shape[1:])
        for (name, rows), whole in zip(params.items(), columns, strict=True)
    }


def make_strategy(comm, name, seed, args):
    settings = {
        "cap_max": args.cap,
        "noise_lr": 5e4,
        "refine_start_iter": args.steps // 20,
        "refine_stop_iter": int(0.8 * args.steps),
        "refine_every": max(args.steps // 40, 1),
    }
    if name != "gsplat":
        return distgpu.torch.MCMCStrategy(**settings, comm=comm, seed=seed)
    import gsplat

    return gsplat.MCMCStrategy(**settings)


def train(comm, strategy, seed, args, views, pictures, batch):
    """The mean PSNR of the held-out views, and the final count. The ranks share a step's `batch` views."""
    torch.manual_seed(seed)
    start = {
        "means": 2 * torch.rand(args.start, 3) - 1,
        "scales": torch.full((args.start, 3), math.log(args.size)),
        "quats": torch.rand(args.start, 4),
        "opacities": torch.zeros(args.start),
        "sh0": torch.randn(args.start, 1, 3),
    }
    params = torch.nn.ParameterDict(
        {name: rows.tensor_split(comm.size)[comm.rank].to(args.device) for name, rows in start.items()}
    )
    optimizers = {
        name: torch.optim.Adam([params[name]], RATES[name], eps=1e-15, fused=True) for name in RATES
    }
    strategy.check_sanity(params, optimizers)
    state, held_out = strategy.initialize_state(), range(VIEWS)[HELD_OUT]
    seen = [view for view in range(VIEWS) if view not in held_out]
    for step, choices in enumerate(torch.randint(len(seen), (args.steps, batch)).tolist()):
        scene = joined(comm, params)
        price = 0.01 * scene["opacities"].sigmoid().mean() + 0.01 * scene["scales"].exp().mean()
        mine = [seen[choice] for choice in choices[comm.rank :: comm.size]]
        losses = [(render(scene, views[v], args.side) - pictures[v]).abs().mean() + price for v in mine]
        (sum(losses) / batch).backward()
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        rate = optimizers["means"].param_groups[0]["lr"] = RATES["means"] * 0.01 ** (step / args.steps)
        strategy.step_post_backward(params, optimizers, state, step, {}, lr=rate)
    with torch.no_grad():
        scene = joined(comm, params)
        errors = [
            (render(scene, views[v], args.side).clamp(max=1) - pictures[v]).square().mean() for v in held_out
        ]
    return statistics.mean(-10 * math.log10(error.item()) for error in errors), len(scene["means"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scene")
    parser.add_argument("--sharded", action="store_true", help="compare one rank with all the ranks")
    parser.add_argument("--cpu", action="store_true", help="train a small scene without gsplat or a GPU")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--start", type=int, help="how many random points to start from")
    parser.add_argument("--cap", type=int)
    parser.set_defaults(**ON_CPU if parser.parse_args().cpu else ON_GPU)
    args = parser.parse_args()
    if args.cpu and not args.sharded:
        parser.error("gsplat's strategy needs a GPU: use --cpu with --sharded")

    world = dg.init("host" if args.cpu else "cuda")
    alone = world.split(world.rank)
    if args.cpu:
        torch.set_num_threads(1)
    else:
        torch.cuda.set_device(world.device)
    scene, views = load(alone, args.scene, args.device), cameras().to(args.device)
    pictures = [render(scene, view, args.side).clamp(max=1) for view in views]

    def run(comm, name, seed):
        strategy, batch = make_strategy(comm, name, seed, args), world.size if args.sharded else 1
        return name, seed, *train(comm, strategy, seed, args, views, pictures, batch)

    def report(results):
        for name in dict.fromkeys(result[0] for result in results):
            scores, counts = zip(
                *(result[2:] for result in sorted(results) if result[0] == name), strict=True
            )
            each = ", ".join(f"{score:.2f}" for score in scores)
            line = (
                f"{name:8} PSNR {statistics.mean(scores):.2f} dB (by seed: {each}), {max(counts):,} Gaussians"
            )
            if world.rank == 0:
                print(line, flush=True)

    names = ["1 rank"] if args.sharded else ["gsplat", "distgpu"]
    runs = [(name, seed) for name in names for seed in range(args.seeds)][world.rank :: world.size]
    mine = [run(alone, name, seed) for name, seed in runs]
    report([result for part in world.mpi.allgather(mine) for result in part])
    if args.sharded:
        report([run(world, f"{world.size} ranks", seed) for seed in range(args.seeds)])


if __name__ == "__main__":
    main()

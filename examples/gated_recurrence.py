"""A small gated recurrent model (a minGRU), trained on sequences that are split over the ranks.

    mpiexec -n 4 python examples/gated_recurrence.py --length 4096

Now and then a value is marked, and the model must repeat the last marked one. Each rank holds a piece of
every sequence, and a copy of the weights.
"""

import argparse

import torch

import distgpu as dg
from distgpu.torch import linear_scan


class MinGRU(torch.nn.Module):
    def __init__(self, comm, width):
        super().__init__()
        self.comm = comm
        self.gate, self.candidate = torch.nn.Linear(2, width), torch.nn.Linear(2, width)
        torch.nn.init.constant_(self.gate.bias, -3)  # Nearly shut, so that it starts with a long memory.
        self.initial = torch.nn.Parameter(torch.zeros(width))
        self.readout = torch.nn.Linear(width, 1)

    def forward(self, x):
        """From (batch, this rank's steps, 2) to (batch, this rank's steps)."""
        z = torch.sigmoid(self.gate(x))
        h = linear_scan(1 - z, z * self.candidate(x), dim=1, initial=self.initial, comm=self.comm)
        return self.readout(h).squeeze(-1)


def examples(comm, batch, length, step, device):
    """This rank's piece of a batch, which is the same on any number of ranks."""
    layout = {"grid": (1, comm.size), "dtype": "float32", "step": step}
    values, chance = (
        torch.as_tensor(dg.to_numpy(draw(comm, (batch, length), seed=seed, **layout).local), device=device)
        for seed, draw in enumerate((dg.random.normal, dg.random.uniform))
    )
    marked = (chance < 0.05).float()
    # A factor of zero starts the recurrence again.
    targets = linear_scan(1 - marked, marked * values, comm=comm)
    return torch.stack([values, marked], -1), targets


def train(comm, batch, length, width, steps):
    """Yields the loss of each step."""
    device = f"cuda:{comm.device}" if comm.backend in ("cuda", "hip") else "cpu"
    torch.manual_seed(0)  # Every rank starts with the same weights.
    model = MinGRU(comm, width).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2)
    for step in range(steps):
        x, targets = examples(comm, batch, length, step, device)
        loss = (model(x) - targets).square().sum() / (batch * length)
        optimizer.zero_grad()
        loss.backward()
        for weights in model.parameters():
            comm.allreduce(weights.grad, out=weights.grad)
        optimizer.step()
        yield comm.allreduce(loss.detach())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=1024, help="of a whole sequence")
    parser.add_argument("--width", type=int, default=8, help="of the state")
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()

    comm = dg.init()
    for step, loss in enumerate(train(comm, **vars(args)), 1):
        if step % 20 == 0 or step in (1, args.steps):
            comm.print(f"step {step}: loss {loss:.5f}")


if __name__ == "__main__":
    main()

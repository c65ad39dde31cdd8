"""Draws short programs as Python text, and works out with the model what they must leave on each rank."""

import functools
import itertools
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from tests.array.samples import random_layout, random_shape
from tests.comm import oracle as collectives
from tests.programs import model
from tests.scan import oracle as scans

LAUNCHES = (1, 2)
"""How many runs of the steps come before each comparison."""

LARGEST = 1 << 22
"""Below this, float64 holds the products of two arrays' cells and any sum of those exactly."""

WALLS = [None, "edge", "reflect", "symmetric", -3, -5]

HEAD = """\
import distgpu as dg
from tests.programs.vocabulary import box, cells, filled, move, result, star
"""


@dataclass
class Program:
    """`text` needs `comm`, and defines `steps(run)`, where `run` is a `dg.Graph` or an `Eager`.

    For each of LAUNCHES, `expected` maps expressions to their values on each rank.
    """

    seed: int
    text: str
    expected: list


def draw(seed, ranks):
    rng = np.random.default_rng([seed, ranks])
    while True:
        draft = Draft(rng, ranks)
        if expected := draft.outcome():
            return Program(seed, draft.text(), expected)


def _call(*arguments, **keywords):
    """Strings are taken as code."""
    words = [*map(str, arguments), *(f"{name}={value}" for name, value in keywords.items())]
    return f"run.add({', '.join(words)})"


def _keywords(**keywords):
    return ", ".join(f"{name}={value!r}" for name, value in keywords.items())


class Draft:
    """Four arrays of one shape, in two pairs with cuts of their own, and some steps on them.

    Each kind of step is a method that adds lines of the program, and their effect on the model.
    """

    def __init__(self, rng, ranks):
        self.rng, self.ranks = rng, ranks
        self.dtype, self.ndim = self.pick(["int32", "float64"]), self.pick([1, 2, 2, 3])
        self.setup, self.lines, self.effects = [], [], []
        self.results, self.started = {}, []
        shape = random_shape(rng, self.ndim)
        self.pairs = [self.new_pair(names, shape) for names in ("ab", "cd")]
        self.arrays = [array for pair in self.pairs for array in pair]
        self.plans = [self.new_plan(f"halo{number}") for number in range(3)]
        kinds = [self.stencil, self.stencil, self.halo, self.halo, self.overlap, self.scan, self.scan]
        kinds += [self.reduction, self.redistribute, self.copy, self.collective, self.collective]
        length = rng.integers(4, 11)
        while len(self.lines) < length:
            self.pick(kinds)()
        while self.started:
            self.halo_call(self.pick(self.started), "wait")

    def text(self):
        return "\n".join([HEAD, *self.setup, "", "def steps(run):", *(f"    {line}" for line in self.lines)])

    def outcome(self):
        """None if the values grow too large to be compared exactly."""
        expected = []
        for runs in LAUNCHES:
            for effect in self.effects * runs:
                effect()
                if any(np.abs(array.cells).max() >= LARGEST for array in self.arrays):
                    return None
            blocks = {f"{a}.padded": [b.padded.astype(self.dtype) for b in a.blocks] for a in self.arrays}
            expected.append({**blocks, **self.results})
        return expected

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def flip(self):
        return self.pick([False, True])

    def add(self, line, effect):
        self.lines.append(line)
        self.effects.append(effect)

    def new_pair(self, names, shape):
        first = random_layout(self.rng, shape, self.ranks)
        pair = []
        for name in names:
            # A star needs a ghost cell on every side, which chance alone seldom gives.
            halo = self.rng.integers(self.pick([0, 1]), 3 + (self.ndim == 1), (self.ndim, 2)).tolist()
            layout = {**first, "halo": halo, "periodic": [self.flip() for _ in shape]}
            self.setup.append(
                f"{name} = filled(comm, {name!r}, {shape}, {self.dtype!r}, {_keywords(**layout)})"
            )
            pair.append(model.Array(name, shape, layout))
        return pair

    def new_plan(self, name):
        arrays = self.two_alike()[: self.pick([1, 1, 2])]
        options = {"corners": self.flip(), "boundary": [self.pick(WALLS) for _ in range(self.ndim)]}
        self.setup.append(f"{name} = dg.Halo({', '.join(map(str, arrays))}, {_keywords(**options)})")
        ghosts = functools.cache(lambda: [model.Ghosts(array, **options) for array in arrays])
        return SimpleNamespace(name=name, arrays=arrays, ghosts=ghosts)

    def new_result(self, compute, dtype):
        """Its name, and the effect that sets it to what `compute` gives for each rank."""
        name = f"r{len(self.results)}"

        def effect():
            self.results[name] = [None if x is None else np.array(x).astype(dtype) for x in compute()]

        effect()
        shapes = [None if x is None else x.shape for x in self.results[name]]
        self.setup.append(f"{name} = result(comm, {shapes}, {dtype!r})")
        return name, effect

    def two_alike(self):
        return self.pick(self.pairs)[:: self.pick([1, -1])]

    def busy(self, array):
        """Whether an exchange is under way, so that the ghost cells must be left alone."""
        return any(array in plan.arrays for plan in self.started)

    def room(self, array):
        return np.array(array.halo) * (not self.busy(array))

    def halo_call(self, plan, method):
        def effect():
            for ghosts in plan.ghosts():
                getattr(ghosts, method)()

        self.add(_call(f"{plan.name}.{method}"), effect)
        if method == "start":
            self.started.append(plan)
        elif method == "wait":
            self.started.remove(plan)

    def halo(self):
        plan = self.pick(self.plans)
        if plan in self.started:
            self.halo_call(plan, "wait")
        elif not any(map(self.busy, plan.arrays)):
            self.halo_call(plan, self.pick(["exchange", "start", "accumulate"]))

    def kernel(self, room):
        """One that reaches no further than `room`: its name, scalar arguments, weights and reach."""
        if room.all() and self.flip():
            shifts = [tuple(step * unit) for unit in np.eye(self.ndim, dtype=int) for step in (-1, 1)]
            name, scalars, reach = "star", [], np.ones_like(room)
        else:
            reach = np.maximum(*self.rng.integers(0, room + 1, (2, *room.shape)))
            shifts = itertools.product(*(range(-before, after + 1) for before, after in reach))
            name, scalars = "box", reach.ravel().tolist()
        weights = {shift: weight for weight, shift in enumerate(shifts, 1)}
        return f"{name}({self.dtype!r}, {self.ndim})", scalars, weights, reach

    def stencil(self):
        source, target = self.two_alike()
        kernel, scalars, weights, reach = self.kernel(self.room(source))
        margin = (np.minimum(self.room(source) - reach, self.room(target)) * self.flip()).tolist()
        self.add(
            _call(kernel, f"cells({target}, {margin})", source, target, *scalars),
            lambda: model.stencil(source, target, weights, margin),
        )

    def overlap(self):
        """A stencil on the interior during an exchange, and on the other cells after it."""
        plan = self.pick(self.plans)
        source = plan.arrays[0]
        if len(plan.arrays) > 1 or self.busy(source):
            return
        target = next(a for pair in self.pairs if source in pair for a in pair if a is not source)
        kernel, scalars, weights, _ = self.kernel(self.room(source))
        self.halo_call(plan, "start")
        self.lines.append(_call(kernel, f"{plan.name}.interior", source, target, *scalars))
        self.halo_call(plan, "wait")
        self.add(
            f"for slab in {plan.name}.boundary: {_call(kernel, 'slab', source, target, *scalars)}",
            lambda: model.stencil(source, target, weights, [(0, 0)] * self.ndim),
        )

    def scan(self):
        source, other = self.two_alike()
        op, axis = self.pick(["sum", "sum", "max", "min"]), self.pick([None, *range(-1, self.ndim)])
        target = self.pick([source, other])
        # An exclusive maximum would start with a value that no later step can work on exactly.
        flags = {"reverse": self.flip(), "inclusive": op != "sum" or self.flip()}
        options = {"dtype": repr(self.dtype), "reproducible": self.flip(), "out": target}
        self.add(
            _call(f"dg.cum{op}", source, axis=axis, **flags, **options),
            lambda: target.assign(scans.scan(op, source.gather(), axis, **flags).reshape(source.shape)),
        )

    def reduction(self):
        name = self.pick(["sum", "min", "max", "vdot"])
        arrays, function = self.two_alike()[: 1 + (name == "vdot")], getattr(np, name)
        # An empty block has no extreme of its own.
        alone = name in ("sum", "vdot") and self.flip()

        def compute():
            if alone:
                return [function(*(a.blocks[rank].local for a in arrays)) for rank in range(self.ranks)]
            return [function(*(a.gather() for a in arrays))] * self.ranks

        out, effect = self.new_result(
            compute, "int64" if (name, self.dtype) == ("sum", "int32") else self.dtype
        )
        operands = [f"{array}.local" if alone else array for array in arrays]
        self.add(_call(f"dg.{name}", *operands, reproducible=self.flip(), out=out), effect)

    def redistribute(self):
        source, target = (self.pick(pair) for pair in self.pairs[:: self.pick([1, -1])])
        self.add(
            f"run.host(lambda: move({source}, {target}), reads=[{source}], writes=[{target}])",
            lambda: target.assign(source.gather()),
        )

    def copy(self):
        source, target = self.two_alike()
        self.add(f"run.copy({target}, {source})", lambda: target.assign(source.gather()))

    def part(self, array):
        """The code for a rank's block, with or without ghost cells, and all ranks' views of it."""
        name = "local" if self.busy(array) or self.flip() else "padded"
        return f"{array}.{name}", [getattr(block, name) for block in array.blocks]

    def collective(self):
        """On the corner that all ranks' blocks have, or on all their rows where lengths may differ."""
        name, keywords = self.pick(collectives.ALL), {}
        if name in collectives.REDUCING:
            keywords["op"] = "sum" if name == "exscan" else self.pick(["sum", "min", "max"])
        if name in ("reduce", "bcast", "gather", "scatter"):
            keywords["root"] = self.pick(range(self.ranks))
        keeps_shape = name in ("allreduce", "scan", "exscan", "bcast")
        code, views = self.part(source := self.pick(self.arrays))
        target = self.pick([source, self.pick(self.arrays)]) if keeps_shape else source
        target_code, target_views = (code, views) if target is source else self.part(target)
        stops = np.min([view.shape for view in views + target_views], axis=0).tolist()
        if name in ("gather", "allgather", "alltoall"):
            stops[0] = None
        corner = tuple(map(slice, stops))
        index = f"[{', '.join(':' if stop is None else f':{stop}' for stop in stops)}]"

        def compute():
            inputs = [view[corner].copy() for view in views]
            places = (SimpleNamespace(rank=rank, size=self.ranks) for rank in range(self.ranks))
            return [collectives.expected(name, place, inputs, **keywords) for place in places]

        def assign():
            for view, values in zip(target_views, compute(), strict=True):
                view[corner] = values

        out, effect = (target_code + index, assign) if keeps_shape else self.new_result(compute, self.dtype)
        options = {key: repr(value) for key, value in keywords.items()}
        self.add(_call(f"comm.{name}", code + index, **options, out=out), effect)

"""Random expressions, selections, assignments and reductions, on DistArrays and on NumPy's twins of them."""

import operator
from contextlib import contextmanager

import numpy as np

import distgpu as dg
from distgpu.comm import peers_of
from tests.array.samples import assert_identical, random_layout, random_shape

# With small whole numbers these are exact, so every library gives the same values.
BINARY = [operator.add, operator.sub, operator.mul, np.maximum, operator.lt, operator.ge, np.not_equal]
IN_PLACE = [operator.iadd, operator.isub]
REDUCTIONS = [np.sum, np.mean, np.max, np.argmax]


def same(a, x):
    """The signs of zeros are left to the libraries."""
    found = a.gather(None) if isinstance(a, dg.DistArray) else a
    assert (type(found), found.dtype, found.shape) == (type(x), x.dtype, x.shape)
    np.testing.assert_array_equal(found, x)
    if isinstance(a, dg.DistArray):
        assert_identical(a.local, found[a.slices])


def fits(values, dtype):
    """A float beyond an integer's range wraps on x86, and saturates on a GPU."""
    values = np.asarray(values)
    return values.dtype.kind != "f" or dtype.kind not in "iu" or (values.astype(dtype) == values).all()


@contextmanager
def silent(comm):
    """The ranks take turns with the block, so a call that waits for another rank would never return."""
    before = peers_of(comm).watchdog.arrivals
    if comm.rank:
        comm.mpi.recv(source=comm.rank - 1)
    yield
    if comm.rank + 1 < comm.size:
        comm.mpi.send(None, comm.rank + 1)
    assert peers_of(comm).watchdog.arrivals == before


class Twins:
    """Each method returns a distributed or plain operand, and NumPy's."""

    def __init__(self, comm, seed, dtypes, wrap=None):
        self.comm, self.rng, self.dtypes, self.wrap = comm, np.random.default_rng(seed), dtypes, wrap
        self.shape = random_shape(self.rng, self.pick([1, 2, 2, 3]), shortest=int(seed % 7 > 0))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def cells(self, shape):
        return self.rng.integers(0, 5, shape).astype(self.pick(self.dtypes))

    def spread(self, x, like=None):
        layout = random_layout(self.rng, x.shape, self.comm.size, widest=self.pick([0, 2]))
        if like is not None and like.shape == x.shape and self.rng.random() < 0.5:
            layout.update(grid=like.grid, cuts=like.cuts)
        a = dg.distribute(self.comm, x, root=None, **layout)
        if self.wrap is None:
            return a
        return dg.from_padded(self.comm, self.wrap(a.padded), grid=a.grid, halo=a.halo)

    def array(self, shape, like=None):
        """A whole array, or every other cell of a larger one."""
        if self.rng.random() < 0.7:
            return self.spread(x := self.cells(shape), like), x
        x, key = self.cells([2 * n + 1 for n in shape]), (slice(1, None, 2),) * len(shape)
        return self.spread(x)[key], x[key]

    def operand(self, shape, like=None, depth=0):
        """Anything that broadcasts to `shape`."""
        kind = self.pick(["number", "plain", "device", "array", "array", *["expression"] * depth * 3])
        if self.rng.random() < 0.4:
            shape = tuple(self.pick([1, n]) for n in shape[self.rng.integers(len(shape) + 1) :])
        if kind == "number":
            return (self.pick([2, 3.0, True, self.cells(())[()]]),) * 2
        if kind in ("plain", "device") or not shape:
            x = np.asarray(self.cells(shape))
            return self.comm.asarray(x) if kind == "device" else x, x
        return self.array(shape, like) if kind == "array" else self.expression(shape, depth - 1)

    def expression(self, shape, depth):
        pairs = [first := self.array(shape), self.operand(shape, first[0], depth)]
        function = self.pick([*BINARY, np.where])
        if function is np.where:
            pairs.append(self.operand(shape, first[0]))
        ours, theirs = zip(*(pairs[at] for at in self.rng.permutation(len(pairs))), strict=True)
        if function is operator.sub and np.result_type(*theirs) == np.bool_:
            function = operator.add
        return function(*ours), function(*theirs)

    def slice(self, n, steps):
        ends = [self.pick([None, int(self.rng.integers(-n - 1, n + 2))]) for _ in range(2)]
        return slice(*ends, self.pick(steps))

    def key(self, a):
        kind = self.pick(["view", "view", "basic", "basic", "mask", "arrays"])
        if kind == "mask":
            mask = self.rng.random(a.shape[: self.pick([1, a.ndim, a.ndim])]) < 0.5
            return self.pick([mask, self.spread(mask, a), self.spread(mask, a)]), mask
        pairs, count = [], self.rng.integers(4)
        for n in a.shape:
            entry = ours = self.slice(n, [1, 1, 2, 3] if kind == "view" else [1, 2, -1, -2])
            if kind != "view" and n and self.rng.random() < 0.3:
                entry = ours = int(self.rng.integers(-n, n))
            elif kind == "arrays" and n and self.rng.random() < 0.6:
                entry = self.rng.integers(-n, n, self.pick([(count,), (count,), (2, 1)]))
                ours = self.pick([entry, entry.tolist(), self.comm.asarray(entry), self.spread(entry)])
            pairs += [(None, None)] * (kind != "view" and self.rng.random() < 0.15) + [(ours, entry)]
        if self.rng.random() < 0.3:
            at = self.rng.integers(len(pairs))
            pairs[at : at + 1] = [(..., ...)]
        ours, theirs = zip(*pairs, strict=True)
        return ours, theirs

    def step(self, a, x):
        """Read a selection, and then change it."""
        ours, theirs = self.key(a)
        try:
            part = x[theirs]
        except IndexError:
            return
        same(a[ours], part if part.shape else part[()])
        values, twin = self.operand(part.shape, depth=1) if part.shape else (1, 1)
        change = self.pick([None, None, *IN_PLACE])
        if change and x.dtype != bool and np.can_cast(np.result_type(x, twin), x.dtype, "same_kind"):
            a[ours] = change(a[ours], values)
            x[theirs] = change(x[theirs], twin)
        elif fits(twin, x.dtype) and (np.ndim(twin) <= 1 or not isinstance(theirs, np.ndarray)):
            a[ours], x[theirs] = values, twin
        same(a, x)

    def shift(self, a, x):
        """Between two parts of one array, which mostly overlap."""
        sizes = [self.rng.integers(n // 2, n + 1) for n in x.shape]
        to, of = (
            tuple(
                slice(at := self.rng.integers(n - m + 1), at + m) for n, m in zip(x.shape, sizes, strict=True)
            )
            for _ in range(2)
        )
        for array in (a, x):
            array[to] = array[of]
            array[of] += array[to]
        same(a, x)

    def target(self, shape, dtype):
        """An `out`: a whole array, a strided view, or a plane of a larger array. And that array."""
        before, key = self.pick(
            [((), ...), ((), slice(None, None, -1)), ((2,), 1), ((), (..., slice(1, None, 2)))]
        )
        x = np.zeros((*before, *shape[:-1], shape[-1] * (2 if isinstance(key, tuple) else 1)), dtype)
        a = self.spread(x)
        return a[key], x[key], a, x

    def reduce(self, a, x):
        """Reduce a selection, and take the result from it where that broadcasts."""
        ours, theirs = self.key(a)
        try:
            twin = x[theirs]
        except IndexError:
            return
        if not twin.ndim:
            return
        part, function = a[ours], self.pick(REDUCTIONS) if twin.size else np.sum
        some = tuple(np.flatnonzero(self.rng.random(twin.ndim) < 0.5).tolist())
        axes = [None, 0, -1, *[some] * (function not in (np.argmax, np.argmin))]
        options = {"axis": self.pick(axes), "keepdims": self.pick([False, True])}
        expected = function(twin, **options)
        if expected.shape and self.rng.random() < 0.4:
            found, out, *wholes = self.target(expected.shape, expected.dtype)
            assert function(part, out=found, **options) is found
            out[...] = expected
            same(*wholes)
        else:
            found = function(part, **options)
        same(found if expected.shape else dg.to_numpy(found)[()], expected)
        if options["keepdims"] or options["axis"] in (None, 0):
            same(part - found, twin - expected)

    def run(self, steps):
        a, x = self.expression(self.shape, 2)
        same(a, x)
        for _ in range(steps):
            self.step(a, x)
        self.shift(a, x)
        cells = dg.to_numpy(a.padded)
        assert np.count_nonzero(cells) == np.count_nonzero(x[a.slices]), "a ghost cell is not zero"
        # Each dtype would take kernels of its own.
        a, x = a.astype("f8"), x.astype("f8")
        for _ in range(steps):
            self.reduce(a, x)

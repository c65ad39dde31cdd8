"""Every kind of collective operation at a small size, for the tests that must try them all.

Each entry takes a communicator and a folder, makes the inputs, and returns the call.
"""

import numpy as np

import distgpu as dg

ROWS = 48
"""On each rank."""


def collective(name, length=ROWS, **options):
    def prepare(comm, folder):
        x = comm.ones(length * (comm.size if name in ("scatter", "alltoall", "reduce_scatter") else 1), "f4")
        call = getattr(comm, name)
        return (lambda: call(x, **options).wait()) if name[0] == "i" else lambda: call(x, **options)

    return prepare


def field(comm, **layout):
    """Square blocks on a 2-D grid."""
    across = max(n for n in range(1, comm.size + 1) if comm.size % n == 0 and n * n <= comm.size)
    grid = (comm.size // across, across)
    return dg.zeros(comm, (8 * grid[0], 8 * grid[1]), "float32", grid=grid, **layout)


def line(comm):
    return dg.from_local(comm, comm.ones(ROWS, "float32"))


def scene(comm, rows=ROWS):
    """A quarter of the rows are dead."""
    random = np.random.default_rng(comm.rank)
    means, log_scales, quats = (random.normal(size=(rows, n)).astype("f4") for n in (3, 3, 4))
    logits = np.where(np.arange(rows) % 4, 0, -9).astype("f4")
    return dg.Gaussians(comm, *map(comm.asarray, (means, log_scales, quats, logits)))


def uneven_scene(comm):
    return scene(comm, ROWS + 8 * (comm.rank % 2))


def on(make, act):
    def prepare(comm, folder):
        subject = make(comm)
        return lambda: act(subject)

    return prepare


def saving(make, method, name, **options):
    def prepare(comm, folder):
        subject = make(comm)
        return lambda: getattr(subject, method)(folder / name, **options)

    return prepare


def loading(save, load, name):
    def prepare(comm, folder):
        save(comm, folder)()
        return lambda: load(comm, folder / name)

    return prepare


def neighbours_rows(comm):
    return comm.asarray((np.arange(ROWS) + ROWS * comm.rank + ROWS // 2) % (ROWS * comm.size))


def distribute(comm, folder):
    whole = comm.ones((comm.size, ROWS), "float32")
    return lambda: dg.distribute(comm, whole)


def relocate(comm, folder):
    g = scene(comm)
    logits = comm.asarray(dg.to_numpy(g["logit_opacities"]).copy())

    def call():
        g["logit_opacities"][...] = logits
        return g.relocate(step=1)

    return call


def migrate(comm, folder):
    destination, x = comm.asarray((np.arange(ROWS) % 2 + comm.rank) % comm.size), comm.ones((ROWS, 3), "f4")
    return lambda: dg.migrate(comm, destination, x)


def index_halo(comm, folder):
    indices = neighbours_rows(comm)
    return lambda: dg.IndexHalo(comm, ROWS, indices).close()


def particle_halo(comm, folder):
    a = dg.zeros(comm, comm.size, periodic=True)
    x = comm.asarray(comm.rank + np.arange(ROWS)[:, None] / ROWS)
    return lambda: dg.ParticleHalo(a, x, 0.25).close()


def fetch(comm, folder):
    ghosts, x = dg.IndexHalo(comm, ROWS, neighbours_rows(comm)), comm.ones((ROWS, 3), "float32")
    return lambda: ghosts.fetch(x)


def add_back(comm, folder):
    ghosts = dg.IndexHalo(comm, ROWS, neighbours_rows(comm))
    rows, x = comm.ones((ROWS, 3), "float32"), comm.ones((ROWS, 3), "float32")
    return lambda: ghosts.accumulate(rows, x)


def add(left, right):
    return left + right


def padded(comm):
    return field(comm, halo=1, periodic=True)


def halo(comm):
    return dg.Halo(padded(comm))


def save_fields(comm, folder):
    """The cells are most of the file, as in the other saves."""
    a = dg.zeros(comm, (64 * comm.size, 64), "float32")
    return lambda: dg.save(folder / "a.h5", {"a": a})


def write_step(comm, folder):
    series, a = dg.Series(comm, folder / "a.run"), field(comm)
    return lambda: series.write(0, {"a": a})


SAVE_ARRAY = saving(field, "save", "a.npy")
SAVE_SCENE = saving(scene, "save", "a.ply")
SAVE_CHECKPOINT = saving(scene, "save_checkpoint", "a.checkpoint")

OPERATIONS = {
    **{name: collective(name) for name in ("allreduce", "reduce", "reduce_scatter", "scan", "exscan")},
    **{name: collective(name) for name in ("bcast", "gather", "allgather", "scatter", "alltoall")},
    "iallreduce": collective("iallreduce"),
    "iallgather": collective("iallgather"),
    "reproducible allreduce": collective("allreduce", reproducible=True),
    "long reproducible allreduce": collective("allreduce", 1 << 16, reproducible=True),
    "zeros": on(lambda comm: comm, field),
    "distribute": distribute,
    "DistArray.gather": on(field, lambda a: a.gather()),
    "redistribute": on(field, lambda a: a.redistribute()),
    "arithmetic across cuts": on(field, lambda a: a[1:] - a[:-1]),
    "assignment across cuts": on(field, lambda a: a.__setitem__(slice(1, None), a[:-1])),
    "one cell": on(field, lambda a: a[1, 1]),
    "mask": on(lambda comm: field(comm) < 1, lambda a: a[a]),
    "index arrays": on(line, lambda a: a[[0, -1]]),
    "sum": on(line, dg.sum),
    "reproducible sum": on(line, lambda a: dg.sum(a, reproducible=True)),
    "mean along an axis": on(field, lambda a: dg.mean(a, 0)),
    "cumsum": on(line, dg.cumsum),
    "reproducible cumsum": on(line, lambda a: dg.cumsum(a, reproducible=True)),
    "segmented cumsum": on(
        lambda comm: (a := line(comm), a.astype("i8")), lambda it: dg.cumsum(it[0], segments=it[1])
    ),
    "associative_scan": on(line, lambda a: dg.associative_scan(add, a, identity=0)),
    "linear_scan": on(line, lambda a: dg.linear_scan(0.5, a, initial=1)),
    "solve_tridiagonal": on(line, lambda a: dg.solve_tridiagonal(-1, 4, -1, a, periodic=True)),
    "flattened cumsum": on(field, dg.cumsum),
    "random.normal": on(lambda comm: comm, lambda comm: dg.random.normal(comm, ROWS * comm.size, seed=1)),
    "random.choice": on(line, lambda a: dg.random.choice(a, a.size, seed=1)),
    "fft.rfftn": on(field, dg.fft.rfftn),
    "fft.fftn of a long line": on(line, dg.fft.fftn),
    "fft.Plan.forward": on(lambda comm: (dg.fft.Plan(a := field(comm)), a), lambda it: it[0].forward(it[1])),
    "DistArray.save": SAVE_ARRAY,
    "load": loading(SAVE_ARRAY, dg.load, "a.npy"),
    "save": save_fields,
    "load HDF5": loading(save_fields, dg.load, "a.h5"),
    "load_meta": loading(save_fields, dg.load_meta, "a.h5"),
    "Series.write": write_step,
    "Halo": on(padded, lambda a: dg.Halo(a).close()),
    "Halo.exchange": on(halo, lambda plan: plan.exchange()),
    "Halo.accumulate": on(halo, lambda plan: plan.accumulate()),
    "IndexHalo": index_halo,
    "IndexHalo.fetch": fetch,
    "IndexHalo.accumulate": add_back,
    "migrate": migrate,
    "sort": on(line, lambda a: dg.sort(a, a, return_index=True)),
    "argsort": on(line, dg.argsort),
    "histogram": on(line, lambda a: dg.histogram(a, weights=a)),
    "balanced_cuts": on(line, dg.balanced_cuts),
    "ParticleHalo": particle_halo,
    "relocate": relocate,
    "add_noise": on(scene, lambda g: g.add_noise(1e-3, step=1)),
    "grow": on(scene, lambda g: g.grow(4 * g.comm.size, step=1)),
    "rebalance": on(uneven_scene, lambda g: g.rebalance()),
    "keep": on(scene, lambda g: g.keep(np.ones(ROWS, bool))),
    "reduce_to": on(scene, lambda g: g.reduce_to(ROWS * g.comm.size - 1, step=1)),
    "Gaussians.sort": on(scene, lambda g: g.sort()),
    "transform": on(scene, lambda g: g.transform((0, 1, 0, 0))),
    "concatenate": on(uneven_scene, lambda g: dg.Gaussians.concatenate([g, g])),
    "from_points": on(scene, lambda g: dg.Gaussians.from_points(g.comm, g["means"])),
    "Gaussians.gather": on(scene, lambda g: g.gather()),
    "Gaussians.save": SAVE_SCENE,
    "sorted, compressed save": saving(scene, "save", "a.compressed.ply", sort=True),
    "Gaussians.load": loading(SAVE_SCENE, dg.Gaussians.load, "a.ply"),
    "save_checkpoint": SAVE_CHECKPOINT,
    "load_checkpoint": loading(SAVE_CHECKPOINT, dg.Gaussians.load_checkpoint, "a.checkpoint"),
}

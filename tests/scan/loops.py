"""Scans as plain loops, and arrays that are plain or split at random."""

import numpy as np
from hypothesis import strategies as st

import distgpu as dg
from tests.scan.splits import layouts

SHAPES = [(0,), (1,), (3,), (4500,), (37, 21), (3, 1, 50), (5, 0), (6, 5, 7), (2, 300, 3)]


def scan(combine, arrays, axis, identity, reverse=False, inclusive=True, segments=None):
    """`combine` takes and returns tuples of arrays."""
    if segments is None:
        segments = np.zeros(arrays[0].shape, int)
    elif axis is not None and segments.ndim < arrays[0].ndim:
        segments = segments.reshape(-1, *[1] * (arrays[0].ndim - 1 - axis))
    arrays = [x.ravel() if axis is None else x for x in (*arrays, segments)]
    results = [np.empty_like(x) for x in arrays[:-1]]
    views = [np.moveaxis(x, axis or 0, 0)[:: -1 if reverse else 1] for x in np.broadcast_arrays(*arrays)]
    targets = [np.moveaxis(x, axis or 0, 0)[:: -1 if reverse else 1] for x in results]
    ids, state = views.pop(), identity
    for t in range(len(ids)):
        before = tuple(
            np.where(ids[t] != ids[max(t - 1, 0)], x.dtype.type(start), now)
            for x, start, now in zip(views, identity, state, strict=True)
        )
        state = combine(before, tuple(x[t] for x in views))
        for target, value in zip(targets, state if inclusive else before, strict=True):
            target[t] = value
    return results


def recurrence(a, b, axis, initial=0, reverse=False, delayed=False):
    """In double precision."""
    a, b = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1] for x in np.broadcast_arrays(a, b))
    a = np.concatenate([np.ones_like(a[:1]), a[:-1]]) if delayed else a
    h, state = np.empty(b.shape, complex), np.asarray(initial).astype(complex)
    for t in range(len(b)):
        h[t] = state = a[t].astype(complex) * state + b[t].astype(complex)
    return np.moveaxis(h[:: -1 if reverse else 1], 0, axis)


def split(comm, data, x, like=None):
    keywords = {"cuts": like.cuts} if like is not None else data.draw(layouts(x.shape, comm.size))
    return dg.distribute(comm, x, root=None, **keywords)


def beside(comm, data, x, a):
    """An operand for the DistArray `a`: split too, or plain and global."""
    if not x.ndim or data.draw(st.booleans()):
        return comm.asarray(x)
    return split(comm, data, x, a if x.shape == a.shape else None)


def draw_ids(data, shape, axis):
    """Ids that recur, in short or long segments. They have the whole shape, or are 1-D."""
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    shape = data.draw(st.sampled_from([shape, (np.prod(shape) if axis is None else shape[axis],)]))
    heads = rng.random(shape) < data.draw(st.sampled_from([0.001, 0.05, 0.6]))
    return (np.cumsum(heads, axis if len(shape) > 1 else None).reshape(shape) % 2 << 40).astype("i8")

"""Random short programs on random layouts leave what a NumPy model says, in every cell and ghost cell.

DISTGPU_TEST_PROGRAMS sets how many are drawn.
"""

import contextlib
import os

import numpy as np
import pytest

import distgpu as dg
from tests.programs.generator import LAUNCHES, draw
from tests.programs.vocabulary import Eager

pytestmark = pytest.mark.mpi


@pytest.fixture(scope="module")
def programs(comm):
    """Fewer on more ranks, which may have to take turns on the cores."""
    count = int(os.environ.get("DISTGPU_TEST_PROGRAMS", 100 // (comm.size + 1)))
    assert count > 0
    return [draw(seed, comm.size) for seed in range(count)]


@contextlib.contextmanager
def loaded(comm, program):
    """The program's names, with new arrays. Any failure shows its text."""
    names = {"comm": comm}
    try:
        exec(program.text, names)
        yield names
    except Exception as error:
        error.add_note(f"\nOn rank {comm.rank} of {comm.size}, with seed {program.seed}:\n\n{program.text}")
        raise


def compare(comm, names, expected):
    for code, values in expected.items():
        if (wanted := values[comm.rank]) is not None:
            np.testing.assert_array_equal(dg.to_numpy(eval(code, names)), wanted, code, strict=True)


def test_eager_calls_agree_with_the_model(comm, programs):
    for program in programs:
        with loaded(comm, program) as names:
            for runs, expected in zip(LAUNCHES, program.expected, strict=True):
                for _ in range(runs):
                    names["steps"](Eager())
                compare(comm, names, expected)


def test_a_graph_agrees_with_the_model_at_each_launch(comm, programs):
    for program in programs:
        with loaded(comm, program) as names:
            names["steps"](graph := dg.Graph(comm))
            for runs, expected in zip(LAUNCHES, program.expected, strict=True):
                graph.launch(times=runs)
                compare(comm, names, expected)
            graph.close()

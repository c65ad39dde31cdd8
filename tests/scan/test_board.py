"""The board on which a GPU's tiles post their totals. Its format and its size need no GPU to test."""

import numpy as np
import pytest

import distgpu as dg
from distgpu.cli._bench._collectives import NAMES
from distgpu.cli._bench._scan import _shapes
from distgpu.kernel._operators import operator_for
from distgpu.scan._lines import Lines
from distgpu.scan._single_pass import board_size
from distgpu.scan._tuning import gpu_block

pytestmark = pytest.mark.once

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("name", "firsts", "seconds"),
    [
        ("prod", [0, 1, -1, 33, 2**36 - 1, -(2**36)], [0.0, -0.0, 1, -1.9999999, 1.3, INF, -INF, NAN]),
        ("logaddexp", [0.0, -0.0, 1e-40, -3e38, INF, -INF, NAN], [0, 1e-40, 0.7, 4e9, NAN]),
    ],
)
def test_a_packed_post_is_marked_and_loses_nothing(name, firsts, seconds):
    operator = operator_for(name, np.dtype("f4"))
    sent = np.zeros(len(firsts) * len(seconds), operator.partial)
    sent[:] = [(first, second) for first in firsts for second in seconds]
    received, marked = np.zeros_like(sent), np.zeros(len(sent), bool)
    dg.Kernel(
        "const uint8* sent, uint8* received, bool* marked",
        """uint64_t word;
           dg_pack(&word, ((const dg_partial*)sent)[i]);
           marked[i] = word & DG_MARK;
           ((dg_partial*)received)[i] = dg_unpack(&word);""",
        preamble='#include "operators.h"\n#include "scan/posts.h"',
        defines={**operator.defines, "DG_PACKED": 1},
    )(len(sent), sent.view("u1"), received.view("u1"), marked)
    assert marked.all()
    for field in sent.dtype.names:
        assert received[field].tobytes() == sent[field].tobytes()


@pytest.mark.parametrize("name", NAMES)
def test_the_board_is_under_a_hundredth_of_a_float32_array(name):
    operator = operator_for(name, np.dtype("f4"))
    for shape, axis in [*_shapes(27), ((1 << 22, 32), 0), ((1 << 14, 1 << 13), 0)]:
        lines = Lines.along(shape, axis)
        _, words = board_size(operator, lines, gpu_block(operator, lines))
        assert 8 * words < 0.01 * 4 * 2**27

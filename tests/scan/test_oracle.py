"""The checker of the other tests tells right from wrong, also where no tolerance can be worked out."""

import numpy as np
import pytest

from tests.scan.oracle import check

pytestmark = pytest.mark.once
INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("op", "dtype", "x", "inclusive", "right", "wrong_ends"),
    [
        ("sum", "f4", [1, 2], True, [1, 3], [3.001, INF, NAN]),
        ("sum", "f4", [1, INF], True, [1, INF], [1, 3e38, -INF, NAN]),
        ("sum", "f4", [INF, -INF], True, [INF, NAN], [0, INF, -INF]),
        ("sum", "f2", [6e4, 6e4], True, [6e4, INF], [6e4, -INF, NAN]),
        ("sum", "f8", [1e308, -1e308], True, [1e308, 0], [1e300, INF, NAN]),
        ("sum", "c8", [complex(INF, 1)], True, [complex(INF, 1)], [1j, complex(INF, 2), complex(INF, NAN)]),
        ("prod", "f4", [2, -INF], True, [2, -INF], [2, INF, NAN]),
        ("logaddexp", "f4", [1], False, [-INF], [0, -3e38, INF, NAN]),
        ("logaddexp", "c8", [1], False, [-INF], [0, INF, complex(-INF, 1)]),
        ("max", "f4", [1], False, [-INF], [-3e38, INF, NAN]),
        ("max", "c8", [complex(1, NAN)], True, [complex(1, NAN)], [1, complex(2, NAN), complex(NAN, 1)]),
    ],
)
def test_only_the_right_value_passes(op, dtype, x, inclusive, right, wrong_ends):
    x = np.array(x, dtype)
    check(op, np.array(right, dtype), x, inclusive=inclusive)
    for end in wrong_ends:
        with pytest.raises(AssertionError):
            check(op, np.array([*right[:-1], end], dtype), x, inclusive=inclusive)

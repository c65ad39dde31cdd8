"""Making or recording the call of a scan, on plain or distributed arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distgpu.array import DistArray
from distgpu.backends import HOST
from distgpu.comm import peers_of
from distgpu.plan import Call, Invocation, Number, Operation, PlanCache, Prepared, Varying, run

_PLANS = PlanCache()


def ranks_of(arrays: Sequence[Any]) -> Any:
    for x in arrays:
        if isinstance(x, DistArray):
            return peers_of(x.comm)
    return None


def is_number(x: Any) -> bool:
    """Whether it is passed by value."""
    return isinstance(x, int | float | complex | np.generic | Varying) or (
        type(x) is np.ndarray and not x.ndim
    )


def parts_of(number: Any) -> tuple[Any, Any]:
    """As `Scanning.number` takes it."""
    return (number, 0.0) if isinstance(number, Varying) else ((z := complex(number)).real, z.imag)


class Scanner:
    """`prepare` gets the inputs and then the outputs as the call's arrays, and one more option, last."""

    def __init__(self, name: str, prepare: Callable[[Call], Prepared]) -> None:
        self._local = Operation(name, prepare, _PLANS)
        self._distributed = Operation(name, prepare, distributed=True)

    def __call__(
        self,
        inputs: tuple[Any, ...],
        outputs: tuple[Any, ...],
        options: tuple[Any, ...],
        numbers: Sequence[float] = (),
        record: bool = False,
    ) -> Any:
        # The host cuts its lines by the number of threads, which a later `init` may change.
        if (ranks := ranks_of(inputs)) is None and not record:
            return run(self._local, None, (*options, HOST.units), inputs + outputs, numbers)
        if record:
            held = [Number(one, float, "scan") for one in numbers]
            operation = self._distributed if ranks else self._local
            return Invocation(operation, ranks, (*options, HOST.units), inputs + outputs, held)
        for out in outputs:
            if isinstance(out, DistArray) and out._through:
                return self._through(out, inputs, outputs, options, numbers)
        return run(self._distributed, ranks, (*options, HOST.units), inputs + outputs, numbers)

    def _through(self, view: DistArray, inputs: tuple[Any, ...], outputs: tuple[Any, ...], *rest: Any) -> Any:
        """Write a view that is a copy of some cells."""
        answers = []

        def write(cells: DistArray) -> None:
            x, out = (tuple(cells if one is view else one for one in side) for side in (inputs, outputs))
            answer = self(x, out, *rest)
            answers.append(
                tuple(view if one is cells else one for one in answer) if type(answer) is tuple else view
            )

        assert view._through
        view._through(write)
        return answers[0]

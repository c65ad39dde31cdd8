"""`Redistribution`: a lasting plan between two layouts."""

from __future__ import annotations

from typing import Any

from distgpu._errors import BadType, BadValue, Error, Unpicklable, named
from distgpu.array._dist_array import DistArray, communicator_of
from distgpu.array._move_steps import REDISTRIBUTE
from distgpu.array._operands import check_together
from distgpu.comm import collective, collectively, peers_of
from distgpu.plan import Invocation, refuse, run


def _check_distributed(a: Any, name: str) -> None:
    if not isinstance(a, DistArray):
        raise BadType(f"the {name} must be a DistArray, not {type(a).__name__}: wrap it with dg.from_local")


class Redistribution(Unpicklable):
    """A plan that copies arrays with the layout of `a` into arrays with the layout of `b`. Collective.

    The two have one shape, dtype, device and communicator. The plan keeps neither, and changes neither.
    """

    @collective
    def __init__(self, a: DistArray, b: DistArray) -> None:
        comm = communicator_of((a, b))
        if comm is None:
            raise BadType("Redistribution takes two DistArrays: one with each layout")
        with collectively(comm, "Redistribution") as facts, named("Redistribution"):
            _check_distributed(a, "source")
            _check_distributed(b, "target")
            check_together([a, b])
            if a.shape != b.shape:
                raise BadValue(f"the source has the shape {a.shape}, and the target {b.shape}")
            if a.dtype != b.dtype:
                raise BadType(f"the source has dtype {a.dtype}, and the target {b.dtype}: use astype first")
            facts["dtype"] = str(a.dtype)
            for side, x in (("source", a), ("target", b)):
                facts.update({f"the {name} of the {side}": fact for name, fact in x._layout.facts().items()})
        self._peers, self._dtype, self._device = peers_of(comm), a.dtype, a._buffer.device
        self._layouts = a._layout, b._layout

    def __repr__(self) -> str:
        old, new = self._layouts
        return f"<Redistribution of {old.shape} {self._dtype} from grid {old.grid} to {new.grid}>"

    @property
    def inverse(self) -> Redistribution:
        """The plan for the way back: `move.inverse(b, a)`. Not collective."""
        twin = object.__new__(Redistribution)
        vars(twin).update(vars(self), _layouts=self._layouts[::-1])
        return twin

    def __call__(self, a: DistArray, b: DistArray) -> DistArray:
        """Copy the cells of `a` into `b`, whose ghost cells stay as they are, and return `b`. Collective."""
        try:
            self._check(a, b)
        except Error as error:
            refuse(REDISTRIBUTE.name, self._peers, error)
        run(REDISTRIBUTE, self._peers, (), (a, b))
        return b

    def _describe(self, state: dict[Any, Any], a: DistArray, b: DistArray) -> Invocation:
        with named(REDISTRIBUTE.name):
            self._check(a, b)
        return Invocation(REDISTRIBUTE, self._peers, (), (a, b))

    def _check(self, a: DistArray, b: DistArray) -> None:
        for side, x, layout in (("source", a, self._layouts[0]), ("target", b, self._layouts[1])):
            _check_distributed(x, side)
            if peers_of(x.comm) is not self._peers:
                raise BadValue(f"the {side} belongs to another communicator than the plan")
            if x.dtype != self._dtype or x._whole.device is not self._device:
                raise BadType(f"the {side} is {x}, and the plan is for {self._dtype} on {self._device}")
            if x._layout.key != layout.key:
                has, needs = x._layout.facts(), layout.facts()
                name = next(name for name in has if has[name] != needs[name])
                raise BadValue(
                    f"the {side} has {name}={has[name]}, and the plan is for {needs[name]}: "
                    "make it with dg.zeros_like, or use .inverse for the way back"
                )
        if b._through:
            raise BadValue("the target is a copy of some cells: select them with slices of positive step")

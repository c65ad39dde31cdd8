"""Plans: an operation's memory and steps, written once and then run, started or recorded."""

from distgpu.plan._cache import PlanCache
from distgpu.plan._call import Call, Prepared, model_of
from distgpu.plan._dense import densely
from distgpu.plan._ghosts import OWNED, Debug, Exchanged, Ghosts, Wrote, ghosts_at
from distgpu.plan._invoke import Work, begin, record, refuse, repeat, run, stage, start
from distgpu.plan._operation import Claim, Invocation, Mode, Number, Operation, Options, Varying, recordable
from distgpu.plan._pinned import BLOCK_BYTES, Lease
from distgpu.plan._plan import Plan
from distgpu.plan._rearrange import Rearrange, Strided
from distgpu.plan._region import Bound, Region, Slot, argument, fixed, pinned, scalar, scratch, table
from distgpu.plan._spans import Span, new_span, observers, open_span
from distgpu.plan._steps import (
    Awaited,
    Copy,
    Entry,
    HostStep,
    Launch,
    Need,
    Queued,
    Shortcut,
    Step,
    Task,
    Zero,
    reached,
)

"""The loop around a `Kernel`'s body: its source text, and its launch shape in each dialect."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from distgpu.backends import Device, Extent
from distgpu.kernel._c_text import OWN_PREFIX, with_own_names
from distgpu.kernel._parameters import INDICES, TYPE_WORDS, Declaration, c_name
from distgpu.kernel._program import define_lines, paste_includes

_HOST_RUN = 4096
"""Iterations of the last index in one group on the host: DG_RUN in loop.c."""

_GPU_THREADS = 256
_GPU_GROUPS = ((1 << 31) - 1, 65535, 65535)

_READ_ONLY_LOAD = re.compile(r"restrict|__ldg|\.nc\b")
"""Text that may lead to a load through a GPU's read-only cache: see early.h."""


def _is_plain(code: str, parameters: Sequence[Declaration]) -> bool:
    """Whether the text shows that no variable lies in memory: none is subscripted or pointed to."""
    names = "|".join(parameter.name for parameter in parameters)
    return not re.search(r"[\[&#]", re.sub(rf"\b({names})\s*\[|&&", "", code))


def loop_source(
    dialect: str,
    name: str,
    parameters: Sequence[Declaration],
    body: str,
    preamble: str,
    defines: Mapping[str, Any],
    axes: int,
) -> str:
    """The body as the function `dg_body`, inside loop.c, loop.cu or loop.cl."""
    declared, received, passed, accessors = [], [], [], []
    for number, parameter in enumerate(parameters):
        element, outer = c_name(parameter.dtype), f"dg_argument{number}"
        if parameter.is_array:
            element = f"const {element}" if parameter.const else element
            declared.append(f"{element}* {parameter.name}")
            received.append(f"DG_ARRAY({element}) {outer}")
            passed.append(f"DG_POINTER({element}, {outer})")
        elif parameter.stored is not None:
            stored = f"const {c_name(parameter.stored)}"
            declared.append(f"const {element} {parameter.name}")
            received.append(f"DG_ARRAY({stored}) {outer}")
            # An integer becomes a float by way of a double, as it does when Python passes it.
            widened = "(double)" * (parameter.dtype.kind == "f" and parameter.stored.kind != "f")
            load = f"dg_from_{parameter.stored.name}" * parameter.stored.name.endswith("float16")
            passed.append(f"({element}){widened}{load}(*DG_POINTER({stored}, {outer}))")
        else:
            declared.append(f"const {element} {parameter.name}")
            received.append(f"{'uint8_t' if element == 'bool' else element} {outer}")
            passed.append(outer)
        strides = [f"dg_{parameter.name}_stride{axis}" for axis in range(parameter.axes)]
        declared += [f"const int64_t {stride}" for stride in strides]
        received += [f"int64_t {stride}" for stride in strides]
        if strides:
            passed += [*strides[:-1], f"DG_LAST_STRIDE({strides[-1]})"]
            indices = [f"dg_{axis}" for axis in range(parameter.axes)]
            offset = " + ".join(
                f"({index}) * {stride}" for index, stride in zip(indices, strides, strict=True)
            )
            accessors.append(f"#define {parameter.name}({', '.join(indices)}) {parameter.name}[{offset}]\n")
    last_strides = [f"dg_{p.name}_stride{p.axes - 1} == 1" for p in parameters if p.axes]
    # The user's defines come after the headers and end before the loop, which may use their names.
    seen: set[Any] = set()
    prelude = paste_includes('#include "prelude.h"', "prelude", seen=seen)
    taken = {*defines, *(parameter.name for parameter in parameters)}
    own = functools.partial(with_own_names, numbers={*TYPE_WORDS, *defines, "void"}, taken=taken)
    users = "\n".join([define_lines(defines), paste_includes(preamble, "preamble", seen=seen, edit=own)])
    pasted_body = paste_includes(body, "body", seen=seen)
    renamed = re.findall(rf"^#define (\w+) {OWN_PREFIX}", users, re.MULTILINE)
    loop = {
        "DG_AXES": axes,
        "DG_ENTRY": f"dg_kernel_{name}",
        "DG_RUN": _HOST_RUN,
        "DG_PARAMETERS": "".join(f", {text}" for text in received),
        "DG_BODY(dg_i, dg_j, dg_k)": f"dg_body({', '.join([*['dg_i', 'dg_j', 'dg_k'][-axes:], *passed])})",
        "DG_PLAIN_BODY": _is_plain(" ".join([preamble, body, *map(str, defines.values())]), parameters),
        "DG_READS_AHEAD": bool(_READ_ONLY_LOAD.search(users + pasted_body)),
        "DG_UNIT_STRIDES": f"({' && '.join(last_strides) or 1})",
    }
    signature = ", ".join([*(f"const int64_t {index}" for index in INDICES[:axes]), *declared])
    return "\n".join(
        [
            prelude,
            users,
            "".join(accessors),
            f'#line 1 "parameters"\nDG_FN void dg_body({signature}) {{',
            f"{pasted_body}\n}}\nDG_END_OF_USER_CODE",
            "".join(f"#undef {key.partition('(')[0]}\n" for key in (*defines, *renamed)),
            define_lines(loop),
            paste_includes(f'#include "loop.{dialect}"', "loop", seen=seen),
        ]
    )


def line_shape(device: Device) -> tuple[int, int]:
    """For a loop over one axis: the iterations in a group, and the most in a launch."""
    run = _HOST_RUN if device.dialect == "c" else _GPU_THREADS
    return run, run * min(_GPU_GROUPS[0], device.most_threads // run)


@functools.lru_cache(1024)
def loop_shape(device: Device, lengths: tuple[int, ...]) -> tuple[Extent, Extent]:
    """Groups and threads for a loop over three lengths, the last the fastest."""
    if device.dialect == "c":
        runs = -(-lengths[2] // _HOST_RUN)
        return (math.prod(lengths[:2]) * runs, 1, 1), (min(lengths[2], _HOST_RUN), 1, 1)
    # Threads that a thin last axis cannot use go to the axes before it. Hardware allows 64 along z.
    threads, left = [], _GPU_THREADS
    for length, most in zip(reversed(lengths), (_GPU_THREADS, _GPU_THREADS, 64), strict=True):
        threads.append(min(left, most, 1 << max(length - 1, 0).bit_length()))
        left //= threads[-1]
    limits = (min(_GPU_GROUPS[0], device.most_threads // threads[0]), *_GPU_GROUPS[1:])
    x, y, z = (min(-(-n // t), most) for n, t, most in zip(reversed(lengths), threads, limits, strict=True))
    return (x, y, z), (threads[0], threads[1], threads[2])

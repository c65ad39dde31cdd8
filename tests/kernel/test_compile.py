"""Every area's kernels compile for NVIDIA and AMD GPUs, which needs neither a GPU nor its driver."""

import functools
import importlib
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import distgpu as dg
from distgpu.kernel import _program
from tests.kernel.offline import failure, hiprtc_library, toolchain

pytestmark = pytest.mark.once

PACKAGE = Path(dg.__file__).parent.resolve()
AREAS = sorted(path.parent.name for path in Path(__file__).parents[1].glob("*/programs.py"))
# The backends lie below `Program`, and their own tests run these.
BELOW_PROGRAMS = {PACKAGE / "backends/_sycl/strided.cl"}


@functools.cache
def programs_of(area):
    return list(dict.fromkeys(importlib.import_module(f"tests.{area}.programs").programs()))


@pytest.fixture(params=["sm_90", "gfx90a", "gfx1030"])
def target(request, need):
    if request.param.startswith("sm_"):
        need("cuda.pathfinder")
    elif not hiprtc_library():
        (pytest.fail if os.environ.get("DISTGPU_TEST_ALL") else pytest.skip)("needs hipRTC (Debian's hipcc)")
    return request.param


@pytest.fixture(scope="module")
def workers():
    """Processes of their own, since hipRTC takes one thread at a time, and brings its own LLVM."""
    with ProcessPoolExecutor(min(os.cpu_count(), 8), multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("area", AREAS)
def test_kernels_compile(area, target, workers):
    sources = [(each.source("cu"), each.name) for each in programs_of(area)]
    assert sources
    if target == "gfx1030":  # It is there for its narrower wavefront, so one type of each kernel will do.
        sources = {name: (source, name) for source, name in sources if "DG_LANES" in source}.values()
    jobs = [workers.submit(failure, target, *pair) for pair in sources]
    failures = [job.result() for job in jobs if job.result()]
    assert not failures, "\n\n".join(failures)


def test_an_error_shows_the_users_line(target, workers):
    program = dg.Kernel("float* x", "x[i] = 1;\nx[i] += missing_name;")._program(1)
    message = workers.submit(failure, target, program.source("cu"), program.name).result()
    assert re.search(r"body[:(]2", message)
    assert "x[i] += missing_name;" in message


@pytest.mark.parametrize(
    ("architecture", "preamble", "early"),
    [
        ("sm_90", "DG_FN float load(const float* x) { return *x; }", True),
        ("sm_80", "DG_FN float load(const float* x) { return *x; }", False),
        ("sm_90", "DG_FN float load(const float* restrict x) { return *x; }", False),
        ("sm_90", "#define load __ldg", False),
    ],
)
def test_only_a_kernel_that_surely_waits_may_start_early(architecture, preamble, early, need):
    need("cuda.pathfinder")
    program = dg.Kernel("const float* x, float* y", "y[i] = load(x + i);", preamble=preamble)._program(1)
    assert (b"dg_may_start_early" in toolchain(architecture).compile(program.source("cu"), "k")) == early


def test_every_kernel_source_file_is_reached(monkeypatch):
    reached, read = set(), _program._read
    monkeypatch.setattr(_program, "_read", lambda path: reached.add(path) or read(path))
    for area in AREAS:
        for program in programs_of(area):
            for dialect in ("c", "cu", "cl"):
                program.source(dialect)
    files = {path for suffix in ("h", "c", "cu", "cl") for path in PACKAGE.rglob(f"*.{suffix}")}
    missed = sorted(str(path.relative_to(PACKAGE)) for path in files - reached - BELOW_PROGRAMS)
    assert not missed, f"no tests/*/programs.py reaches {', '.join(missed)}"

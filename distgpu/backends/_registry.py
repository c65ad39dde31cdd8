"""Which backends this process can use, and opening their devices. Nothing is imported until asked for."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import operator
import os
from typing import Any

from distgpu._errors import BadValue
from distgpu.backends._device import Device
from distgpu.backends._host import HOST

# For each backend: our module, the package under it, and the extras that install that package.
_ACCELERATORS = {
    "cuda": ("_cupy", "cupy", "`cuda12` or `cuda13`"),
    "hip": ("_cupy", "cupy", "`hip` (for ROCm 7)"),
    "sycl": ("_sycl", "dpctl", "`sycl`"),
}
BACKENDS = ("host", *_ACCELERATORS)


def accelerator(backend: str) -> Any:
    """The backend's module, if it has a device here. The error says what is missing."""
    ours, package, extras = _ACCELERATORS[backend]
    if importlib.util.find_spec(package) is None:
        raise BadValue(f"the {backend} backend needs {package}: install distgpu's {extras} extra")
    try:
        module = importlib.import_module(f"distgpu.backends.{ours}")
        count = module.device_count()
    except (ImportError, RuntimeError, OSError) as error:
        reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise BadValue(f"the {backend} backend found no device: {reason}") from error
    if backend != module.BACKEND:
        raise BadValue(f"the installed {package} is for {module.BACKEND}: install distgpu's {extras} extra")
    if not count:
        raise BadValue(f"the {backend} backend found no device")
    return module


@functools.cache
def gpu_module() -> Any:
    """The module for memory that calls itself CUDA's, as ROCm's does too."""
    try:
        return accelerator("hip")
    except BadValue:
        return accelerator("cuda")


def choose_backend(backend: str) -> str:
    """Resolve "auto": DISTGPU_BACKEND, or else the first backend with a GPU, or else the host."""
    source = "backend"
    if backend == "auto":
        backend, source = os.environ.get("DISTGPU_BACKEND", "").strip().lower() or "auto", "DISTGPU_BACKEND"
    if backend in BACKENDS:
        return backend
    if backend != "auto":
        raise BadValue(f"{source} is {backend!r}, and must be one of auto, {', '.join(BACKENDS)}")
    for candidate in _ACCELERATORS:
        try:
            if accelerator(candidate).has_gpu():
                return candidate
        except BadValue:
            continue
    return "host"


def unused_gpus() -> list[str]:
    """For each kind of GPU that this node has a driver for and we cannot use, the reason."""
    reasons = []
    for backend, driver in (("cuda", "/dev/nvidiactl"), ("hip", "/dev/kfd")):
        try:
            if os.path.exists(driver):
                accelerator(backend)
        except BadValue as error:
            reasons.append(str(error))
    return reasons


def visible_devices(backend: str) -> int:
    return 1 if backend == "host" else int(accelerator(backend).device_count())


def choose_device(backend: str, device: int | str, local_rank: int) -> Device:
    """The device of a resolved backend: "auto" deals the visible ones out to the node's ranks in turn."""
    if isinstance(device, bool) or not (device in ("auto", "current") or hasattr(device, "__index__")):
        raise BadValue(f'device is {device!r}, and must be "auto", "current" or a number')
    module = None if backend == "host" else accelerator(backend)
    count = module.device_count() if module else 1
    if isinstance(device, str):
        ordinal = module.current_ordinal() if module and device == "current" else local_rank % count
    elif not 0 <= (ordinal := operator.index(device)) < count:
        raise BadValue(f"device is {device}, but the {backend} backend sees {count} here, numbered from 0")
    return module.open_device(ordinal) if module else HOST

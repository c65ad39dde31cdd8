"""The compile cache on disk.

An entry is a format tag, the SHA-256 of the binary, and the binary. It appears by one rename, and an
entry that fails its checksum counts as missing. Any trouble with the folder only costs a compilation.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from distgpu.backends import Toolchain

_TAG = b"distgpu kernel 1\n"
_PATIENCE = 30.0
"""Seconds to wait for another rank's compilation of the same kernel."""

_STANDARD = "assert|complex|ctype|errno|fenv|float|inttypes|limits|math|std[a-z]+|string|tgmath|time"
_UNSEEN_HEADER = re.compile(rf"^[ \t]*#[ \t]*include\b(?![ \t]*<({_STANDARD})\.h>)", re.MULTILINE)
"""One that only the compiler finds, so that the source does not show when it has been edited."""


def cache_folder() -> Path:
    if chosen := os.environ.get("DISTGPU_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "distgpu")


def cache_error() -> str | None:
    """Why nothing can be written to the cache, if that is so."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        return f"{cache_folder()}: {error.strerror}"
    return None


def entry_count() -> int:
    return sum(1 for _ in cache_folder().glob("*.bin"))


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    binary = entry[len(_TAG) + 32 :]
    return binary if entry.startswith(_TAG + hashlib.sha256(binary).digest()) else None


def _write(path: Path, binary: bytes) -> None:
    temporary = path.with_name(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        try:
            temporary.write_bytes(_TAG + hashlib.sha256(binary).digest() + binary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Let one rank compile while the others wait, where the file system has locks. Nothing relies on it."""
    lock = path.with_suffix(".lock")
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(lock.open("ab"))
            deadline = time.monotonic() + _PATIENCE
            while time.monotonic() < deadline and _read(path) is None:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.02)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock.unlink()


def compiled(toolchain: Toolchain, source: str, name: str) -> bytes:
    """The binary for `source`, from the cache if it is there."""
    if _UNSEEN_HEADER.search(source):
        return toolchain.compile(source, name)
    key = hashlib.sha256(f"{toolchain.identity}\0{source}".encode()).hexdigest()[:40]
    path = cache_folder() / f"{name[:64]}-{key}.bin"
    binary = _read(path)
    if binary is None:
        with _turn(path):
            binary = _read(path)
            if binary is None:
                binary = toolchain.compile(source, name)
                _write(path, binary)
    return binary

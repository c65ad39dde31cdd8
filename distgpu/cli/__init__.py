"""The `distgpu` command.

A sub-command is a module, listed in `_COMMANDS`, with:

- a docstring, whose first line is its entry in `--help`;
- `add_arguments(parser)`; `--backend` and `--json` are added for it;
- `run(args) -> int | None`, which every rank calls and which may return an exit status. It starts MPI with
  `distgpu.init(args.backend)`, prints through `_output.report`, and raises `distgpu.Error` for a mistake.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from types import ModuleType

import distgpu
from distgpu.cli import _bench, _convert, _doctor, _fhe, _info, _inspect, _relocate, _scan, _warm
from distgpu.cli._arguments import Parser
from distgpu.cli._output import MISTAKE, complain, plain_warnings

__all__ = ["main"]

_COMMANDS: dict[str, ModuleType] = {
    "inspect": _inspect,
    "convert": _convert,
    "relocate": _relocate,
    "scan": _scan,
    "fhe": _fhe,
    "info": _info,
    "doctor": _doctor,
    "bench": _bench,
    "warm": _warm,
}
_INTERRUPTED, _UNREAD = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line on every rank, and return its exit status."""
    try:
        args = _parser().parse_args(argv)
        with plain_warnings():
            return _COMMANDS[args.command].run(args) or 0
    except (distgpu.Error, UserWarning) as error:
        complain(error)
        return MISTAKE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _UNREAD


def _parser() -> Parser:
    parser = Parser(
        prog="distgpu", description="Run alone, or on several ranks with mpiexec -n N distgpu ..."
    )
    parser.add_argument("--version", action="version", version=f"distgpu {distgpu.__version__}")
    _add_backend(parser, default="auto")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        # No default here: it would overwrite a --backend given before the sub-command.
        _add_backend(command, default=argparse.SUPPRESS)
        command.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    return parser


def _add_backend(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--backend",
        default=default,
        metavar="NAME",
        help="auto, host, cuda, hip or sycl (default: $DISTGPU_BACKEND, else a GPU if there is one)",
    )

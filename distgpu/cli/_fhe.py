"""Make TFHE keys, and encrypt, compress, decompress and decrypt lists of integers."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import distgpu
from distgpu import fhe
from distgpu._errors import BadValue, Error, file_errors, named
from distgpu.cli._output import Figures, counted, report
from distgpu.comm import Communicator, allgather_objects, broadcast_object, collectively
from distgpu.fhe import encode, holdings
from distgpu.files import check_writable, warn_of_name, write_file

T = TypeVar("T")

_SETS = {"default": fhe.DEFAULT, "multibit": fhe.DEFAULT_MULTIBIT, "gaussian": fhe.DEFAULT_GAUSSIAN}
_KEY_FILES = ("secret.key", "compression.key", "decompression.key")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(call: Callable[..., Figures], **files: str) -> argparse.ArgumentParser:
        one = actions.add_parser(call.__name__[1:], help=call.__doc__, description=call.__doc__)
        one.set_defaults(call=call)
        for name, meaning in files.items():
            one.add_argument(name, metavar=name.upper(), help=meaning)
        # No defaults: they would overwrite what was given before the action.
        one.add_argument("--backend", default=argparse.SUPPRESS, metavar="NAME", help="as for distgpu itself")
        one.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        return one

    keygen = action(_keygen, folder=f"where to write {', '.join(_KEY_FILES)}")
    keygen.add_argument(
        "--parameters",
        default="default",
        metavar="SET",
        help=f"{', '.join(_SETS)}, or a JSON file of the fields of fhe.Parameters (default: default)",
    )
    keygen.add_argument("--force", action="store_true", help="replace keys that exist")
    encrypt = action(_encrypt, key="the secret key", output="the ciphertexts to write")
    encrypt.add_argument(
        "values", nargs="*", metavar="TYPE:VALUE", help="such as uint8:200 int64:-5 bool:true"
    )
    encrypt.add_argument("--from", dest="source", metavar="FILE", help="a text file of more such values")
    compress = action(_compress, key="the compression key", input="ciphertexts", output="the list to write")
    compress.add_argument("--tfhe-rs", action="store_true", help="write tfhe-rs's bytes, with no header")
    decompress = action(
        _decompress, key="the decompression key", input="a compressed list", output="the ciphertexts to write"
    )
    decompress.add_argument("--items", type=_indices, metavar="I,J,...", help="counted from 0 (default: all)")
    action(_decrypt, key="the secret key", input="ciphertexts")


def _indices(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,18}(,[0-9]{1,18})*", text):
        raise argparse.ArgumentTypeError(f"must be item numbers such as 2,0, not {text!r}")
    return [int(number) for number in text.split(",")]


def run(args: argparse.Namespace) -> None:
    comm = distgpu.init(args.backend if args.call in (_compress, _decompress) else "host")
    if "output" in args:
        _check_output(comm, args)
    began = time.perf_counter()
    figures = {"action": args.action, **args.call(comm, args), "seconds": time.perf_counter() - began}
    report(comm, figures, _render, args.json)


def _check_output(comm: Communicator, args: argparse.Namespace) -> None:
    """Arguments in the wrong order must not cost a key, without which the data is lost."""
    check_writable(comm, args.output)
    with collectively(comm, "fhe"):
        if comm.rank == 0 and os.path.exists(args.output):
            with suppress(OSError):
                if os.path.samefile(args.key, args.output):
                    raise BadValue(f"{args.output} is the key: name another output")
            if str(found := holdings(args.output)).endswith(" key"):
                raise BadValue(f"{args.output} holds a {found}: name another output")


def _on_root(comm: Communicator, work: Callable[[], T]) -> T | None:
    failure = result = None
    if comm.rank == 0:
        try:
            result = work()
        except (Error, UserWarning) as error:
            failure = str(error)
    if failure := broadcast_object(comm, failure):
        raise BadValue(failure)
    return result


def _share(comm: Communicator, things: Sequence[T]) -> Sequence[T]:
    return things[len(things) * comm.rank // comm.size : len(things) * (comm.rank + 1) // comm.size]


def _text(path: str) -> str:
    with file_errors("read", path), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()


def _parameters(name: str) -> fhe.Parameters:
    if name in _SETS:
        return _SETS[name]
    if not os.path.isfile(name):
        raise BadValue(f"--parameters must be {', '.join(_SETS)} or a JSON file, not {name!r}")
    try:
        fields = json.loads(_text(name))
        return fhe.Parameters(**fields)
    except (ValueError, TypeError, RecursionError) as error:
        raise BadValue(f"{name} is no parameter set: {error}") from None


def _keygen(comm: Communicator, args: argparse.Namespace) -> Figures:
    """Make a secret key and its two public keys."""
    paths = [os.path.join(args.folder, name) for name in _KEY_FILES]

    def generate() -> Figures:
        params = _parameters(args.parameters)
        if not args.force and (taken := [path for path in paths if os.path.lexists(path)]):
            raise BadValue(f"{taken[0]} exists: choose another folder, or replace its keys with --force")
        with file_errors("write", args.folder):
            os.makedirs(args.folder, exist_ok=True)
        secret = fhe.SecretKey.generate(params)
        keys: list[Any] = [secret, secret.compression_key(), secret.decompression_key()]
        # The secret key last, so that a full disk leaves the former one.
        for key, path in reversed(list(zip(keys, paths, strict=True))):
            key.save(path)
        files = {path: os.path.getsize(path) for path in paths}
        return {"key_id": secret.key_id, "parameters": dataclasses.asdict(params), "files": files}

    return _on_root(comm, generate) or {}


def _value(number: int, text: str, modulus: int) -> tuple[int, str]:
    name, _, digits = text.partition(":")
    try:
        truth = {"false": 0, "true": 1}.get(digits.lower()) if name == "bool" else None
        value = int(digits, 16 if "x" in digits.lower() else 10) if truth is None else truth
    except ValueError:
        raise BadValue(f"item {number} is not TYPE:VALUE, such as uint8:200, int64:-5 or bool:true") from None
    with named(f"item {number}"):
        encode(value, name, modulus)
    return value, name


def _secret_key(comm: Communicator, args: argparse.Namespace) -> fhe.SecretKey:
    """Each rank reads it, since a secret is not sent."""
    with collectively(comm, args.action) as facts:
        secret = fhe.SecretKey.load(args.key)
        facts["the contents of KEY"] = secret.key_id
        facts.update(dataclasses.asdict(secret.params))
    return secret


def _encrypt(comm: Communicator, args: argparse.Namespace) -> Figures:
    """Encrypt integers and booleans."""
    listed = broadcast_object(comm, _on_root(comm, lambda: _text(args.source).split() if args.source else []))
    secret = _secret_key(comm, args)
    with collectively(comm, "encrypt"):
        if not (args.values or args.source):
            raise BadValue("give values such as uint8:200, or a file of them with --from")
        values = [_value(*pair, secret.params.message_modulus) for pair in enumerate(args.values + listed)]
        items = [secret.encrypt(*value) for value in _share(comm, values)]
    return _saved(comm, args.output, items)


def _saved(comm: Communicator, path: str, items: list[fhe.Ciphertext]) -> Figures:
    fhe.save_items(comm, path, items)
    counts = allgather_objects(comm, (len(items), sum(len(item.degrees) for item in items)))
    count, blocks = map(sum, zip(*counts, strict=True))
    return {"items": count, "blocks": blocks, "files": {path: _on_root(comm, lambda: os.path.getsize(path))}}


def _compress(comm: Communicator, args: argparse.Namespace) -> Figures:
    """Pack ciphertexts into a compressed list."""
    key = fhe.broadcast_key(comm, _on_root(comm, lambda: fhe.CompressionKey.load(args.key)))
    packed = fhe.compress(comm, key, fhe.load_items(comm, args.input))

    def save() -> Figures:
        before = os.path.getsize(args.input)
        if args.tfhe_rs:
            warn_of_name(args.output, "tfhe-rs's bytes", ".bin")
            write_file(args.output, [packed.to_bytes()])
        else:
            packed.save(args.output)
        after = os.path.getsize(args.output)
        return {"files": {args.output: after}, "ratio": before / after}

    return {"items": len(packed), "blocks": packed.block_count, **(_on_root(comm, save) or {})}


def _decompress(comm: Communicator, args: argparse.Namespace) -> Figures:
    """Unpack items of a compressed list, ready to compute on."""
    with collectively(comm, "decompress") as facts:
        packed = fhe.CompressedList.load(args.input)
        facts["the contents of INPUT"] = packed._digest, packed.key_id
    key = fhe.broadcast_key(comm, _on_root(comm, lambda: fhe.DecompressionKey.load(args.key)))
    wanted = range(len(packed)) if args.items is None else args.items
    return _saved(comm, args.output, fhe.decompress(comm, key, packed, _share(comm, wanted)))


def _decrypt(comm: Communicator, args: argparse.Namespace) -> Figures:
    """Print the values of ciphertexts, in the form that encrypt takes."""
    secret = _secret_key(comm, args)
    items = fhe.load_items(comm, args.input)
    with collectively(comm, "decrypt"):
        values = [{"type": item.type, "value": secret.decrypt(item)} for item in items]
    return {"values": [value for some in allgather_objects(comm, values) for value in some]}


def _render(figures: Figures) -> Iterator[str]:
    if figures["action"] == "decrypt":
        if figures["values"]:
            yield "\n".join(f"{x['type']}:{str(x['value']).lower()}" for x in figures["values"])
        return
    if "items" in figures:
        work = f"{counted(figures['items'], 'item')} ({counted(figures['blocks'], 'block')})"
        yield f"{figures['action'].capitalize()}ed {work} in {figures['seconds']:.2f} s"
    for path, size in figures["files"].items():
        saving = f", {figures['ratio']:,.0f} times smaller" if "ratio" in figures else ""
        yield f"Wrote {path}: {size:,} bytes{saving}"

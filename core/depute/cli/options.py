"""The argument --option BACKEND.KEY=VALUE, which every command that exports or runs takes."""

import argparse
import contextlib
import json
import os
from collections.abc import Collection, Iterator
from typing import Any

from depute import plugins
from depute.errors import InputError
from depute.plugins.options import VARIABLE, from_command_line, parsed


def add_option_argument(parser: argparse.ArgumentParser, *, exports: bool = False) -> None:
    parser.add_argument(
        "--option",
        action="append",
        default=[],
        metavar="BACKEND.KEY=VALUE",
        help="set an option that `depute backends BACKEND` lists; may be repeated",
    )
    parser.set_defaults(exports=exports)


def _by_stage(texts: list[str], exports: bool) -> dict[str, Any]:
    """Sort the options into those for export and those for loading. One key may be both."""
    from depute.runtime.adapter import run_options

    stages: dict[str, Any] = {"export": {}, "run": {}}
    for text in texts:
        name, equals, value = text.partition("=")
        backend, dot, key = name.partition(".")
        if not (equals and dot):
            raise InputError(f"--option takes BACKEND.KEY=VALUE, not {text!r}")
        info = plugins.find(backend)
        at_export, at_run = list(info.export_options), run_options(info)
        is_for_export = any(option.name == key for option in at_export)
        # A backend that declares no run-time options checks them itself, when it is opened.
        is_for_run = not is_for_export if at_run is None else any(o.name == key for o in at_run)
        if not is_for_run and not is_for_export:
            parsed(info.name, at_export + (at_run or []), {key: value})
        if not is_for_run and not exports:
            raise InputError(f"{name} takes effect at export, and this command exports nothing")
        if is_for_export and exports:
            parsed(info.name, at_export, {key: value})
            stages["export"].setdefault(info.name, {})[key] = value
        if is_for_run:
            if at_run is not None:
                typed = parsed(info.name, at_run, {key: value})[key]
                value = str(typed).lower() if isinstance(typed, bool) else str(typed)
            stages["run"].setdefault(info.name, {})[key] = value
    return stages


@contextlib.contextmanager
def applied(arguments: argparse.Namespace) -> Iterator[None]:
    """Within the block, apply --option to partitioners created by name and to loaded files."""
    if not getattr(arguments, "option", None):
        yield
        return
    os.environ[VARIABLE] = json.dumps(_by_stage(arguments.option, arguments.exports))
    try:
        yield
    finally:
        del os.environ[VARIABLE]


def refuse_unused(backends: Collection[str]) -> None:
    """Raise if there are export options for a backend that the command does not export with."""
    for name, given in from_command_line("export").items():
        is_used = not {name, "auto", *plugins.find(name).ids}.isdisjoint(backends)
        # A key that is also a run-time option still has an effect.
        if not is_used and (unused := given.keys() - from_command_line("run").get(name, {}).keys()):
            raise InputError(
                f'{name}.{min(unused)} takes effect at export, but "{name}" is not among the '
                "partitioners. Name it there, or drop the option"
            )

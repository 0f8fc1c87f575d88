"""List the installed backends, or show one backend's options and devices."""

import argparse
import textwrap
from typing import Any

from depute import plugins
from depute.cli.common import add_json, print_json
from depute.report import printable, table

# The fields of BackendInfo that are listed, with their values for a plugin that failed to load.
_UNKNOWN: dict[str, Any] = {"version": None, "ids": [], "level": None, "default": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the backend to show in full")
    add_json(parser)


def _summary(info: plugins.BackendInfo) -> dict[str, Any]:
    from depute.runtime.adapter import why_not_runnable

    why = why_not_runnable(info)
    fields = {key: getattr(info, key) for key in ("name", *_UNKNOWN)}
    return fields | {"ids": list(info.ids), "available": why is None, "problem": why}


def _runs_here(backend: dict[str, Any]) -> str:
    return f"yes, {backend['level']}" if backend["available"] else f"no: {backend['problem']}"


def _show(info: plugins.BackendInfo, as_json: bool) -> None:
    from depute.runtime.adapter import native_plugin, run_options

    backend = _summary(info)
    devices = native_plugin(info).devices() if backend["available"] else {}
    stages = {"export": info.export_options, "run": run_options(info) or ()}
    options = [(stage, option) for stage, declared in stages.items() for option in declared]
    if as_json:
        listed = [
            vars(option) | {"type": option.type.__name__, "stage": stage}
            for stage, option in options
        ]
        return print_json(backend | {"options": listed, "devices": devices})
    print(printable(f"{info.name} {info.version}. Runs here: {_runs_here(backend)}"))
    if devices:
        print(f"\n{table([['device', 'description'], *devices.items()])}")
    for stage, option in options:
        title = f"--option {info.name}.{option.name}, at {stage} time: {option.values}"
        print(f"\n{printable(title)}")
        print(textwrap.indent(textwrap.fill(printable(option.help), 96), "    "))
    if not options:
        print("\nIt declares no options.")


def run(arguments: argparse.Namespace) -> int:
    if arguments.name:
        _show(plugins.find(arguments.name), arguments.json)
        return 0
    found = [_summary(info) for info in plugins.installed().values()]
    for name, why in plugins.broken().items():
        found.append({"name": name, **_UNKNOWN, "available": False, "problem": why})
    if arguments.json:
        print_json(found)
    elif not found:
        print('No backend is installed, so only the portable kernels run. Try the extra "xnnpack".')
    else:
        rows = [
            [
                backend["name"] + " (default)" * backend["default"],
                backend["version"] or "-",
                ", ".join(backend["ids"]) or "-",
                _runs_here(backend),
            ]
            for backend in found
        ]
        print(table([["backend", "version", "ids in files", "runs here"], *rows]))
    return 0

"""List the installed backends, and whether each can run on this machine."""

import argparse
from typing import Any

from depute import plugins
from depute.cli.common import add_json, print_json
from depute.report import table

# The fields of BackendInfo that are listed, with their values for a plugin that failed to load.
_UNKNOWN: dict[str, Any] = {"version": None, "ids": [], "level": None, "default": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from depute.runtime.adapter import why_not_runnable

    found: list[dict[str, Any]] = []
    for info in plugins.installed().values():
        why = why_not_runnable(info)
        fields = {key: getattr(info, key) for key in ("name", *_UNKNOWN)}
        found.append(fields | {"ids": list(info.ids), "available": why is None, "problem": why})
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
                f"yes, {backend['level']}" if backend["available"] else f"no: {backend['problem']}",
            ]
            for backend in found
        ]
        print(table([["backend", "version", "ids in files", "runs here"], *rows]))
    return 0

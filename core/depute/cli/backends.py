"""List the installed backends, and whether each can run here."""

import argparse
from typing import Any

from depute import plugins
from depute.cli.common import add_json, print_json
from depute.report import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from depute.runtime.adapter import why_not_runnable

    found: list[dict[str, Any]] = []
    for info in plugins.installed().values():
        why = why_not_runnable(info)
        found.append(
            {
                "name": info.name,
                "version": info.version,
                "ids": list(info.ids),
                "level": info.level,
                "default": info.default,
                "available": why is None,
                "problem": why,
            }
        )
    unknown: dict[str, Any] = {
        "version": None,
        "ids": [],
        "level": None,
        "default": False,
        "available": False,
    }
    found += [{"name": name, **unknown, "problem": why} for name, why in plugins.broken().items()]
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

"""Check a backend against PyTorch and the rules of the plugin contract."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from depute._files import write_text
from depute.errors import InputError

# The exit status if the backend cannot run here. 1 means that it failed, and 2 a usage error.
_ABSENT = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="an installed backend")
    add(
        "-k",
        "--only",
        action="append",
        default=[],
        metavar="CASES",
        help='run only these, such as conv2d, model/mlp, rule or "*/quantized"; may be repeated',
    )
    add("--scripts", type=Path, metavar="FOLDER", help="where to write scripts to rerun failures")
    add("--timeout", type=float, metavar="SECONDS", help="per case; default: 60, or 600 if slow")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print every case as JSON")
    output.add_argument("--op-table", action="store_true", help="print the ops in Markdown")
    output.add_argument("-v", "--verbose", action="store_true", help="list every case")


def run(arguments: argparse.Namespace) -> int:
    from depute.plugins import conformance
    from depute.report import table

    progress = _show_progress if sys.stderr.isatty() else None
    results = conformance.run(
        arguments.name, only=arguments.only, timeout=arguments.timeout, progress=progress
    )
    if arguments.json:
        print(json.dumps(results.to_dict(), indent=2))
    elif arguments.op_table:
        print(results.op_table())
        if not results.ok:
            print(results, file=sys.stderr)
    else:
        if arguments.verbose and results.cases:
            rows = [[c.name, c.outcome, c.reason or c.description] for c in results.cases]
            print(table(rows), end="\n\n")
        print(results)
    if results.failed and (arguments.scripts or not arguments.json):
        folder = _write_scripts(results.failed, arguments.scripts)
        print(f"Scripts that reproduce the failures are in {folder}", file=sys.stderr)
    return _ABSENT if results.absent is not None else 0 if results.ok else 1


def _show_progress(result: Any, done: int, total: int) -> None:
    line = f"{done}/{total} {result.name}" if done < total else ""
    failure = f"failed: {result.name}\n" if result.outcome == "failed" else ""
    print(f"\r\x1b[K{failure}{line}", end="", file=sys.stderr, flush=True)


def _write_scripts(failures: list[Any], folder: Path | None) -> Path:
    try:
        folder = folder or Path(tempfile.mkdtemp(prefix="depute-conformance-"))
        folder.mkdir(parents=True, exist_ok=True)
        for failure in failures:
            write_text(folder / f"{failure.name.replace('/', '-')}.py", failure.script)
    except OSError as error:
        raise InputError(f"cannot write the scripts: {error}. Give --scripts another") from error
    return folder

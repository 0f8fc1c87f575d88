"""Check a backend against PyTorch and the rules of the plugin contract."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from depute._files import write_text
from depute.cli.options import add_option_argument, refuse_unused
from depute.errors import InputError
from depute.report import table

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
        help='only these, such as conv2d, model/mlp, graph, rule or "*/quantized"; may be repeated',
    )
    add("--list", action="store_true", help="list the cases instead of running them")
    add_option_argument(parser, exports=True)
    add("--scripts", type=Path, metavar="FOLDER", help="where to write scripts to rerun failures")
    add("--timeout", type=float, metavar="SECONDS", help="per case; default: 60, or 600 if slow")
    add("--graphs", type=int, metavar="N", help="random graphs; default: 500, or 100 if slow")
    add("--variant", default="", metavar="NAME", help="run every case on this chip or precision")
    add("--save", type=Path, metavar="FOLDER", help="write the cases, for depute-run --verify")
    device = parser.add_mutually_exclusive_group().add_argument
    device("--read", type=Path, metavar="FOLDER", help="show what depute-run found in saved cases")
    device("--adb", action="store_true", help="run the cases on the device that adb sees")
    device("--ssh", metavar="HOST", help="run the cases on this host")
    add(
        "--push",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="copy depute-run or a library to the device with the cases; may be repeated",
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print every case as JSON")
    output.add_argument("--op-table", action="store_true", help="print the ops in Markdown")
    output.add_argument("-v", "--verbose", action="store_true", help="list every case")


def run(arguments: argparse.Namespace) -> int:
    from depute.plugins import conformance

    refuse_unused([arguments.name])
    if arguments.list:
        return _list(arguments)
    on_device = arguments.adb or arguments.ssh is not None
    if arguments.push and not on_device:
        raise InputError("--push needs --adb or --ssh")
    if missing := [path for path in arguments.push if not path.is_file()]:
        raise InputError(f"--push: there is no file {missing[0]}")
    if arguments.read:
        if arguments.save:
            raise InputError("give --save or --read, with a run of depute-run --verify between")
        results = conformance.read(arguments.read)
        if results.backend != arguments.name:
            raise InputError(f'{arguments.read} holds the cases of "{results.backend}"')
        return _show(results, arguments)
    settings = {name: getattr(arguments, name) for name in ("only", "timeout", "graphs", "variant")}
    settings["progress"] = _show_progress if sys.stderr.isatty() else None
    if not (on_device or arguments.save):
        return _show(conformance.run(arguments.name, **settings), arguments)
    with tempfile.TemporaryDirectory() as temporary:
        count = conformance.save(arguments.name, folder := arguments.save or temporary, **settings)
        if on_device:
            results = conformance.run_on_device(folder, ssh=arguments.ssh, push=arguments.push)
            return _show(results, arguments)
    print(f"Saved {count} cases in {folder}. Run `depute-run --verify` on it, and then use --read")
    return 0


def _list(arguments: argparse.Namespace) -> int:
    from depute.plugins import conformance

    settings = {name: getattr(arguments, name) for name in ("only", "graphs", "variant")}
    listed = conformance.list_cases(arguments.name, **settings)
    print(json.dumps(listed, indent=2) if arguments.json else table([*listed.items()]))
    return 0


def _show(results: Any, arguments: argparse.Namespace) -> int:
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

"""Export PyTorch models to .pte files, and run and inspect them."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

import depute
from depute.cli import options
from depute.cli.interrupts import interruptible

# Each command is a module in this package, with `add_arguments`, `run` and a docstring as its help.
COMMANDS = (
    "export",
    "run",
    "generate",
    "inspect",
    "profile",
    "bench",
    "strip",
    "backends",
    "conformance",
    "new-backend",
)


def main(words: Sequence[str] | None = None) -> int:
    # Escape characters that the terminal's encoding lacks, instead of failing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(_parse(words))
    except KeyboardInterrupt:
        return 130


def _parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="depute", description=__doc__)
    parser.add_argument("--version", action="version", version=f"depute {depute.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"depute.cli.{name.replace('-', '_')}")
        summary = (module.__doc__ or "").split("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser.parse_args(words)


def _run(arguments: argparse.Namespace) -> int:
    try:
        with interruptible(), options.applied(arguments):
            status = int(arguments.run(arguments))
            sys.stdout.flush()
            return status
    except (depute.Error, OSError, ModuleNotFoundError, MemoryError) as error:
        # A broken pipe, as with `depute ... | head`, needs no message.
        if not isinstance(error, BrokenPipeError):
            print(f"depute {arguments.command}: {str(error) or 'out of memory'}", file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:
        # Discard the unwritten output, or Python would report the error again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1

"""Export PyTorch models to .pte files, and run and inspect them."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import depute

# Each is a module here, with `add_arguments` and `run`, whose docstring is its help.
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
    parser = argparse.ArgumentParser(prog="depute", description=__doc__)
    parser.add_argument("--version", action="version", version=f"depute {depute.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"depute.cli.{name.replace('-', '_')}")
        summary = (module.__doc__ or "").split("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:
        # As under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (depute.Error, OSError, ModuleNotFoundError) as error:
        print(f"depute {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130

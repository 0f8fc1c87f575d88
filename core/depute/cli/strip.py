"""Move module names and source lines out of a .pte file, into a .debug file for profiling."""

import argparse
import os
from pathlib import Path

from depute import _native
from depute.cli.common import refuse_overwriting
from depute.errors import LoadError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file")
    parser.add_argument("-o", "--output", help="the stripped file; by default it replaces FILE")
    parser.add_argument("--debug", metavar="OUT", help="default: the output's name, with .debug")


def _verify(path: str) -> None:
    """Verify the checksum now, because the stripped file's new checksum would hide any damage."""
    try:
        _native.Module(bytearray(os.fsencode(path)), None).verify()
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None


def run(arguments: argparse.Namespace) -> int:
    from depute.devtools.contents import map_file
    from depute.format import pte
    from depute.program import save_apart

    output = arguments.output or arguments.file
    debug = arguments.debug or str(Path(output).with_suffix(".debug"))
    refuse_overwriting(arguments.file, debug)
    _verify(arguments.file)
    save_apart(pte.parse(map_file(arguments.file)), output, None, debug)
    print(f"Wrote {output} and {debug}")
    return 0

"""Move module names and source lines out of a .pte file, into a .debug file for profiling."""

import argparse
import os

from depute.cli.common import refuse_overwriting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file")
    parser.add_argument("-o", "--output", help="the stripped file; by default it replaces FILE")
    parser.add_argument("--debug", metavar="OUT", help="default: the output's name, with .debug")


def run(arguments: argparse.Namespace) -> int:
    from depute.devtools.contents import map_file
    from depute.format import pte
    from depute.program import save_apart

    output = arguments.output or arguments.file
    debug = arguments.debug or os.path.splitext(output)[0] + ".debug"
    refuse_overwriting([arguments.file], debug)
    # Verify the original's checksum, because the stripped file's new one would hide any damage.
    save_apart(pte.parse(map_file(arguments.file, verify_checksum=True)), output, None, debug)
    print(f"Wrote {output} and {debug}")
    return 0

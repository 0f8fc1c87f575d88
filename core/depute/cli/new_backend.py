"""Create a backend project that installs, runs a model and passes the conformance suite."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the project is depute-NAME, in this folder")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--native", action="store_true", help="write the backend's runtime in C++")
    kind("--graph", action="store_true", help="wrap a compiler that takes whole graphs")


def run(arguments: argparse.Namespace) -> int:
    from depute.plugins.scaffold import create

    project = create(arguments.name, Path(), native=arguments.native, graph=arguments.graph)
    print(f"Wrote {project}. To install and check it:\n")
    print(f'  pip install -e "./{project}[test]"\n  depute conformance {arguments.name}')
    return 0

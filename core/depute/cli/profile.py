"""Profile a .pte file, and show its time by op, by module and by backend."""

import argparse
import json

import depute
from depute._files import write_text
from depute.cli.common import add_json, positive, print_json, refuse_overwriting
from depute.cli.inputs import image_settings
from depute.cli.run import add_run_arguments, choose_inputs, load_module


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add = parser.add_argument
    add("--runs", type=positive, default=20, help="default: 20")
    add("--read", metavar="TRACE", help="instead of running, read a depute-run trace or an ETDump")
    add("--debug", metavar="FILE", help="the .debug file of a stripped program")
    add("--top", type=positive, default=20, help="how many rows to show")
    add("--depth", type=positive, help="group modules by this many components of their names")
    add("--csv", metavar="OUT", help="write a CSV file with a row for each op")
    add("--trace", metavar="OUT", help="write a Chrome trace, for Perfetto")
    add("--html", metavar="OUT", help="write an HTML page with the graph and a timeline")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from depute.devtools import read_profile

    sources = arguments.file, arguments.weights, arguments.read, arguments.debug, *arguments.inputs
    refuse_overwriting(sources, arguments.csv, arguments.trace, arguments.html)
    settings = {"method": arguments.method, "debug": arguments.debug}
    if arguments.read and arguments.inputs:
        raise depute.InputError("--read runs nothing, so it takes no inputs")
    if arguments.read:
        profile = read_profile(arguments.read, arguments.file, **settings)
    else:
        module = load_module(arguments)
        images = image_settings(arguments)
        inputs = choose_inputs(module, arguments.method, arguments.inputs, **images)
        profile = module.profile(*inputs, runs=arguments.runs, **settings)
    for path, text in (
        (arguments.csv, profile.to_csv),
        (arguments.trace, lambda: json.dumps(profile.to_trace())),
        (arguments.html, profile.to_html),
    ):
        if path:
            write_text(path, text())
    if arguments.json:
        print_json(profile.to_dict())
    else:
        print(profile.table(arguments.top, depth=arguments.depth))
    return 0

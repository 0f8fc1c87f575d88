"""Show where the time of a .pte file goes: by op, by module and by backend."""

import argparse

import depute
from depute._files import write_text
from depute.cli.common import add_json, positive, print_json, refuse_overwriting
from depute.cli.inputs import image_settings
from depute.cli.run import add_loading_arguments, likely_inputs, loaded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_loading_arguments(parser)
    parser.add_argument("--runs", type=positive, default=20)
    parser.add_argument(
        "--read",
        metavar="TRACE",
        help="instead of running the file, read what `depute-run --trace` wrote, or an ETDump",
    )
    parser.add_argument("--debug", metavar="FILE", help="its debug information, if it is stripped")
    parser.add_argument("--top", type=positive, default=20, help="how many rows to show")
    parser.add_argument("--depth", type=positive, help="total modules at this depth")
    parser.add_argument("--csv", metavar="OUT", help="write a row for each op")
    parser.add_argument("--trace", metavar="OUT", help="write a Chrome trace, for Perfetto")
    parser.add_argument("--html", metavar="OUT", help="write a page with the graph and a timeline")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    import json

    from depute.devtools import read_profile

    for source in filter(None, (arguments.file, arguments.read)):
        refuse_overwriting(source, arguments.csv, arguments.trace, arguments.html)
    settings = {"method": arguments.method, "debug": arguments.debug}
    if arguments.read and arguments.inputs:
        raise depute.InputError("--read runs nothing, so it takes no inputs")
    if arguments.read:
        profile = read_profile(arguments.read, arguments.file, **settings)
    else:
        module = loaded(arguments)
        inputs = likely_inputs(
            module, arguments.method, arguments.inputs, **image_settings(arguments)
        )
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

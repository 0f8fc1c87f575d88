"""Show a .pte file's methods, size, and where each op runs. This needs no backend."""

import argparse
from typing import Any

from depute._files import write_text
from depute.cli.common import add_json, print_json, refuse_overwriting
from depute.report import printable, readable_size, report_from_dict, shortened, table

_MAX_STATE_SHOWN = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file")
    parser.add_argument("--html", metavar="OUT", help="write an HTML page with the graph")
    parser.add_argument("--debug", metavar="FILE", help="the .debug file of a stripped program")
    add_json(parser)


def _method(method: dict[str, Any]) -> str:
    rows = [["", "name", "type"]]
    for side in ("inputs", "outputs"):
        for index, value in enumerate(method[side]):
            rows.append([f"{side[:-1]} {index}", value["name"], shortened(value["type"])])
    lines = [table(rows), *(f"needs {printable(text)}" for text in method["conditions"])]
    lines += [f"state {printable(name)}" for name in method["state"][:_MAX_STATE_SHOWN]]
    if (more := len(method["state"]) - _MAX_STATE_SHOWN) > 0:
        lines.append(f"and {more} more of state; --json lists all")
    calls = {**method["delegates"], **method["kernels"]}
    if calls:
        lines += ["", table([["calls", "of"], *([count, name] for name, count in calls.items())])]
    alternative = f" (alternative {method['alternative']})" * bool(method["alternative"])
    title = f"method {printable(method['name'])}{alternative}"
    title += f", {readable_size(method['planned_bytes'])} planned"
    title += f", with {readable_size(method['state_bytes'])} of state" * bool(method["state_bytes"])
    return "\n  ".join([title, *"\n".join(lines).split("\n")])


def _write_page(arguments: argparse.Namespace) -> int:
    from depute.devtools import contents, method_info, page

    refuse_overwriting([arguments.file, arguments.debug], arguments.html)
    data = contents.map_file(arguments.file)
    found = method_info.read_methods(data, arguments.file, arguments.debug)
    write_text(arguments.html, page.render(list(found.values())))
    if arguments.json:
        print_json(contents.contents_of(arguments.file))
    else:
        print(f"Wrote {arguments.html}")
    return 0


def run(arguments: argparse.Namespace) -> int:
    from depute.devtools.contents import contents_of

    if arguments.html:
        return _write_page(arguments)
    contents = contents_of(arguments.file)
    if arguments.json:
        print_json(contents)
        return 0
    parts = ", ".join(f"{part} {readable_size(n)}" for part, n in contents["parts"].items() if n)
    print(f"{arguments.file}: {readable_size(contents['bytes'])}{f' ({parts})' * bool(parts)}")
    print(f"written by {printable(contents['writer'])}")
    if contents["needs_weights"]:
        print("its weights are in a separate .ptd file")
    for method in contents["methods"]:
        print(f"\n{_method(method)}")
    for index, saved in enumerate(contents["reports"]):
        title = f" of alternative {index}" * (len(contents["reports"]) > 1)
        print(f"\nExport report{title}:\n{report_from_dict(saved)}")
    return 0

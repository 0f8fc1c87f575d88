"""Export a model to a .pte file."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

import depute
from depute import plugins
from depute.cli.common import add_json, all_arrays, print_json, progress
from depute.report import readable_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        help="a .pt2 file from torch.export.save; MODULE:FUNCTION or FILE.py:FUNCTION, which "
        "returns (model, example_inputs); or hf:REPO, a transformers model on the hub or in a folder",
    )
    parser.add_argument("-o", "--output", help="the .pte file; by default named after the source")
    parser.add_argument("--weights", metavar="FILE", help="put the weights in this .ptd file")
    parser.add_argument(
        "-p",
        "--partitioners",
        metavar="NAMES",
        help='backends in order of preference, with commas; or "auto"; or "none" for the portable '
        "kernels alone. Default: the installed backends that are defaults",
    )
    parser.add_argument("--strict", action="store_true", help="fail if any op falls back")
    parser.add_argument("--runtime", choices=("depute", "executorch"), default="depute")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="FILE",
        help="a .npy or .npz file of example inputs, to use instead; may be repeated",
    )
    parser.add_argument("--no-check", action="store_true", help="skip the comparison with PyTorch")
    add_json(parser)


def _partitioners(arguments: argparse.Namespace) -> list[Any]:
    from depute.compiler.choosing import defaults
    from depute.partitioners import NoFallback

    names = defaults()
    if arguments.partitioners is not None:
        names = [name.strip() for name in arguments.partitioners.split(",")]
        names = [name for name in names if name not in ("", "none")]
    for name in set(names) - {"auto"}:
        plugins.find(name)
    return [*names, NoFallback()] if arguments.strict else list(names)


def run(arguments: argparse.Namespace) -> int:
    export = depute.export  # says what to install, if torch is missing
    from depute.cli import sources

    output = Path(arguments.output or f"{sources.short_name(arguments.source)}.pte")
    for path in (output, *([Path(arguments.weights)] if arguments.weights else [])):
        if not path.parent.is_dir():
            raise depute.ExportError(f"cannot write {path}: there is no folder {path.parent}")
        if path.resolve() == Path(arguments.source).resolve():
            raise depute.ExportError(f"{path} is the source. Name another file to write")
    partitioners = _partitioners(arguments)
    # What the user's code prints must not end up inside the JSON.
    with progress(), contextlib.redirect_stdout(sys.stderr):
        source = sources.load(arguments.source, all_arrays(arguments.input))
        program = export(
            source.model,
            source.args,
            source.kwargs,
            dynamic_shapes=source.dynamic_shapes,
            partitioners=partitioners,
            runtime=arguments.runtime,
            check=not arguments.no_check,
        )
        program.save(output, weights=arguments.weights)
    size = output.stat().st_size
    if arguments.json:
        print_json({"file": str(output), "bytes": size, **program.report.to_dict()})
    else:
        print(f"{program.report}\n\nWrote {output} ({readable_size(size)})")
    return 0

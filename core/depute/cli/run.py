"""Run a .pte file, without PyTorch."""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import depute
from depute._files import replace_files
from depute._reading import read_text
from depute.cli import run_task
from depute.cli.common import (
    add_json,
    add_load_arguments,
    load_settings,
    not_negative,
    positive,
    print_json,
    refuse_overwriting,
    saved_by,
)
from depute.cli.inputs import add_image_arguments, image_settings, read_inputs
from depute.report import printable

_VALUES_SHOWN, _TOP_K = 8, 5


def _limit(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    if not number.isdecimal():
        raise argparse.ArgumentTypeError(f"it takes NAME=N, such as memory=1000000, not {text!r}")
    return name, int(number)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file")
    add(
        "inputs",
        nargs="*",
        help="a .npy file, an image or a number for each input in order, or one .npz file with "
        "them all. By default, tensors are filled with ones, at the upper bounds of their sizes",
    )
    add_image_arguments(parser)
    add("--method", default="forward", type=printable, help="default: forward")
    add_load_arguments(parser)
    add(
        "--limit",
        action="append",
        default=[],
        type=_limit,
        metavar="NAME=N",
        help="set a field of depute.Limits, such as memory in bytes; may be repeated",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="PATH", help="a .npz file, or a folder for output_0.npy, ...")
    add("--labels", metavar="FILE", help="class names, one per line, to show the top five")
    add("--runs", type=positive, default=1, help="run this often, and report the median time")
    add("--seed", type=int, help="seed the model's random number generator")
    add("--verify", action="store_true", help="run the file's bundled tests instead")
    for name in ("--rtol", "--atol"):
        add(name, type=not_negative, metavar="X", help="override the bundled tests' tolerance")
    run_task.add_task_arguments(parser)
    add_json(parser)


def _save(path: Path, outputs: list[Any]) -> None:
    import numpy as np

    named = {f"output_{i}": value for i, value in enumerate(outputs) if value is not None}
    if path.suffix == ".npz":
        return replace_files({path: saved_by(np.savez, **named)})
    if path.suffix == ".npy" and len(named) == 1:
        return replace_files({path: saved_by(np.save, *named.values())})
    path.mkdir(parents=True, exist_ok=True)
    replace_files({path / f"{name}.npy": saved_by(np.save, x) for name, x in named.items()})


def _top_labels(path: str, outputs: list[Any]) -> list[list[dict[str, Any]]]:
    """Return the top labels for each row of the first output that has one score per label."""
    labels = [line for line in map(str.strip, read_text(path).split("\n")) if line]
    tensors = [x for x in outputs if getattr(x, "size", 0) and x.ndim and x.dtype.kind in "fiu"]
    scores = next((x for x in tensors if x.shape[-1] == len(labels)), None)
    if scores is None:
        raise depute.InputError(
            f"{path} has {len(labels)} labels, but the outputs have the sizes "
            f"{[list(x.shape) for x in tensors]}. Give one line for each class, and no heading"
        )
    return [
        [
            {"index": index, "label": labels[index], "score": row[index].item()}
            for index in (-row.astype(float)).argsort(kind="stable")[:_TOP_K].tolist()
        ]
        for row in scores.reshape(-1, len(labels))
    ]


def _summary(output: Any) -> dict[str, Any]:
    if not hasattr(output, "shape"):
        return {"value": output}
    first = output.reshape(-1)[:_VALUES_SHOWN].tolist()
    return {"dtype": output.dtype.name, "shape": list(output.shape), "first": first}


def _line(output: Any) -> str:
    if not hasattr(output, "shape"):
        return printable(output)
    values = output.reshape(-1)[:_VALUES_SHOWN].tolist()
    first = " ".join(f"{x:.6g}" if isinstance(x, (float, complex)) else str(x) for x in values)
    return (
        f"{output.dtype.name}{list(output.shape)} {first}{' ...' * (output.size > _VALUES_SHOWN)}"
    )


def load_module(arguments: argparse.Namespace) -> Any:
    limits = dict(arguments.limit) or None
    module = depute.load(arguments.file, limits=limits, **load_settings(arguments))
    for index, why in enumerate(module.skipped):
        print(f"skipped alternative {index}: {printable(why)}", file=sys.stderr)
    return module


def choose_inputs(module: Any, method: str, words: list[str], **settings: Any) -> list[Any]:
    """Return the inputs that `words` name, or else those of the first bundled test, or ones."""
    from depute.devtools.bundled import first_inputs

    bundled = None if words else first_inputs(module, method)
    if bundled is not None:
        return bundled
    return read_inputs(words, module.meta(method).inputs, **settings)


def _verify(module: Any, arguments: argparse.Namespace) -> int:
    from depute.devtools.bundled import verify

    if arguments.inputs or arguments.output:
        raise depute.InputError(
            "--verify runs the file's own inputs; give it none, and no --output"
        )
    problems = verify(module, arguments.rtol, arguments.atol)
    if arguments.json:
        print_json({"tests": [{"passed": not text, "problem": text} for text in problems]})
    else:
        for index, problem in enumerate(problems):
            print(f"test {index}: {f'FAILED: {problem}' if problem else 'passed'}")
    return int(any(problems))


def run(arguments: argparse.Namespace) -> int:
    sources = arguments.file, arguments.weights, arguments.labels, *arguments.inputs
    refuse_overwriting(sources, arguments.output)
    module = load_module(arguments)
    if arguments.seed is not None:
        module.seed(arguments.seed)
    if arguments.verify:
        return _verify(module, arguments)
    if run_task.is_for_task(module, arguments):
        return run_task.run_task(module, arguments)
    expected = module.meta(arguments.method).inputs
    inputs = read_inputs(arguments.inputs, expected, **image_settings(arguments))
    times: list[float] = []
    for _ in range(arguments.runs):
        start = time.perf_counter()
        results = module.run(*inputs, method=arguments.method)
        times.append(1e3 * (time.perf_counter() - start))
        if len(times) == 1:
            # Show the first run's outputs, since a run may change the inputs or the model's state.
            outputs = results
    best = _top_labels(arguments.labels, outputs) if arguments.labels else []
    if arguments.output:
        _save(Path(arguments.output), outputs)
    median = statistics.median(times)
    if arguments.json:
        summaries = [_summary(output) for output in outputs]
        found = {"outputs": summaries, "median_ms": median, "alternative": module.alternative}
        print_json(found | ({"labels": best} if best else {}))
        return 0
    for index, output in enumerate(outputs):
        print(f"output {index}: {_line(output)}")
    for index, row in enumerate(best):
        print(f"best of row {index}:")
        for entry in row:
            print(f"  {entry['score']:10.6g}  {printable(entry['label'])}")
    print(f"time: {median:.3f} ms (median of {len(times)})")
    return 0

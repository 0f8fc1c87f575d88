"""Run a .pte file, without PyTorch."""

import argparse
import ast
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import depute
from depute.cli.common import add_json, not_negative, positive, print_json, read_arrays
from depute.report import printable

_SHOWN = 8


def add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file")
    parser.add_argument(
        "inputs",
        nargs="*",
        help="a .npy file or a number for each input in order, or a .npz file with them by name or "
        "in order. With none, tensors are ones at their largest sizes",
    )
    parser.add_argument("--method", default="forward")
    parser.add_argument("--weights", metavar="FILE", help="the .ptd file, if saved apart")
    parser.add_argument("--threads", type=positive)
    parser.add_argument(
        "--option", action="append", default=[], metavar="BACKEND.KEY=VALUE", help="may be repeated"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_loading_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="a .npz file, or a folder for output_0.npy, ..."
    )
    parser.add_argument("--runs", type=positive, default=1, help="reports their median time")
    parser.add_argument("--seed", type=int, help="seeds the model's random numbers")
    parser.add_argument("--verify", action="store_true", help="run the file's own tests instead")
    for name in ("--rtol", "--atol"):
        parser.add_argument(name, type=not_negative, metavar="X", help="replaces the tests' own")
    add_json(parser)


def _options(given: list[str]) -> dict[str, dict[str, str]]:
    options: dict[str, dict[str, str]] = defaultdict(dict)
    for text in given:
        name, equals, value = text.partition("=")
        backend, dot, key = name.partition(".")
        if not (equals and dot):
            raise depute.InputError(f"--option takes BACKEND.KEY=VALUE, not {text!r}")
        options[backend][key] = value
    return options


def _ones(meta: Any) -> Any:
    import numpy as np

    if meta.shape is not None:
        return np.ones(meta.shape, "float32" if meta.dtype == "bfloat16" else meta.dtype)
    if meta.value is ...:
        raise depute.InputError(f'the integer input "{meta.name}" needs a value. Give every input')
    return meta.value


def read_inputs(words: list[str], expected: list[Any]) -> list[Any]:
    if not words:
        return [_ones(meta) for meta in expected]
    inputs: list[Any] = []
    for word in words:
        meta = expected[len(inputs)] if len(inputs) < len(expected) else None
        if meta and meta.shape is None:
            inputs.append(word if isinstance(meta.value, str) else _literal(word))
            continue
        arrays = read_arrays(word)
        names = [meta.name for meta in expected[len(inputs) :][: len(arrays)]]
        if set(names) == set(arrays):
            inputs += [arrays[name] for name in names]
        elif len(arrays) == 1 or all(name.startswith("arr_") for name in arrays) or not any(names):
            inputs += arrays.values()
        else:
            raise depute.InputError(
                f"{word} holds {list(arrays)}, but the inputs are named {names}. Save them under "
                "those names, or in order with no names"
            )
    return inputs


def _literal(word: str) -> Any:
    try:
        return ast.literal_eval(word)
    except (ValueError, SyntaxError):
        raise depute.InputError(f"got {word!r} for an input that is a number") from None


def _save(path: Path, outputs: list[Any]) -> None:
    import numpy as np

    named = {f"output_{i}": value for i, value in enumerate(outputs) if value is not None}
    if path.suffix == ".npz":
        return np.savez(path, **named)
    if path.suffix == ".npy" and len(named) == 1:
        return np.save(path, *named.values())
    path.mkdir(parents=True, exist_ok=True)
    for name, value in named.items():
        np.save(path / f"{name}.npy", value)


def _summary(output: Any) -> dict[str, Any]:
    if not hasattr(output, "shape"):
        return {"value": output}
    first = output.reshape(-1)[:_SHOWN].tolist()
    return {"dtype": output.dtype.name, "shape": list(output.shape), "first": first}


def _line(output: Any) -> str:
    if not hasattr(output, "shape"):
        return printable(output)
    values = output.reshape(-1)[:_SHOWN].tolist()
    first = " ".join(f"{x:.6g}" if isinstance(x, (float, complex)) else str(x) for x in values)
    return f"{output.dtype.name}{list(output.shape)} {first}{' ...' * (output.size > _SHOWN)}"


def loaded(arguments: argparse.Namespace) -> Any:
    return depute.load(
        arguments.file,
        threads=arguments.threads,
        options=_options(arguments.option),
        weights=arguments.weights,
    )


def likely_inputs(module: Any, method: str, words: list[str]) -> list[Any]:
    """Those given, or else those of the method's first bundled test, or else ones."""
    from depute.devtools.bundled import first_inputs

    bundled = None if words else first_inputs(module, method)
    return read_inputs(words, module.meta(method).inputs) if bundled is None else bundled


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
    module = loaded(arguments)
    if arguments.seed is not None:
        module.seed(arguments.seed)
    if arguments.verify:
        return _verify(module, arguments)
    inputs = read_inputs(arguments.inputs, module.meta(arguments.method).inputs)
    times = []
    for _ in range(arguments.runs):
        start = time.perf_counter()
        outputs = module.run(*inputs, method=arguments.method)
        times.append(1e3 * (time.perf_counter() - start))
    if arguments.output:
        _save(Path(arguments.output), outputs)
    median = statistics.median(times)
    if arguments.json:
        summaries = [_summary(output) for output in outputs]
        print_json({"outputs": summaries, "median_ms": median, "alternative": module.alternative})
        return 0
    for index, output in enumerate(outputs):
        print(f"output {index}: {_line(output)}")
    print(f"time: {median:.3f} ms (median of {len(times)})")
    return 0

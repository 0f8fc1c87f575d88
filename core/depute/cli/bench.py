"""Benchmark .pte files: load time, first run, latency, peak memory and tokens per second.

For NAME.pte, the inputs are NAME.npz if it exists, or else the file's first bundled test, or else
tensors of ones. NAME.ptd, if it exists, holds the weights.
"""

import argparse
import contextlib
import io
import json
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import depute
from depute._files import replace_files, write_text
from depute.cli.common import (
    add_json,
    not_negative,
    partitioner_names,
    positive,
    print_json,
    refuse_overwriting,
    saved_by,
)
from depute.cli.interrupts import import_exporter
from depute.cli.options import add_option_argument, refuse_unused
from depute.report import printable, table

# Each metric's column heading, and the divisor that converts it to the heading's unit.
_COLUMNS = {
    "bytes": ("file MiB", 2**20),
    "delegated_fraction": ("delegated %", 0.01),
    "load_ms": ("load ms", 1),
    "first_run_ms": ("first ms", 1),
    "p50_ms": ("p50 ms", 1),
    "p90_ms": ("p90 ms", 1),
    "p99_ms": ("p99 ms", 1),
    "peak_bytes": ("peak MiB", 2**20),
    "prompt_tokens_per_second": ("prompt tokens/s", 1),
    "tokens_per_second": ("tokens/s", 1),
}
# The metrics compared with a baseline, and whether higher is better. The others are too noisy.
_HIGHER_IS_BETTER = {"p50_ms": False, "peak_bytes": False, "tokens_per_second": True}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a .pte file or a folder of them; with -p, a model source as for `depute export`",
    )
    add(
        "-p",
        "--partitioners",
        action="append",
        metavar="NAMES",
        help="export each source with these backends; repeat the option to compare several lists",
    )
    add_option_argument(parser, exports=True)
    add("--keep", metavar="FOLDER", help="keep the exported files in this folder")
    add("--method", default="forward", help="default: forward")
    add("--threads", type=positive, help="default: all available cores")
    add("--runs", type=positive, help="default: as many as fit in a second, and at least 10")
    add("--timeout", type=positive, default=600, help="seconds for each file; default: 600")
    add("--save", metavar="FILE", help="save the results, for use with --baseline")
    add("--baseline", metavar="FILE", help="fail on a regression from these saved results")
    add("--tolerance", type=not_negative, default=10, help="allowed regression in %%; default: 10")
    add_json(parser)


def _files(paths: list[str]) -> Iterator[dict[str, Any]]:
    """Yield a row for each .pte file.

    If only one path is given, the rows' names are relative to it, so that a saved baseline still
    matches after the files are moved.
    """
    for path in map(Path, paths):
        found = sorted(path.rglob("*.pte")) if path.is_dir() else [path]
        if not found:
            yield {"name": str(path), "error": "there is no .pte file in this folder"}
        base = path if path.is_dir() else path.parent
        for file in found:
            name = file.relative_to(base) if len(paths) == 1 else file
            yield {"name": str(name), "file": str(file)}


def _file_part(names: str) -> str:
    return re.sub(r"\W+", "+", names)


def _exported(source: Any, name: str, lists: list[str], folder: Path) -> Iterator[dict[str, Any]]:
    """Export a source with each list of partitioners, and save its example inputs beside each."""
    import numpy as np

    from depute._torch import pytree

    given = (source.args, source.kwargs or {})
    given = given if any(given) else getattr(source.model, "example_inputs", None) or given
    example = pytree.tree_leaves(given)
    for names in lists:
        row, path = {"name": f"{name} [{names}]"}, folder / f"{name}.{_file_part(names)}.pte"
        chosen = partitioner_names(names)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                settings = {"partitioners": chosen, "dynamic_shapes": source.dynamic_shapes}
                program = depute.export(source.model, source.args, source.kwargs, **settings)
            program.save(path)
        except depute.Error as error:
            yield row | {"error": str(error)}
            continue
        if example and all(
            hasattr(x, "detach") and "bfloat16" not in str(x.dtype) for x in example
        ):
            arrays = saved_by(np.savez, *(x.detach().numpy() for x in example))
            replace_files({path.with_suffix(".npz"): arrays})
        yield row | {"file": str(path), "delegated_fraction": program.report.delegated_fraction}


def _sources(paths: list[str], lists: list[str], folder: Path) -> Iterator[dict[str, Any]]:
    import_exporter()
    from depute.cli import sources

    folder.mkdir(parents=True, exist_ok=True)
    names = list(map(sources.short_name, paths))
    for path, name in zip(paths, names, strict=True):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                source = sources.load(path, [])
        except depute.Error as error:
            yield {"name": path, "error": str(error)}
            continue
        yield from _exported(
            source, name if names.count(name) == 1 else _file_part(path), lists, folder
        )


def _measured(row: dict[str, Any], timeout: int = 600, **settings: Any) -> dict[str, Any]:
    if "error" in row:
        return row
    if sys.stderr.isatty():
        print(f"measuring {printable(row['name'])}", file=sys.stderr)
    row = dict(row)
    file = row.pop("file")
    job = {"file": file, "method": "forward", "runs": None, "threads": None} | settings
    command = [sys.executable, "-m", "depute.cli.bench_worker", json.dumps(job)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return row | {"error": f"it took over {timeout} s; see --timeout"}
    if done.returncode < 0:
        return row | {"error": f"its process died: {signal.strsignal(-done.returncode)}"}
    if done.returncode or not done.stdout:
        return row | {"error": done.stderr.decode(errors="replace").strip().rpartition("\n")[2]}
    found = json.loads(done.stdout)
    return row | found | ({} if "error" in found else {"bytes": Path(file).stat().st_size})


def _read_baseline(path: str) -> dict[str, dict[str, float]]:
    try:
        return {
            row["name"]: {key: float(row[key]) for key in _HIGHER_IS_BETTER if key in row}
            for row in json.loads(Path(path).read_bytes())["files"]
        }
    except (ValueError, LookupError, TypeError):
        raise depute.InputError(f"{path} is not a baseline. Write one with --save") from None


def _regressions(
    rows: list[dict[str, Any]], baseline: dict[str, dict[str, float]], tolerance: float
) -> Iterator[str]:
    by_name = {row["name"]: row for row in rows}
    for name, before in baseline.items():
        if name not in by_name:
            yield f"{name} is in the baseline, but was not measured"
        for key in before.keys() & by_name.get(name, {}).keys():
            old, new = before[key], by_name[name][key]
            low, high = (new, old) if _HIGHER_IS_BETTER[key] else (old, new)
            if high > low * (1 + tolerance / 100):
                heading, unit = _COLUMNS[key]
                yield f"{name}: {heading} went from {old / unit:.4g} to {new / unit:.4g}"


def _table(rows: list[dict[str, Any]]) -> str:
    good = [row for row in rows if "error" not in row]
    keys = [key for key in _COLUMNS if any(key in row for row in good)]

    def cell(row: dict[str, Any], key: str) -> str:
        value = row.get(key, 0) / _COLUMNS[key][1]
        return "-" if key not in row else f"{value:.1f}" if value >= 10 else f"{value:.3f}"

    cells = [[row["name"], *(cell(row, key) for key in keys)] for row in good]
    lines = [table([["file", *(_COLUMNS[key][0] for key in keys)], *cells])] * bool(good)
    failures = (f"FAILED {row['name']}: {row['error']}" for row in rows if "error" in row)
    return "\n".join([*lines, *map(printable, failures)])


def versus(arguments: argparse.Namespace, output: Path, export: Callable[[Any], int]) -> int:
    """Implement `depute export --versus`: export with each list of backends, and time the files."""
    if arguments.weights:
        raise depute.InputError("--versus writes several files, so it takes no --weights")
    rows = []
    for names in (None, *arguments.versus):
        path = output.with_suffix(f".{_file_part(names)}.pte") if names else output
        row = {"name": str(path)}
        changes = {"partitioners": names or arguments.partitioners, "output": str(path)}
        variant = argparse.Namespace(**vars(arguments) | changes | {"versus": None, "json": True})
        try:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                export(variant)
            share = json.loads(printed.getvalue())["delegated_fraction"]
            rows.append(_measured(row | {"file": str(path), "delegated_fraction": share}))
        except depute.Error as error:
            rows.append(row | {"error": str(error)})
    return _finish(rows, [], arguments.json)


def _finish(rows: list[dict[str, Any]], regressions: list[str], as_json: bool) -> int:
    if as_json:
        print_json({"files": rows, "regressions": regressions})
    else:
        print("\n".join([_table(rows), *(f"REGRESSION {printable(text)}" for text in regressions)]))
    return int(bool(regressions) or any("error" in row for row in rows))


def run(arguments: argparse.Namespace) -> int:
    refuse_overwriting(arguments.paths, arguments.save)
    baseline = _read_baseline(arguments.baseline) if arguments.baseline else {}
    if arguments.keep and not arguments.partitioners:
        raise depute.InputError("--keep is for the files that --partitioners exports")
    refuse_unused(partitioner_names(",".join(arguments.partitioners or ())))
    if arguments.save and not Path(arguments.save).parent.is_dir():
        raise depute.InputError(f"cannot write {arguments.save}: its folder does not exist")
    settings = {key: getattr(arguments, key) for key in ("method", "runs", "threads", "timeout")}
    with tempfile.TemporaryDirectory() as scratch:
        found = _files(arguments.paths)
        if arguments.partitioners:
            folder = Path(arguments.keep or scratch)
            found = _sources(arguments.paths, arguments.partitioners, folder)
        rows = [_measured(row, **settings) for row in found]
    regressions = sorted(_regressions(rows, baseline, arguments.tolerance))
    # Keep a baseline that this run fell short of, or the next run would pass.
    saved = arguments.save and Path(arguments.save).resolve()
    if regressions and saved == Path(arguments.baseline).resolve():
        print(f"{arguments.save} is unchanged, because of the regressions", file=sys.stderr)
    elif saved:
        write_text(arguments.save, json.dumps({"files": rows}, indent=2))
    return _finish(rows, regressions, arguments.json)

"""Builds a Profile from live runs of a module, a Chrome trace, or an ExecuTorch ETDump."""

import json
import os
import time
from collections.abc import Sequence
from typing import Any

from depute._files import read_bytes
from depute.devtools import etdump
from depute.devtools.attribution import Event, Run
from depute.devtools.contents import map_file
from depute.devtools.method_info import find_method, read_methods
from depute.devtools.profile import Profile
from depute.errors import InputError, LoadError

FilePath = str | os.PathLike[str]


def record(module: Any, inputs: Sequence[Any], method: str, runs: int, debug: Any) -> Profile:
    if not isinstance(runs, int) or runs < 1:
        raise InputError(f"runs is {runs!r}, but a whole number from 1 is needed")
    native = module._native
    info = find_method(read_methods(native.file(), module._path, debug), method, module.alternative)
    timed = []
    try:
        for _ in range(runs + 1):
            native.record(True)
            start = time.perf_counter_ns()
            module.run(*inputs, method=method)
            timed.append((start, time.perf_counter_ns(), native.record(False)))
    finally:
        native.record(False)
    first, *rest = (_run(*one) for one in timed)
    backends = native.backends_ns() / 1e6
    load_ms = {**module._load_ms, "prepare backends": backends}
    load_ms["prepare methods"] -= backends
    load_ms["first run"] = (first.end - first.start) / 1e6
    return Profile(info, rest, load_ms, module.alternative)


def _run(start: int, end: int, recorded: list[Any]) -> Run:
    events = [Event(*event) for event in recorded]
    # On some systems, Python's clock has a different origin from the runtime's.
    if events and not start <= events[-1].end <= end:
        start, end = events[-1].end - (end - start), events[-1].end
    return Run(start, end, events)


def read_profile(
    trace: FilePath, file: FilePath, *, method: str = "forward", debug: FilePath | None = None
) -> Profile:
    """Return the Profile in `trace`, from `depute-run --trace` or an ETDump. No backend is needed.

    `file` is the .pte file that ran, and `debug` its debug information if it is stripped. `method`
    applies only to an ETDump, whose times are taken as nanoseconds. Raises LoadError if the trace
    is damaged, or if its instructions are not those of `file`.
    """
    methods = read_methods(map_file(os.fspath(file)), os.fspath(file), debug)
    data = read_bytes(trace)
    try:
        if etdump.is_etdump(data):
            info, alternative = find_method(methods, method, 0), 0
            runs, load_ms = etdump.read(data, info)
        else:
            method, alternative, runs, load_ms = _read_chrome(json.loads(data))
            info = find_method(methods, method, alternative)
        spans: list[Any] = [*runs, *(event for run in runs for event in run.events)]
        times = [*load_ms.values(), *(time for span in spans for time in (span.start, span.end))]
        if any(abs(time) >= 2**64 for time in times):
            raise ValueError
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise LoadError(
            f"{trace} is damaged, or is neither a trace from `depute-run --trace` nor an ETDump"
        ) from error
    if not runs:
        raise LoadError(f"{trace} holds no run. An ETDump needs a runtime with the event tracer")
    # To detect the wrong file, check that each run's last event is an instruction of this method.
    names = list(enumerate(info.instruction_names))
    if any(
        run.events and (run.events[-1].handle, run.events[-1].name) not in names for run in runs
    ):
        raise LoadError(f'{trace} is not of "{info.name}" in {file}. Give the file that ran')
    return Profile(info, runs, load_ms, alternative)


def _read_chrome(trace: Any) -> tuple[str, int, list[Run], dict[str, float]]:
    if trace["otherData"]["depute"] != 1:
        raise ValueError
    method, runs, events, load_ms = "forward", [], [], {}
    for entry in trace["traceEvents"]:
        name, start = str(entry["name"]), round(1e3 * entry["ts"])
        end = start + round(1e3 * entry["dur"])
        if entry["cat"] == "load":
            load_ms[name] = (end - start) / 1e6
        elif entry["cat"] == "event":
            events.append(Event(name, int(entry["args"]["handle"]), start, end))
        elif entry["cat"] == "run":
            runs.append(Run(start, end, events))
            method, events = name, []
    return method, int(trace["otherData"]["alternative"]), runs, load_ms

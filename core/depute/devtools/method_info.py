"""Reads, for the developer tools, each method's instructions and graph."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depute._files import read_bytes
from depute.devtools.contents import instruction_name, summarize
from depute.errors import InputError, LoadError
from depute.format import debug, pte, schema
from depute.program import split_name


@dataclass
class MethodInfo:
    title: str
    name: str
    # Each instruction's name, as it appears in the runtime's profiling events.
    instruction_names: list[str]
    # For each instruction that calls a delegate, the backend's id.
    delegate_ids: dict[int, str]
    # The lowered graph, which is empty if the file has no debug information.
    graph: debug.Method
    is_described: bool
    # What `depute inspect --json` prints for the whole file, and its entry for this method.
    contents: dict[str, Any]
    facts: dict[str, Any]


def read_methods(data: memoryview, path: str, debug_path: Any = None) -> dict[Any, MethodInfo]:
    """Return the methods by (name, alternative). The runtime must have validated the file.

    `alternative` is the program's index in a file from `depute.combine`, and otherwise 0.
    """
    file = pte.parse(data)
    debug_info = _debug_information(file, path, debug_path)
    title, contents = os.path.basename(path) or "program", summarize(file, len(data))
    methods = {}
    for plan, facts in zip(file.plans, contents["methods"], strict=True):
        instructions = pte.instructions(plan)
        names = [instruction_name(plan, instruction) for instruction in instructions]
        ids = {i: names[i] for i, x in enumerate(instructions) if type(x) is schema.DelegateCall}
        info, key = debug_info.get(plan.name, debug.Method()), split_name(plan.name)
        methods[key] = MethodInfo(
            title, key[0], names, ids, info, plan.name in debug_info, contents, facts
        )
    return methods


def find_method(methods: dict[Any, MethodInfo], method: str, alternative: int) -> MethodInfo:
    if (method, alternative) not in methods:
        known = [name for name, number in methods if number == alternative]
        raise InputError(f'the file has no method "{method}", only {known}')
    return methods[method, alternative]


def _debug_information(file: pte.Pte, path: str, debug_path: Any) -> dict[str, debug.Method]:
    """Read the debug information from the file itself, or from a stripped file's .debug file."""
    if debug.KEY in file.named_data:
        return debug.decode(file.named_data[debug.KEY])
    wanted = file.named_data.get(debug.DIGEST_KEY)
    if debug_path is None:
        if wanted is None or not path or not Path(path).with_suffix(".debug").is_file():
            return {}
        debug_path = Path(path).with_suffix(".debug")
    data = read_bytes(debug_path)
    if wanted is None or debug.digest(data) != bytes(wanted):
        raise LoadError(
            f"{debug_path} is not this file's debug information. Give the one saved with it"
        )
    return debug.decode(data)

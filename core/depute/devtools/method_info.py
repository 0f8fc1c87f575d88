"""Opens a .pte file for the developer tools, and reads each method's instructions and graph."""

import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depute import _native
from depute._files import read_bytes
from depute.errors import InputError, LoadError
from depute.format import bundle, debug, pte, schema
from depute.program import split_name

_OTHER_INSTRUCTIONS = {schema.Move: "move", schema.JumpFalse: "jump", schema.Free: "free"}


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
    # The size in bytes of each part of the file, such as "constants".
    parts: dict[str, int]


def map_file(path: str, verify_checksum: bool = False) -> memoryview:
    try:
        # Let the C++ runtime validate the file first, since it gives the most precise errors.
        native = _native.Module(bytearray(os.fsencode(path)), None)
        if verify_checksum:
            native.verify()
        native.needs()
        with open(path, "rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None


def parts_of(file: pte.Pte) -> dict[str, int]:
    """Return the bytes in each part of a file. Data shared by several parts counts in each."""
    named = {key: len(data) for key, data in file.named_data.items()}
    return {
        "constants": sum(map(len, file.constants)),
        "initial state": sum(map(len, file.initial_values)),
        "blobs": sum(map(len, file.blobs)),
        "backends' weights": sum(n for key, n in named.items() if not key.startswith("depute.")),
        "debug information": named.get(debug.KEY, 0),
        "tests": named.get(bundle.KEY, 0),
    }


def instruction_name(plan: schema.Plan, instruction: Any) -> str:
    try:
        if isinstance(instruction, schema.KernelCall):
            operator = plan.operators[instruction.operator]
            return f"{operator.name}.{operator.overload}".rstrip(".")
        if isinstance(instruction, schema.DelegateCall):
            return plan.delegates[instruction.delegate].id
        return _OTHER_INSTRUCTIONS[type(instruction)]
    except LookupError:
        raise LoadError("the file is damaged. Copy or export it again") from None


def read_methods(data: memoryview, path: str, debug_path: Any = None) -> dict[Any, MethodInfo]:
    """Return the methods by (name, alternative). The runtime must have validated the file."""
    file = pte.parse(data)
    debug_info = _debug_information(file, path, debug_path)
    title, parts = os.path.basename(path) or "program", parts_of(file)
    parts["graph and the rest"] = max(0, len(data) - sum(parts.values()))
    methods = {}
    for plan in file.plans:
        instructions = pte.instructions(plan)
        names = [instruction_name(plan, instruction) for instruction in instructions]
        ids = {i: names[i] for i, x in enumerate(instructions) if type(x) is schema.DelegateCall}
        info, key = debug_info.get(plan.name, debug.Method()), split_name(plan.name)
        methods[key] = MethodInfo(title, key[0], names, ids, info, parts)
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

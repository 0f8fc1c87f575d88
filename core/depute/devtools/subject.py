"""The method that a profile or a page is about, as its file describes it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depute.devtools.contents import parts_of
from depute.errors import InputError, LoadError
from depute.format import debug, pte, schema
from depute.program import split_name

_OTHER_NAMES = {schema.Move: "move", schema.JumpFalse: "jump", schema.Free: "free"}


@dataclass
class Subject:
    title: str
    method: str
    # Each instruction's name, as the runtime gives it in events.
    names: list[str]
    # The id of each delegate call's backend, by instruction.
    calls: dict[int, str]
    # Empty if the file has no debug information.
    info: debug.Method
    # The file's bytes, by what they hold.
    parts: dict[str, int]


def subjects_of(data: memoryview, path: str, debug_path: Any = None) -> dict[Any, Subject]:
    """By method and alternative. The runtime must have accepted the file."""
    file = pte.parse(data)
    described = _debug_information(file, path, debug_path)
    title, parts = os.path.basename(path) or "program", parts_of(file)
    parts["graph and the rest"] = max(0, len(data) - sum(parts.values()))
    found = {}
    for plan in file.plans:
        steps = [instruction.of for chain in plan.chains for instruction in chain.instructions]
        names = [_name(plan, step) for step in steps]
        calls = {i: names[i] for i, x in enumerate(steps) if isinstance(x, schema.DelegateCall)}
        info, key = described.get(plan.name, debug.Method()), split_name(plan.name)
        found[key] = Subject(title, key[0], names, calls, info, parts)
    return found


def choose(subjects: dict[Any, Subject], method: str, alternative: int) -> Subject:
    if (method, alternative) not in subjects:
        known = [name for name, number in subjects if number == alternative]
        raise InputError(f'the file has no method "{method}", only {known}')
    return subjects[method, alternative]


def _name(plan: schema.Plan, step: Any) -> str:
    try:
        if isinstance(step, schema.KernelCall):
            operator = plan.operators[step.operator]
            return f"{operator.name}.{operator.overload}".rstrip(".")
        if isinstance(step, schema.DelegateCall):
            return plan.delegates[step.delegate].id
        return _OTHER_NAMES[type(step)]
    except LookupError:
        raise LoadError("the file is damaged. Copy or export it again") from None


def _debug_information(file: pte.Pte, path: str, debug_path: Any) -> dict[str, debug.Method]:
    if debug.KEY in file.named_data:
        return debug.decode(file.named_data[debug.KEY])
    wanted = file.named_data.get(debug.DIGEST_KEY)
    if debug_path is None:
        if wanted is None or not path or not Path(path).with_suffix(".debug").is_file():
            return {}
        debug_path = Path(path).with_suffix(".debug")
    try:
        data = Path(debug_path).read_bytes()
    except OSError as error:
        raise LoadError(f"cannot read {debug_path}: {error.strerror}") from error
    if wanted is None or debug.digest(data) != bytes(wanted):
        raise LoadError(
            f"{debug_path} is not this file's debug information. Give the one saved with it"
        )
    return debug.decode(data)

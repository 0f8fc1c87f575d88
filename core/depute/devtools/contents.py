"""Summarizes a .pte file as JSON-serializable data, for `depute inspect`."""

import mmap
import os
from collections import Counter
from typing import Any

from depute import _native
from depute.errors import LoadError
from depute.format import bundle, debug, metadata, pte, schema
from depute.program import reports_of, split_name
from depute.runtime.module import ValueMeta

_OTHER_INSTRUCTIONS = {schema.Move: "move", schema.JumpFalse: "jump", schema.Free: "free"}


def map_file(path: str) -> memoryview:
    try:
        # Let the C++ runtime validate the file first, since it gives the most precise errors.
        _native.Module(bytearray(os.fsencode(path)), None).needs()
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


def contents_of(path: str) -> dict[str, Any]:
    data = map_file(path)
    try:
        return _contents(pte.parse(data), len(data))
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise LoadError(f"{path}: the file is damaged. Copy or export it again") from error


def _contents(file: pte.Pte, size: int) -> dict[str, Any]:
    extras = pte.read_metadata(file)
    infos = {method.name: method for method in extras.methods} if extras else {}
    tensors = [tensor for plan in file.plans for tensor in pte.tensors(plan)]
    return {
        "bytes": size,
        "writer": extras.writer if extras else "another exporter, such as ExecuTorch",
        "parts": parts_of(file),
        "needs_weights": any(tensor.extra and tensor.extra.is_external for tensor in tensors),
        "methods": [_method(plan, infos.get(plan.name)) for plan in file.plans],
        "reports": [report.to_dict() for report in reports_of(file)],
    }


def _method(plan: schema.Plan, info: metadata.Method | None) -> dict[str, Any]:
    def count(kind: type) -> Counter[str]:
        return Counter(instruction_name(plan, x) for x in pte.instructions(plan) if type(x) is kind)

    inputs: list[Any] = info.inputs if info else [None] * len(plan.inputs)
    name, alternative = split_name(plan.name)
    return {
        "name": name,
        "alternative": alternative,
        "inputs": [_value(plan.values[i].of, x) for i, x in zip(plan.inputs, inputs, strict=True)],
        "outputs": [_value(plan.values[index].of, None) for index in plan.outputs],
        "conditions": [condition.text for condition in info.conditions] if info else [],
        "state": [t.extra.name for t in pte.tensors(plan) if t.allocation and t.extra],
        "planned_bytes": sum(plan.arena_sizes[1:]),
        "dtypes": sorted({_dtype_name(tensor) for tensor in pte.tensors(plan)}),
        "delegates": dict(count(schema.DelegateCall)),
        "kernels": dict(count(schema.KernelCall).most_common()),
    }


def _dtype_name(tensor: schema.Tensor) -> str:
    return schema.DTYPE_NAMES.get(tensor.dtype, f"dtype{tensor.dtype}")


def _value(value: Any, info: metadata.Input | None) -> dict[str, Any]:
    name = info.name if info else ""
    if isinstance(value, schema.Tensor):
        low = info.min_sizes if info else [0] * len(value.sizes) if value.dynamism else value.sizes
        meta = ValueMeta(name, _dtype_name(value), tuple(low), tuple(value.sizes), None)
    else:
        literal = ... if info and info.varies else getattr(value, "value", None)
        meta = ValueMeta(name, None, None, None, literal)
    return {"name": name, "type": str(meta), "dtype": meta.dtype, "shape": meta.shape}

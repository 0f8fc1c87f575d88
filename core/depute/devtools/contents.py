"""Summarizes a .pte file as JSON-serializable data, for `depute inspect` and its HTML page."""

import math
import mmap
import os
from collections import Counter
from typing import Any

import numpy as np

from depute import _native
from depute.errors import LoadError
from depute.format import bundle, debug, metadata, pte, schema
from depute.program import reports_of, split_name
from depute.runtime import nesting
from depute.runtime.meta import ValueMeta

_OTHER_INSTRUCTIONS = {schema.Move: "move", schema.JumpFalse: "jump", schema.Free: "free"}
_MAX_ITEMS_SHOWN = 100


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
        return summarize(pte.parse(data), len(data))
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None


def summarize(file: pte.Pte, size: int) -> dict[str, Any]:
    try:
        extras = pte.read_metadata(file)
        infos = {method.name: method for method in extras.methods} if extras else {}
        tensors = [tensor for plan in file.plans for tensor in pte.tensors(plan)]
        methods = [_method(file, plan, infos.get(plan.name)) for plan in file.plans]
        return {
            "bytes": size,
            "writer": extras.writer if extras else "another exporter, such as ExecuTorch",
            "parts": _parts(file, size),
            "memory": [
                _memory(methods, i) for i in range(1 + max(x["alternative"] for x in methods))
            ],
            "needs_weights": any(tensor.extra and tensor.extra.is_external for tensor in tensors),
            "methods": methods,
            "reports": [report.to_dict() for report in reports_of(file)],
        }
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise LoadError("the file is damaged. Copy or export it again") from error


def _parts(file: pte.Pte, size: int) -> dict[str, int]:
    """Split the file's size by kind of data. Shared bytes count toward the first kind only."""
    named = file.named_data
    by_part = {
        "backends' weights": [x for key, x in named.items() if not key.startswith("depute.")],
        "constants": file.constants,
        "initial state": file.initial_values,
        "blobs": file.blobs,
        "debug information": [named[key] for key in named.keys() & {debug.KEY}],
        "tests": [named[key] for key in named.keys() & {bundle.KEY}],
    }
    counted: set[tuple[int, int]] = set()
    parts = {}
    for part, views in by_part.items():
        places = {(np.frombuffer(x, np.uint8).ctypes.data, len(x)) for x in views} - counted
        parts[part] = sum(length for _, length in places)
        counted |= places
    return parts | {"graph and the rest": max(0, size - sum(parts.values()))}


def _memory(methods: list[dict[str, Any]], alternative: int) -> dict[str, int]:
    """Sum the planned memory of one alternative (one of the programs in a combined file).

    Its methods share their mutable buffers, so those count once.
    """
    loaded = [method for method in methods if method["alternative"] == alternative]
    state = max((method["state_bytes"] for method in loaded), default=0)
    tensors = sum(method["planned_bytes"] - method["state_bytes"] for method in loaded)
    return {"planned_bytes": state + tensors, "state_bytes": state}


def _method(file: pte.Pte, plan: schema.Plan, info: metadata.Method | None) -> dict[str, Any]:
    def count(kind: type) -> Counter[str]:
        return Counter(instruction_name(plan, x) for x in pte.instructions(plan) if type(x) is kind)

    inputs: list[Any] = info.inputs if info else [None] * len(plan.inputs)
    outputs: list[Any] = (info and info.outputs) or [None] * len(plan.outputs)
    state = [t for t in pte.tensors(plan) if t.allocation and t.extra and t.extra.name]
    has_state = any(t.allocation and t.allocation.arena == schema.STATE_ARENA for t in state)
    name, alternative = split_name(plan.name)
    call = info and nesting.parse(info.nesting, len(plan.outputs))
    names = nesting.leaf_names(call["outputs"]) if call else [""] * len(plan.outputs)
    return {
        "name": name,
        "alternative": alternative,
        "inputs": [_value(plan.values[i].of, x) for i, x in zip(plan.inputs, inputs, strict=True)],
        "outputs": [
            _value(plan.values[i].of, meta) | {"name": x, "value": _constant(file, plan, i)}
            for i, x, meta in zip(plan.outputs, names, outputs, strict=True)
        ],
        "conditions": [condition.text for condition in info.conditions] if info else [],
        "state": [t.extra.name for t in state if t.extra],
        "planned_bytes": sum(plan.arena_sizes[1:]),
        "state_bytes": plan.arena_sizes[schema.STATE_ARENA] if has_state else 0,
        "dtypes": sorted({_dtype_name(tensor) for tensor in pte.tensors(plan)}),
        "delegates": dict(count(schema.DelegateCall)),
        "kernels": dict(count(schema.KernelCall).most_common()),
    }


def _constant(file: pte.Pte, plan: schema.Plan, index: int) -> str | None:
    """Return the value of an output that is a number, a text or a small tensor in the file."""
    value = plan.values[index].of
    if not isinstance(value, schema.Tensor):
        return None if pte.instructions(plan) else str(getattr(value, "value", None))
    dtype = getattr(np, _dtype_name(value), None)
    if not value.data or value.allocation or not dtype or math.prod(value.sizes) > _MAX_ITEMS_SHOWN:
        return None
    return str(np.frombuffer(file.constants[value.data - 1], dtype).reshape(value.sizes).tolist())


def _dtype_name(tensor: schema.Tensor) -> str:
    return schema.DTYPE_NAMES.get(tensor.dtype, f"dtype{tensor.dtype}")


def _value(value: Any, info: metadata.Input | None) -> dict[str, Any]:
    name = info.name if info else ""
    if isinstance(value, schema.Tensor):
        dtype, shape = _dtype_name(value), tuple(value.sizes)
        if value.dynamism and not info:
            # Without depute's metadata, the file does not say which dimensions are dynamic.
            bounded = f"{dtype}, up to {list(shape)}"
            return {"name": name, "type": bounded, "dtype": dtype, "shape": shape}
        meta = ValueMeta(name, dtype, tuple(info.min_sizes) if info else shape, shape, None)
    else:
        literal = ... if info and info.varies else getattr(value, "value", None)
        meta = ValueMeta(name, None, None, None, literal)
    return {"name": name, "type": str(meta), "dtype": meta.dtype, "shape": meta.shape}

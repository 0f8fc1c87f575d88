"""What a .pte file holds, as plain data."""

import mmap
import os
from collections import Counter
from typing import Any

from depute import _native
from depute.errors import LoadError
from depute.format import bundle, debug, metadata, pte, schema
from depute.program import reports_of, split_name
from depute.runtime.module import ValueMeta


def mapped(path: str) -> memoryview:
    try:
        # The runtime's own reader says best why a file is no program.
        _native.Module(bytearray(os.fsencode(path)), None).needs()
        with open(path, "rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None


def parts_of(file: pte.Pte) -> dict[str, int]:
    """Data that several parts share is stored once, and counted in each."""
    named = {key: len(data) for key, data in file.named_data.items()}
    return {
        "constants": sum(map(len, file.constants)),
        "initial state": sum(map(len, file.initial_values)),
        "blobs": sum(map(len, file.blobs)),
        "backends' weights": sum(n for key, n in named.items() if not key.startswith("depute.")),
        "debug information": named.get(debug.KEY, 0),
        "tests": named.get(bundle.KEY, 0),
    }


def contents_of(path: str) -> dict[str, Any]:
    data = mapped(path)
    try:
        return _contents(pte.parse(data), len(data))
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise LoadError(f"{path}: the file is damaged. Copy or export it again") from error


def _contents(file: pte.Pte, size: int) -> dict[str, Any]:
    own = pte.read_metadata(file)
    infos = {method.name: method for method in own.methods} if own else {}
    tensors = [tensor for plan in file.plans for tensor in pte.tensors(plan)]
    return {
        "bytes": size,
        "writer": own.writer if own else "another exporter, such as ExecuTorch",
        "parts": parts_of(file),
        "needs_weights": any(tensor.extra and tensor.extra.is_external for tensor in tensors),
        "methods": [_method(plan, infos.get(plan.name)) for plan in file.plans],
        "reports": [report.to_dict() for report in reports_of(file)],
    }


def _method(plan: schema.Plan, info: metadata.Method | None) -> dict[str, Any]:
    calls = [instruction.of for chain in plan.chains for instruction in chain.instructions]
    operators = [plan.operators[c.operator] for c in calls if isinstance(c, schema.KernelCall)]
    delegates = [plan.delegates[c.delegate] for c in calls if isinstance(c, schema.DelegateCall)]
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
        "delegates": dict(Counter(delegate.id for delegate in delegates)),
        "kernels": dict(
            Counter(f"{o.name}.{o.overload}".rstrip(".") for o in operators).most_common()
        ),
    }


def _dtype_name(tensor: schema.Tensor) -> str:
    return schema.DTYPE_NAMES.get(tensor.dtype, f"dtype{tensor.dtype}")


def _value(value: Any, info: metadata.Input | None) -> dict[str, Any]:
    name = info.name if info else ""
    if isinstance(value, schema.Tensor):
        least = (
            info.min_sizes if info else [0] * len(value.sizes) if value.dynamism else value.sizes
        )
        meta = ValueMeta(name, _dtype_name(value), tuple(least), tuple(value.sizes), None)
    else:
        literal = ... if info and info.varies else getattr(value, "value", None)
        meta = ValueMeta(name, None, None, None, literal)
    return {"name": name, "type": str(meta), "dtype": meta.dtype, "shape": meta.shape}

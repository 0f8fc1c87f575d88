"""Summarizes a .pte file as JSON-serializable data, for `depute inspect`."""

from collections import Counter
from typing import Any

from depute.devtools.method_info import instruction_name, map_file, parts_of
from depute.errors import LoadError
from depute.format import metadata, pte, schema
from depute.program import reports_of, split_name
from depute.runtime import nesting
from depute.runtime.module import ValueMeta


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
    call = info and nesting.parse(info.nesting, len(plan.outputs))
    names = nesting.leaf_names(call["outputs"]) if call else [""] * len(plan.outputs)
    return {
        "name": name,
        "alternative": alternative,
        "inputs": [_value(plan.values[i].of, x) for i, x in zip(plan.inputs, inputs, strict=True)],
        "outputs": [
            _value(plan.values[i].of, None) | {"name": x}
            for i, x in zip(plan.outputs, names, strict=True)
        ],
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

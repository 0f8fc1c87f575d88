"""The stand-in: a NumPy interpreter that runs a saved ML Program where Core ML is absent.

Each op computes in fp32, and its result is rounded to the type that the program declares.
"""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from depute import BackendError, InputError, LoadError
from depute.plugins import Context
from depute_coreml.kernels import KERNELS
from depute_coreml.package import Package

# Both tables are keyed by MIL.proto's DataType. `_BITS` gives the width of each type of under 8
# bits. Such types are unpacked to one byte per element.
_BITS = {25: 4, 35: 4, 36: 2, 37: 1, 38: 6, 39: 3}
_DTYPES = {1: "?", 2: "U", 10: "f2", 11: "f4", 21: "i1", 22: "i2", 23: "i4", 25: "i1", 32: "u2"}
_DTYPES |= {33: "u4"} | dict.fromkeys((31, 35, 36, 37, 38, 39), "u1")
# A weight's record in weight.bin: a marker, a dtype, the data's size and the data's offset.
_RECORD, _MARKER = struct.Struct("<IIQQ"), 0xDEADBEEF


def _form(tensor: Any) -> tuple[str, tuple[Any, ...]]:
    """Return a tensor type's dtype, and its shape with None for each dynamic size."""
    sizes = (d.constant.size if d.HasField("constant") else None for d in tensor.dimensions)
    return _DTYPES[tensor.dataType], tuple(sizes)


def _read(value: Any, weights: memoryview) -> Any:
    dtype, shape = _form(value.type.tensorType)
    if value.HasField("blobFileValue"):
        marker, _, size, start = _RECORD.unpack_from(weights, value.blobFileValue.offset)
        if marker != _MARKER:
            raise ValueError("a weight's record is damaged")
        data = weights[start : start + size]
    else:
        tensor = value.immediateValue.tensor
        data = getattr(tensor, tensor.WhichOneof("value")).values
        if not tensor.HasField("bytes"):
            return data[0] if dtype == "U" else np.array(data, dtype).reshape(shape)
    array = np.frombuffer(data, dtype)
    if bits := _BITS.get(value.type.tensorType.dataType):
        count = math.prod(shape)
        rows = np.unpackbits(array.view("u1"), bitorder="little")[: count * bits].reshape(-1, bits)
        array = np.packbits(rows, 1, bitorder="little").view(dtype) << 8 - bits >> 8 - bits
    return array.reshape(shape)


def _widened(value: Any) -> Any:
    return value.astype(np.float32) if getattr(value, "dtype", None) == np.float16 else value


@dataclass
class _Op:
    type: str
    # The op's index in the program, which also identifies it in profiling events.
    index: int
    # Maps each parameter to the names of its argument values.
    inputs: dict[str, list[str]]
    outputs: dict[str, tuple[str, tuple[int | None, ...]]]

    def run(self, values: dict[str, Any]) -> None:
        given = {key: [_widened(values[n]) for n in names] for key, names in self.inputs.items()}
        with np.errstate(all="ignore"):
            made = KERNELS[self.type](**{k: x if k == "values" else x[0] for k, x in given.items()})
            results = made if isinstance(made, (list, tuple)) else [made]
            for (name, (dtype, shape)), result in zip(self.outputs.items(), results, strict=True):
                values[name] = result = np.asarray(result, dtype)
                sizes = zip(shape, result.shape, strict=False)
                if len(shape) != result.ndim or any(n not in (None, size) for n, size in sizes):
                    raise BackendError(f"{name} has the shape {result.shape}, but declares {shape}")


class StandIn:
    def __init__(self, package: Package, context: Context) -> None:
        self._context, self._outputs = context, list(package.outputs)
        # The values that last between runs: constants and states.
        self._values: dict[str, Any] = {}
        self._ops: list[_Op] = []
        try:
            function = package.spec.mlProgram.functions["main"]
            types = {x.name: x.type for x in function.inputs}
            self._inputs = {name: _form(types[name].tensorType)[0] for name in package.inputs}
            for index, op in enumerate(function.block_specializations[function.opset].operations):
                self._add(index, op, package.weights)
        except (ValueError, LookupError, TypeError, struct.error) as error:
            raise LoadError(f"the ML Program is damaged: {error!r}") from error
        self._last_reader = {
            n: op for op in self._ops for names in op.inputs.values() for n in names
        }

    def _add(self, index: int, op: Any, weights: memoryview) -> None:
        if op.type not in (*KERNELS, "const", "read_state", "write_state"):
            raise BackendError(f"the stand-in lacks Core ML's op {op.type}. Run the file on a Mac")
        if op.type == "const":
            self._values[op.outputs[0].name] = _read(op.attributes["val"], weights)
            return
        inline = {key: value for key, value in op.attributes.items() if key != "name"}
        inputs = {key: [x.name for x in given.arguments] for key, given in op.inputs.items()}
        inline |= {key: op.inputs[key].arguments[0].value for key in inputs if not inputs[key][0]}
        for key, value in inline.items():
            inputs[key] = [f"{index}.{key}"]
            self._values[f"{index}.{key}"] = _read(value, weights)
        parsed = _Op(op.type, index, inputs, {x.name: _form(x.type.tensorType) for x in op.outputs})
        if op.type.startswith("constexpr_"):
            parsed.run(self._values)
        else:
            self._ops.append(parsed)

    def predict(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        values = self._values | {name: x.astype(self._inputs[name]) for name, x in inputs.items()}
        for op in self._ops:
            if op.type == "write_state":
                values[op.inputs["input"][0]] = values[op.inputs["data"][0]]
            elif op.type == "read_state":
                values |= dict.fromkeys(op.outputs, values[op.inputs["input"][0]])
            else:
                self._run(op, values)
        # Commit the states last, so that a failed run leaves them unchanged.
        self._values = {name: values[name] for name in self._values}
        return {name: values[name] for name in self._outputs}

    def _run(self, op: _Op, values: dict[str, Any]) -> None:
        try:
            with self._context.event(op.type, op.index):
                op.run(values)
        except IndexError as error:
            raise InputError(f"{next(iter(op.outputs))} ({op.type}): {error}") from error
        for name in {name for names in op.inputs.values() for name in names}:
            kept = name in self._values or name in self._outputs
            if self._last_reader[name] is op and not kept:
                del values[name]

    def read_state(self, name: str) -> Any:
        return self._values[name]

    def write_state(self, name: str, value: np.ndarray) -> None:
        self._values[name] = value.astype(np.float16)

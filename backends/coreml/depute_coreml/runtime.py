"""Runs blobs on a NumPy interpreter where Core ML is absent. A Mac uses the C++ in runtime/."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from depute import InputError, LoadError
from depute.plugins import Backend, CompileSpec, Context
from depute_coreml import plugin
from depute_coreml.package import Package
from depute_coreml.stand_in import StandIn

_INT32_ARRAY = 0x20020  # ArrayFeatureType.INT32


def compute_units_of(compile_specs: Sequence[CompileSpec]) -> str:
    units = next((s.value for s in compile_specs if s.key == "compute_units"), b"all")
    if (name := units.decode(errors="replace")) not in plugin.COMPUTE_UNITS:
        raise LoadError(f"the file asks for the compute units {name!r}, which Core ML lacks")
    return name


@dataclass(eq=False)
class _Partition:
    package: Package
    engine: StandIn
    context: Context

    def buffer(self, state: str) -> Any:
        """Return the key of the buffer that a Core ML state holds. Equal keys share one buffer.

        A file from ExecuTorch names no buffers, so each of its states gets a unique key.
        """
        return self.package.buffers.get(state, (self, state))


class CoreMLBackend(Backend):
    def __init__(self, options: Mapping[str, str]) -> None:
        self.units = options.get("compute_units")
        # Core ML models cannot share a state, so each mutable buffer lives in the model that used
        # it last. This maps a buffer's key to that partition, and to the name of the state there.
        self.holders: dict[Any, tuple[_Partition, str]] = {}

    @classmethod
    def devices(cls) -> Mapping[str, str]:
        return {"stand-in": "NumPy, which evaluates the saved package"}

    def output_count(self, blob: bytes) -> int:
        return len(Package(blob).outputs)

    def init(self, blob: bytes, compile_specs: Sequence[CompileSpec], context: Context) -> Any:
        package = Package(blob)
        if not self.units:
            compute_units_of(compile_specs)  # Rejects unknown compute units, as a device would.
        has = len(package.inputs), len(package.outputs)
        if has != (needed := (len(context.inputs), len(context.outputs))):
            raise LoadError(f"the package has {has} inputs and outputs, but its call has {needed}")
        return _Partition(package, StandIn(package, context), context)

    def execute(self, handle: _Partition, inputs: list[Any], outputs: list[Any]) -> None:
        package, engine = handle.package, handle.engine
        given = {
            name: _as_feature(name, feature, x)
            for (name, feature), x in zip(package.inputs.items(), inputs, strict=True)
        }
        for state in package.states:
            holder, there = self.holders.get(handle.buffer(state), (None, state))
            if holder is not handle:
                value = holder.engine.read_state(there) if holder else package.initial(state)
                engine.write_state(state, value)
                self.holders[handle.buffer(state)] = handle, state
        results = engine.predict(given)
        for index, name in enumerate(package.outputs):
            dtype, shape = handle.context.outputs[index] or ("", ())
            result = results[name].astype(dtype, copy=False)
            outputs[index] = result if shape else result.reshape(())

    def reset(self, handle: _Partition) -> None:
        for state in handle.package.states:
            self.holders.pop(handle.buffer(state), None)

    destroy = reset


def _as_feature(name: str, feature: Any, value: Any) -> np.ndarray:
    """Check an input as Core ML would, and convert it to int32 or float32 of rank 1 or more."""
    array = np.atleast_1d(value)
    listed = [tuple(item.shape) for item in feature.enumeratedShapes.shapes]
    ranges = [range(r.lowerBound, r.upperBound + 1) for r in feature.shapeRange.sizeRanges]
    ranges = ranges or [range(size, size + 1) for size in feature.shape]
    if listed and array.shape not in listed:
        raise InputError(f"{name} has the shape {array.shape}, but enumerated_shapes gave {listed}")
    fits = len(ranges) == array.ndim and all(map(range.__contains__, ranges, array.shape))
    if not listed and not fits:
        sizes = [(allowed.start, allowed.stop - 1) for allowed in ranges]
        raise InputError(f"{name} has the shape {array.shape}, but Core ML takes sizes in {sizes}")
    if feature.dataType != _INT32_ARRAY:
        return array.astype(np.float32, copy=False)
    if ((narrow := array.astype(np.int32)) != array).any():
        raise InputError(
            f"{name} holds {array[narrow != array][0]}; Core ML's integers have 32 bits"
        )
    return narrow

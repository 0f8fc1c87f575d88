"""Collects a partition's inputs, outputs and buffers, and writes the steps that they need."""

import dataclasses
import hashlib
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from depute.graph import SymbolicSize
from depute.partitioners import Builder, Operand
from depute.plugins import CompileSpec, PreprocessResult, Unsupported
from depute_mps import blob
from depute_mps.values import NARROW, Expression, Size, Value, constant, larger, smaller

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16}
_DTYPES = (
    *(torch.float32, *NARROW, torch.bool),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)
_INLINE_BYTES = 64
_ARITHMETIC: dict[Any, Any] = {
    **{op: op for op in (operator.add, operator.sub, operator.mul, operator.floordiv)},
    operator.neg: lambda a: a * -1,
    operator.mod: lambda a, b: a - a // b * b,
    torch.sym_max: larger,
    torch.sym_min: smaller,
}


class MlxBuilder(Builder):
    dynamic_shapes = True

    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        self._precision = PRECISIONS[self.compile_specs.get("precision", b"fp32").decode()]
        self._input_count = 0
        self._sizes: dict[str, Size] = {}
        self._outputs: list[Value] = []
        self._writes: list[Value] = []

    def computed_in(self, dtype: torch.dtype) -> torch.dtype:
        if dtype not in _DTYPES:
            raise Unsupported(f"the backend has no {_name(dtype)}; use float32, or int32 or int64")
        return self._precision if dtype == torch.float32 else dtype

    @property
    def dtype(self) -> torch.dtype:
        """Of the running rule's result."""
        return self.computed_in(self.result.dtype)

    def input(self, operand: Operand) -> Value:
        value = Value("input", (), (self._input_count,), dtype=operand.dtype)
        self._input_count += 1
        return self._with_shape(value, operand).to(self.computed_in(operand.dtype))

    def number(self, size: SymbolicSize, index: int) -> None:
        self._sizes.setdefault(repr(size), Size("input_size", (), (index,)))
        self._input_count += 1

    def constant(self, operand: Operand) -> Value:
        assert operand.constant is not None
        return constant(operand.constant, self.computed_in(operand.dtype))

    def state(self, operand: Operand) -> Value:
        assert operand.state is not None
        data, dtype = operand.state.initial, self.computed_in(operand.dtype)
        initial = constant(data, dtype)
        if not _bytes_of(data).any():
            initial = constant(data.new_zeros(()), dtype).broadcast(data.shape)
        return Value("read_state", [initial], name=operand.state.name)

    def write_state(self, buffer: Operand, new: Operand) -> None:
        assert buffer.state is not None
        self._writes.append(Value("write_state", [new.value], name=buffer.state.name))

    def output(self, operand: Operand) -> None:
        self._outputs.append(operand.value.to(operand.dtype))

    def lowered(self, arguments: Any) -> Any:
        """The same nesting, with Values for Operands and Sizes for SymbolicSizes."""

        def lower(x: Any) -> Any:
            if isinstance(x, Operand):
                return self._with_shape(x.value, x)
            if isinstance(x, SymbolicSize):
                numbers = (n for n in self.node.all_input_nodes if str(n.meta["val"]) == repr(x))
                return self._sizes.get(repr(x)) or self._size(next(numbers))
            if isinstance(x, complex):
                raise Unsupported(f"its argument {x} is complex")
            return x

        return map_aggregate(arguments, lower)

    def _with_shape(self, value: Value, operand: Operand) -> Value:
        for axis, size in enumerate(operand.shape):
            if isinstance(size, SymbolicSize):
                self._sizes.setdefault(repr(size), Size("size", [value], (axis,)))
        return value.shaped(self._sizes.get(repr(n), n) for n in operand.shape)

    def _size(self, number: Any) -> Any:
        """The core works a size out from the inputs' shapes, in nodes of plain arithmetic."""
        if not isinstance(number, Node):
            return number
        known = self._sizes.get(str(number.meta["val"]))
        return known or _ARITHMETIC[number.target](*map(self._size, number.args))

    def label(self, results: Sequence[Value]) -> None:
        """Give the new steps behind these results the handle of the running rule's node."""
        for step in _behind(results, lambda step: step.handle is None):
            step.handle = self.node.meta.get("debug_handle", -1)

    def finish(self) -> PreprocessResult:
        steps: list[blob.Step] = []
        index: dict[Expression, int] = {}
        first: dict[str, int] = {}
        named: dict[str, Any] = {}
        for expression in _behind([*self._outputs, *self._writes], lambda step: True):
            step = _step(expression, index, named)
            # Equal steps run once, as when every layer prepares the same mask.
            index[expression] = first.setdefault(repr(step), len(steps))
            if index[expression] == len(steps):
                handle = -1 if expression.handle is None else expression.handle
                steps.append(dataclasses.replace(step, handle=handle))
        written = blob.Blob(blob.VERSION, steps, [index[value] for value in self._outputs])
        handles = {step.handle: [step.handle] for step in steps if step.handle >= 0}
        return PreprocessResult(blob.encode(written), named, handles)


def _behind(results: Sequence[Expression], wanted: Any) -> list[Expression]:
    found, waiting = set(), list(results)
    while waiting:
        if (step := waiting.pop()) not in found and wanted(step):
            found.add(step)
            waiting += step.sources
    return sorted(found, key=lambda step: step.birth)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _bytes_of(data: torch.Tensor) -> Any:
    flat = data.detach().contiguous().flatten()
    # A tensor of one item may have any stride, which `view` refuses.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()


def _step(step: Expression, index: dict[Expression, int], named: dict[str, Any]) -> blob.Step:
    name, data, dtype = step.name, b"", ""
    if isinstance(step, Value):
        dtype = _name(step.dtype)
    if isinstance(step, Value) and step.data is not None:
        content = _bytes_of(step.data.to(step.dtype))
        if content.size <= _INLINE_BYTES:
            data = content.tobytes()
        else:
            digest = hashlib.sha256(f"{dtype}{step.numbers}".encode())
            digest.update(content)
            named[name := f"mps.{digest.hexdigest()[:32]}"] = content
    return blob.Step(
        op=step.op,
        tensors=[index[value] for value in step.tensors],
        numbers=[index[n] if isinstance(n, Size) else int(n) for n in step.numbers],
        varying=[i for i, n in enumerate(step.numbers) if isinstance(n, Size)],
        reals=[float(x) for x in step.reals],
        dtype=dtype,
        name=name,
        data=data,
        handle=-1,
    )

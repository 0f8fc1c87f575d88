"""Collects a partition's inputs, outputs and mutable buffers, and serializes its MLX graph."""

import dataclasses
import hashlib
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from depute.graph import SymbolicSize, dtype_name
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
        self._conversions: dict[tuple[Operand, torch.dtype], Value] = {}
        self._outputs: list[Value] = []
        self._writes: list[Value] = []

    def computed_in(self, dtype: torch.dtype) -> torch.dtype:
        """Return the dtype that a tensor has in the op that is being lowered."""
        return _checked(dtype) if "needs_fp32" in self.node.meta else self._stored_in(dtype)

    def _stored_in(self, dtype: torch.dtype) -> torch.dtype:
        return self._precision if dtype == torch.float32 else _checked(dtype)

    @property
    def dtype(self) -> torch.dtype:
        return self.computed_in(self.result.dtype)

    def input(self, operand: Operand) -> Value:
        value = Value("input", (), (self._input_count,), dtype=_checked(operand.dtype))
        self._input_count += 1
        return self._with_shape(value, operand)

    def number(self, size: SymbolicSize, index: int) -> None:
        self._sizes.setdefault(repr(size), Size("input_size", (), (index,)))
        self._input_count += 1

    def constant(self, operand: Operand) -> Value:
        assert operand.constant is not None
        return constant(operand.constant, _checked(operand.dtype))

    def state(self, operand: Operand) -> Value:
        assert operand.state is not None
        data, dtype = operand.state.initial, self._stored_in(operand.dtype)
        initial = constant(data, dtype)
        if not _bytes_of(data).any():
            initial = constant(data.new_zeros(()), dtype).broadcast(data.shape)
        return Value("read_state", [initial], name=operand.state.name)

    def write_state(self, buffer: Operand, new: Operand) -> None:
        assert buffer.state is not None
        stored = new.value.to(self._stored_in(buffer.dtype))
        self._writes.append(Value("write_state", [stored], name=buffer.state.name))

    def output(self, operand: Operand) -> None:
        self._outputs.append(operand.value.to(operand.dtype))

    def lowered(self, arguments: Any) -> Any:
        """Convert the Operands in nested arguments to Values, and the SymbolicSizes to Sizes."""

        def lower(x: Any) -> Any:
            if isinstance(x, Operand):
                return self._with_shape(self._converted(x), x)
            if isinstance(x, SymbolicSize):
                numbers = (n for n in self.node.all_input_nodes if str(n.meta["val"]) == repr(x))
                return self._sizes.get(repr(x)) or self._size(next(numbers))
            return x

        return map_aggregate(arguments, lower)

    def _converted(self, x: Operand) -> Value:
        """Return a tensor in the current op's precision. A constant is converted at export."""
        dtype = self.computed_in(x.dtype)
        if (key := (x, dtype)) not in self._conversions:
            made = x.value.to(dtype) if x.constant is None else constant(x.constant, dtype)
            self._conversions[key] = made
        return self._conversions[key]

    def _with_shape(self, value: Value, operand: Operand) -> Value:
        for axis, size in enumerate(operand.shape):
            if isinstance(size, SymbolicSize):
                self._sizes.setdefault(repr(size), Size("size", [value], (axis,)))
        return value.shaped(self._sizes.get(repr(n), n) for n in operand.shape)

    def _size(self, number: Any) -> Any:
        """Convert a size that graph nodes compute from the inputs' shapes into a `Size`."""
        if not isinstance(number, Node):
            return number
        known = self._sizes.get(str(number.meta["val"]))
        return known or _ARITHMETIC[number.target](*map(self._size, number.args))

    def label(self, results: Sequence[Value]) -> None:
        """Give the current node's debug handle to these results and their unlabelled sources."""
        for expr in _dependencies(results, lambda expr: expr.handle is None):
            expr.handle = self.node.meta.get("debug_handle", -1)

    def finish(self) -> PreprocessResult:
        instructions: list[blob.Instruction] = []
        index: dict[Expression, int] = {}
        first: dict[str, int] = {}
        named: dict[str, Any] = {}
        for expression in _dependencies([*self._outputs, *self._writes], lambda expr: True):
            op = _instruction(expression, index, named)
            # Equal instructions run once, for example when every layer prepares the same mask.
            index[expression] = first.setdefault(repr(op), len(instructions))
            if index[expression] == len(instructions):
                handle = -1 if expression.handle is None else expression.handle
                instructions.append(dataclasses.replace(op, handle=handle))
        written = blob.Blob(blob.VERSION, instructions, [index[value] for value in self._outputs])
        handles = {op.handle: [op.handle] for op in instructions if op.handle >= 0}
        return PreprocessResult(blob.encode(written), named, handles)


def _checked(dtype: torch.dtype) -> torch.dtype:
    if dtype not in _DTYPES:
        raise Unsupported(f"the backend has no {dtype_name(dtype)}; use float32, or int32 or int64")
    return dtype


def _dependencies(results: Sequence[Expression], wanted: Any) -> list[Expression]:
    found, waiting = set(), list(results)
    while waiting:
        if (expr := waiting.pop()) not in found and wanted(expr):
            found.add(expr)
            waiting += expr.sources
    return sorted(found, key=lambda expr: expr.serial)


def _bytes_of(data: torch.Tensor) -> Any:
    flat = data.detach().contiguous().flatten()
    # A tensor of one element may have any stride, which `view` refuses.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()


def _instruction(
    expr: Expression, index: dict[Expression, int], named: dict[str, Any]
) -> blob.Instruction:
    name, data, dtype = expr.name, b"", ""
    if isinstance(expr, Value):
        dtype = dtype_name(expr.dtype)
    if isinstance(expr, Value) and expr.data is not None:
        content = _bytes_of(expr.data.to(expr.dtype))
        if content.size <= _INLINE_BYTES:
            data = content.tobytes()
        else:
            digest = hashlib.sha256(f"{dtype}{expr.numbers}".encode())
            digest.update(content)
            named[name := f"mps.{digest.hexdigest()[:32]}"] = content
    return blob.Instruction(
        op=expr.op,
        tensors=[index[value] for value in expr.tensors],
        numbers=[index[n] if isinstance(n, Size) else int(n) for n in expr.numbers],
        varying=[i for i, n in enumerate(expr.numbers) if isinstance(n, Size)],
        reals=[float(x) for x in expr.reals],
        dtype=dtype,
        name=name,
        data=data,
        handle=-1,
    )

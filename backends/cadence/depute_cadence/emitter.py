"""Collects the kernel calls that the lowering rules emit for a partition, and serializes them."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from depute.partitioners import Builder, Operand
from depute.plugins import CompileSpec, PreprocessResult, Unsupported, readable_size
from depute_cadence import blob, memory, passes
from depute_cadence.counting import describe_instructions
from depute_cadence.fixed_point import NEEDS_INT8, check_int8
from depute_cadence.instructions import MAX_RANK, Buffer, Instruction, Matrix, Value

_LARGEST_TENSOR = 2**28


class Emitter(Builder):
    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        self.instructions: list[Instruction] = []
        self.inputs: list[int] = []
        self.outputs: list[int] = []

    def input(self, operand: Operand) -> Value:
        value = Value.of(Buffer(_size(operand), port=len(self.inputs)), operand.shape)
        self.inputs.append(value.buffer.size)
        return value

    def constant(self, operand: Operand) -> Value:
        _size(operand)
        return self.stored(operand.constant)

    def output(self, operand: Operand) -> None:
        buffer = Buffer(_size(operand), port=len(self.inputs) + len(self.outputs))
        self.outputs.append(buffer.size)
        self.copy(operand.value, Value.of(buffer, operand.shape))

    def stored(self, integers: Any) -> Value:
        data = np.zeros(0, np.int8) if self.trial else integers.contiguous().numpy()
        return Value.of(Buffer(integers.numel(), data), integers.shape)

    def new(self, order: Sequence[int] = (), shape: Sequence[int] | None = None) -> Value:
        """Allocate a buffer for the current result, or for a tensor of another shape."""
        shape = self.result.shape if shape is None else shape
        return Value.of(Buffer(math.prod(shape)), shape, order)

    def dense(self, value: Value, order: Sequence[int] = ()) -> Value:
        """Return the value densely stored with its dims in this order, copying only if needed."""
        order = order or range(value.view.dim())
        if value.is_dense(order):
            return value
        view, data = value.view, value.buffer.data
        if data is None or self.trial:
            return self.copy(value, self.new(order, view.shape))
        whole = torch.from_numpy(data.flatten())
        items = whole.as_strided(view.shape, view.stride(), view.storage_offset())
        return Value.of(self.stored(items.permute(tuple(order))).buffer, view.shape, order)

    def copy(self, source: Value, target: Value) -> Value:
        return self._add(Instruction("copy", target, source))

    def emit(self, kind: str, out: Value, x: Value, y: Value | None = None, **fields: Any) -> Value:
        """Add an instruction that computes the current op's result, clamped to its int8 range."""
        q = check_int8(self.result)
        fields |= {"out_zero": q.zero_point, "low": q.low, "high": q.high}
        return self._add(Instruction(kind, out, x, y, **fields))

    def map(self, operand: Operand, function: Any = lambda real: real) -> Value:
        """Apply any unary function as a lookup table, by running PyTorch on all 256 inputs."""
        x, q = operand.value, check_int8(operand)
        result, integers = check_int8(self.result), torch.arange(-128, 128)
        reals = function((integers - q.zero_point).float() * q.scale)
        quantized = (reals * (1 / result.scale)).round() + result.zero_point
        table = quantized.nan_to_num(0).clamp(result.low, result.high).to(torch.int8)
        if torch.equal(table.long(), integers):
            # The table is the identity, so no instruction is needed. Return a new view, which
            # forgets that x was zero-padded (`unpadded`): the result's zero point may differ from
            # x's.
            return x.seen_as(x.view)
        order, shape = x.order, Matrix(1, 1, x.view.numel())
        x, out = self.dense(x, order), self.new(order, x.view.shape)
        return self._add(Instruction("lookup", out, x, table=table.numpy(), shape=shape))

    def _add(self, op: Instruction) -> Value:
        handle = self.node.meta.get("debug_handle") if op.out.buffer.port is None else None
        op.handles += [] if handle is None else [handle]
        self.instructions.append(op)
        return op.out

    def finish(self) -> PreprocessResult:
        for edit in passes.ALL:
            edit(self.instructions)
        banks = dict(json.loads(self.compile_specs["banks"]))
        plan = memory.plan(self.instructions, banks)
        data = blob.write(self.instructions, plan, self.inputs, self.outputs)
        used = ", ".join(f"{readable_size(size)} of {name}" for name, size in plan.sizes.items())
        calls = len(self.instructions)
        notes = [f"cadence: {calls} kernel calls, a blob of {readable_size(len(data))}; {used}"]
        if "count_instructions" in self.compile_specs:
            notes.append(describe_instructions(data, self.instructions, sum(self.inputs)))
        handles = {index: op.handles for index, op in enumerate(self.instructions)}
        return PreprocessResult(data, debug_handle_map=handles, notes=notes)


def _size(x: Operand) -> int:
    if x.dtype != torch.int8:
        raise Unsupported(f"it reads or gives {x}; {NEEDS_INT8}")
    if x.rank > MAX_RANK or not 0 < math.prod(x.shape) <= _LARGEST_TENSOR:
        raise Unsupported(f"{x} is empty, or has over {MAX_RANK} dims or 2^28 elements")
    return int(math.prod(x.shape))

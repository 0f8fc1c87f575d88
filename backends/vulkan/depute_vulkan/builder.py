"""Declares a partition's inputs, constants, mutable buffers and outputs, and writes its blob."""

from collections.abc import Sequence
from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import CompileSpec, PreprocessResult, Unsupported
from depute_vulkan import schedule, schema
from depute_vulkan.emitter import Emitter, Value, scalar
from depute_vulkan.views import View
from depute_vulkan.writer import Writer


def check_form(operand: Operand, takes_bytes: bool = True) -> None:
    if operand.dtype not in schema.DTYPES or (operand.dtype in schema.BYTES and not takes_bytes):
        raise Unsupported(f"{operand} is not float32, float16, int32, int64 or bool")
    if operand.rank > schema.RANK:
        raise Unsupported(f"{operand} has more than {schema.RANK} dims")


class VulkanBuilder(Emitter):
    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        # An input that is an integer, not a tensor, is None here.
        self._inputs: list[View | None] = []
        self._outputs: list[View] = []
        # Each mutable buffer that is written, such as a KV cache, paired with its new value.
        self._updates: list[tuple[View, View]] = []

    def input(self, operand: Operand) -> Value:
        check_form(operand)
        for dim, size in enumerate(operand.shape):
            self.sizes.add_input(size, schema.SizeOp.DIM, len(self._inputs), dim)
        view = self.check(self.allocate(operand.shape, operand.dtype))
        self._inputs.append(view)
        return Value.of(view, operand.dtype)

    def number(self, size: Any, index: int) -> None:
        self.sizes.add_input(size, schema.SizeOp.NUMBER, index)
        self._inputs.append(None)

    def constant(self, operand: Operand) -> Value:
        data: Any = operand.constant
        if operand.rank == 0 and operand.dtype == torch.float64:
            return scalar(data.item(), torch.float32)
        check_form(operand)
        if operand.rank == 0 and data.dtype not in schema.BYTES:
            return scalar(data.item(), data.dtype)
        is_exact = any("needs_fp32" in user.meta for user in operand.node.users)
        return self.weights(data, data.dtype if is_exact else None)

    def state(self, operand: Operand) -> Value:
        check_form(operand)
        state: Any = operand.state
        view: Any = self.view(self.weights(state.initial))
        view.storage.state = state.name
        return Value.of(view, operand.dtype)

    def _settled(self, value: Value, dtype: torch.dtype) -> View:
        """Store a value contiguously in this dtype, in memory that is not a mutable buffer's."""
        view: Any = self.view(value, dtype)
        fit = view.is_dense and view.storage.dtype == dtype and not view.storage.state
        return self.check(view if fit else self.copy(value, dtype))

    def output(self, operand: Operand) -> None:
        self.handles = frozenset()
        self._outputs.append(self._settled(operand.value, operand.dtype))
        for size in operand.shape:
            self.sizes.compile(size)

    def write_state(self, buffer: Operand, new: Operand) -> None:
        self.handles = frozenset()
        target: Any = self.view(buffer.value)
        self._updates.append((target, self._settled(new.value, target.storage.dtype)))

    def finish(self) -> PreprocessResult:
        shared = [view.storage for view in self._inputs if view]
        shared += [new.storage for _, new in self._updates]
        for buffer, new in self._updates:
            is_private = shared.count(new.storage) == 1
            if is_private and schedule.update_in_place(self.dispatches, buffer, new):
                self._outputs = [schedule.moved(view, new, buffer) for view in self._outputs]
            else:
                self.write(Value.of(new, torch.float32), buffer)
        dispatches = schedule.in_phases(schedule.needed(self.dispatches, self._outputs))
        return Writer(self.sizes).result(self._inputs, self._outputs, dispatches)

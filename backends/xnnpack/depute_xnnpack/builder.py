"""Declares a partition's inputs, constants and outputs, and writes its blob."""

from collections.abc import Sequence
from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import CompileSpec, PreprocessResult, Unsupported
from depute_xnnpack import schema, trial_load
from depute_xnnpack.emitter import Buffer, Emitter, check_int8
from depute_xnnpack.layout import Value, in_order
from depute_xnnpack.writer import Writer, max_sizes

# The dtypes allowed for a partition's inputs and outputs, with their codes in depute's C ABI.
_ABI_TYPES = {torch.float32: 6, torch.float16: 5, torch.int8: 1}


class XnnpackBuilder(Emitter):
    """Builds a partition that computes floats in fp32, and converts fp16 inputs and outputs."""

    dynamic_shapes = True

    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        # An integer input, which the blob ignores, is None here.
        self._inputs: list[Buffer | None] = []
        self._outputs: list[Buffer] = []

    def _check(self, operand: Operand) -> None:
        if operand.rank > schema.MAX_RANK:
            raise Unsupported(f"{operand} has more than {schema.MAX_RANK} dims")
        if 0 in max_sizes(operand.shape):
            raise Unsupported(f"{operand} is empty")

    def _check_argument(self, operand: Operand) -> None:
        if operand.quantization:
            check_int8(operand.quantization)
        elif operand.dtype not in (torch.float32, torch.float16):
            raise Unsupported(f"{operand} is neither float32 nor float16")
        if operand.rank == 0 and self.for_executorch:
            raise Unsupported("ExecuTorch's XNNPACK backend does not keep the rank of 0-d tensors")
        self._check(operand)

    def input(self, operand: Operand) -> Value:
        self._check_argument(operand)
        buffer = Buffer(operand.shape, operand.dtype, quantization=operand.quantization)
        self._inputs.append(buffer)
        is_half = operand.dtype == torch.float16
        return Value.of(self.convert(buffer, torch.float32) if is_half else buffer)

    def number(self, size: Any, index: int) -> None:
        self._inputs.append(None)

    def constant(self, operand: Operand) -> Value:
        assert operand.constant is not None
        if operand.dtype.is_complex:
            raise Unsupported(f"{operand} is complex")
        self._check(operand)
        return Value.of(self.weights(operand.constant, operand.quantization))

    def output(self, operand: Operand) -> None:
        self._check_argument(operand)
        buffer = in_order(self, operand.value)
        if operand.dtype == torch.float16:
            buffer = self.convert(buffer, torch.float16)
        elif buffer.data is not None or buffer in self._inputs or buffer in self._outputs:
            buffer = self.emit("Copy", buffer.sizes, input=buffer)
        self._outputs.append(buffer)

    def finish(self) -> PreprocessResult:
        nodes = self.nodes_behind(self._outputs)
        writer = Writer(self._inputs, self._outputs)
        blob = writer.blob(nodes)
        arguments = [
            (_ABI_TYPES[buffer.dtype], max_sizes(buffer.sizes)) if buffer else None
            for buffer in (*self._inputs, *self._outputs)
        ]
        if why := trial_load.why_refused(blob, writer.named_data, arguments, len(self._outputs)):
            raise Unsupported(why)
        handles = {i: [n.debug_handle] for i, n in enumerate(nodes) if n.debug_handle is not None}
        return PreprocessResult(blob, writer.named_data, handles)

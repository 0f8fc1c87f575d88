"""Builds a partition's TFLite model. Data is transposed only when an op needs another dim order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from depute.graph import Quantization, constant_of, dtype_name, is_dequantize, quantization_of
from depute.partitioners import Builder, Operand, Reordered
from depute.plugins import CompileSpec, PreprocessResult, Unsupported
from depute_mediatek import tflite
from depute_mediatek.model import Model, Tensor, check_shape


@dataclass(frozen=True)
class Value(Reordered):
    tensor: Tensor
    order: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Value":
        return cls(tensor, tuple(range(len(tensor.shape))))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.tensor.shape


def check_type(dtype: torch.dtype, quantization: Quantization | None) -> None:
    """Raise Unsupported unless the MDLA, MediaTek's NPU, supports activations of this type."""
    name = dtype_name(dtype)
    if quantization is None:
        if dtype not in (torch.float32, torch.bool):
            raise Unsupported(f"it has a tensor of {name}; give float32, or quantize the model")
    elif not quantization.is_per_tensor:
        raise Unsupported("the MDLA needs one scale for each activation, known at export")
    elif dtype != torch.int8 and (dtype != torch.int16 or quantization.zero_point):
        raise Unsupported(
            f"it has {name} with a zero point of {quantization.zero_point}; activations must be "
            "int8, or int16 with a zero point of 0"
        )


class TfliteBuilder(Builder):
    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        self.model = Model()

    def input(self, operand: Operand) -> Value:
        check_shape(operand.shape)
        check_type(operand.dtype, operand.quantization)
        if self.trial and is_dequantize(node := operand.node):
            q = quantization_of(node)
            if constant_of(node.args[0]) is not None and not (q and q.is_per_tensor):
                raise Unsupported("the MDLA takes such weights only in a layer of integers")
        self.model.inputs.append(Tensor(operand.shape, operand.dtype, operand.quantization))
        return Value.of(self.model.inputs[-1])

    def constant(self, operand: Operand) -> Value:
        assert operand.constant is not None
        check_shape(operand.shape)
        check_type(operand.dtype, operand.quantization)
        return Value.of(Tensor.of(operand.constant, operand.quantization))

    def output(self, operand: Operand) -> None:
        tensor = self.in_order(operand.value)
        if (tensor.dtype, tensor.shape) != (operand.dtype, operand.shape):
            raise Unsupported(f"its result is {operand}, which the MDLA does not give")
        if tensor.producer is None or tensor in self.model.outputs:
            tensor = self.model.move("RESHAPE", [tensor, list(tensor.shape) or [1]], tensor.shape)
        self.model.outputs.append(tensor)

    def finish(self) -> PreprocessResult:
        return PreprocessResult(tflite.serialize(self.model))

    def compute(
        self, code: str, inputs: Sequence[Any], shape: Sequence[int], **options: Any
    ) -> Any:
        """Add an op. If its inputs are quantized, it gets the scale of the current result."""
        operands = [x for x in inputs if isinstance(x, Tensor)]
        if any(x.dtype == torch.bool for x in operands):
            raise Unsupported("the MDLA does not compute on booleans")
        q = self.result.quantization if operands[0].quantization else None
        output = Tensor(tuple(shape), q.dtype if q else torch.float32, q)
        return self.model.add(code, inputs, output, **options)

    def in_order(self, x: Value, order: Sequence[int] | None = None) -> Tensor:
        """Return the tensor with its dims in this order, which defaults to row-major."""
        dims = range(x.rank) if order is None else order
        return self.model.transpose(x.tensor, [x.axis(dim) for dim in dims])

    def reshaped(self, x: Value, shape: Sequence[int]) -> Value:
        """Reshape a value. Adding or removing sizes of 1 keeps its dim order."""
        if tuple(shape) == x.shape:
            return x
        if (order := x.order_as(shape)) is None:
            return Value.of(self.model.reshape(self.in_order(x), shape))
        return Value(self.model.reshape(x.tensor, [shape[dim] for dim in order]), order)

    def aligned(self, values: Sequence[Value]) -> tuple[list[Tensor], tuple[int, ...]]:
        """Bring the values to one rank and one dim order, and return their tensors and that order.

        The order is that of the value that would be the costliest to transpose.
        """
        rank = max(x.rank for x in values)

        def cost(x: Value) -> tuple[bool, int, bool]:
            return x.tensor.data is None, sum(n != 1 for n in x.shape), x != Value.of(x.tensor)

        full = [self.reshaped(x, (1,) * (rank - x.rank) + x.shape) for x in values]
        order = max(full, key=cost).order
        return [self.in_order(x, order) for x in full], order

"""What the rules write to, and where a tensor's dims lie in memory.

A permute only renames dims. Data moves when an op needs another order, so a tensor stays channels
last from one convolution to the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from depute.graph import Quantization, constant_of, quantization_of
from depute.graph.quantization import is_dequantize
from depute.partitioners import Builder, Operand
from depute.plugins import CompileSpec, PreprocessResult, Unsupported
from depute_mediatek import tflite
from depute_mediatek.model import Model, Tensor, check_shape


@dataclass(frozen=True)
class Value:
    tensor: Tensor
    # PyTorch's dim for each of the tensor's axes.
    order: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Value":
        return cls(tensor, tuple(range(len(tensor.shape))))

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape[self.axis(dim)] for dim in range(self.rank))

    def axis(self, dim: int) -> int:
        if not self.rank:
            raise Unsupported("the tensor has no dims")
        return self.order.index(dim % self.rank)

    def permuted(self, dims: Sequence[int]) -> "Value":
        return Value(self.tensor, tuple(dims.index(dim) for dim in self.order))


def check_type(dtype: torch.dtype, quantization: Quantization | None) -> None:
    """Raise Unsupported unless the MDLA has such activations."""
    name = str(dtype).removeprefix("torch.")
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
            steps = quantization_of(node)
            if constant_of(node.args[0]) is not None and not (steps and steps.is_per_tensor):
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
        """An op on floats, or on integers with the scale of the running rule's result."""
        operands = [x for x in inputs if isinstance(x, Tensor)]
        if any(x.dtype == torch.bool for x in operands):
            raise Unsupported("the MDLA does not compute on booleans")
        steps = self.result.quantization if operands[0].quantization else None
        output = Tensor(tuple(shape), steps.dtype if steps else torch.float32, steps)
        return self.model.add(code, inputs, output, **options)

    def in_order(self, x: Value, order: Sequence[int] | None = None) -> Tensor:
        """The data with its dims in this order, which by default is row-major."""
        dims = range(x.rank) if order is None else order
        return self.model.transpose(x.tensor, [x.axis(dim) for dim in dims])

    def reshaped(self, x: Value, shape: Sequence[int]) -> Value:
        """Data moves only if more changes than dims of size 1."""
        if tuple(shape) == x.shape:
            return x
        old = [dim for dim, size in enumerate(x.shape) if size != 1]
        new = [dim for dim, size in enumerate(shape) if size != 1]
        if [x.shape[dim] for dim in old] != [shape[dim] for dim in new]:
            return Value.of(self.model.reshape(self.in_order(x), shape))
        placed = (new[old.index(dim)] for dim in x.order if dim in old)
        order = tuple(next(placed) if dim in new else dim for dim in range(len(shape)))
        return Value(self.model.reshape(x.tensor, [shape[dim] for dim in order]), order)

    def aligned(self, values: Sequence[Value]) -> tuple[list[Tensor], tuple[int, ...]]:
        """Give tensors one rank and one order: that of the one that would cost most to move."""
        rank = max(x.rank for x in values)

        def cost(x: Value) -> tuple[bool, int, bool]:
            return x.tensor.data is None, sum(n != 1 for n in x.shape), x != Value.of(x.tensor)

        full = [self.reshaped(x, (1,) * (rank - x.rank) + x.shape) for x in values]
        order = max(full, key=cost).order
        return [self.in_order(x, order) for x in full], order

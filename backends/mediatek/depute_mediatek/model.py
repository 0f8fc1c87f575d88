"""A TFLite graph under construction. It rejects shapes that MediaTek's NPU (MDLA) cannot run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from depute.graph import Quantization
from depute.plugins import Unsupported

MAX_RANK, MAX_SIDE = 4, 65535

# The TFLite ops that the backend emits, each with the name of its options table. LiteRT's MediaTek
# compiler lists all of them as supported.
OPTIONS = {
    **dict.fromkeys(("ABS", "DEQUANTIZE", "GREATER", "HARD_SWISH", "LOGISTIC", "MAXIMUM"), ""),
    **dict.fromkeys(("MINIMUM", "PAD", "PADV2", "PRELU", "QUANTIZE", "RELU", "RESHAPE"), ""),
    **dict.fromkeys(("CAST", "RSQRT", "SQRT", "TANH", "TRANSPOSE"), ""),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "SUM"), "Reducer"),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "Pool2D"),
    "ADD": "Add",
    "BATCH_MATMUL": "BatchMatMul",
    "CONCATENATION": "Concatenation",
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "DIV": "Div",
    "FULLY_CONNECTED": "FullyConnected",
    "GELU": "Gelu",
    "MUL": "Mul",
    "RESIZE_BILINEAR": "ResizeBilinear",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
    "SOFTMAX": "Softmax",
    "STRIDED_SLICE": "StridedSlice",
    "SUB": "Sub",
    "TRANSPOSE_CONV": "TransposeConv",
}


@dataclass(eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: torch.dtype
    quantization: Quantization | None = None
    data: torch.Tensor | None = None
    # Whether the data are stored in 4 bits each.
    is_packed: bool = False
    producer: "Op | None" = field(default=None, repr=False)

    @classmethod
    def of(cls, data: torch.Tensor, quantization: Quantization | None = None) -> "Tensor":
        return cls(tuple(data.shape), data.dtype, quantization, data)


@dataclass(eq=False)
class Op:
    code: str
    inputs: list[Tensor]
    output: Tensor
    # The op's options, under their names in TFLite's schema.
    options: dict[str, Any]


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(
            f"the shape {list(shape)} has rank {len(shape)}, and the MDLA takes at most {MAX_RANK}"
        )
    for side in shape:
        if not 1 <= side <= MAX_SIDE:
            raise Unsupported(
                f"the shape {list(shape)} has a side of {side}, and the MDLA takes 1 to {MAX_SIDE}"
            )


class Model:
    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.ops: list[Op] = []
        self._made: dict[Any, Tensor] = {}

    def add(self, code: str, inputs: Sequence[Any], output: Tensor, **options: Any) -> Tensor:
        """Add an op. Each input is a Tensor or a list of integers."""
        check_shape(output.shape)
        tensors = [
            x if isinstance(x, Tensor) else Tensor.of(torch.tensor(x, dtype=torch.int32))
            for x in inputs
        ]
        output.producer = Op(code, tensors, output, options)
        self.ops.append(output.producer)
        return output

    def move(
        self, code: str, inputs: Sequence[Any], shape: Sequence[int], **options: Any
    ) -> Tensor:
        """Add an op whose result has the type and the scale of its first input."""
        output = Tensor(tuple(shape), inputs[0].dtype, inputs[0].quantization)
        return self.add(code, inputs, output, **options)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        while x.shape != tuple(shape) and x.producer and x.producer.code == "RESHAPE":
            x = x.producer.inputs[0]
        if x.shape == tuple(shape):
            return x
        if x.data is not None:
            return Tensor.of(x.data.reshape(tuple(shape)), x.quantization)
        return self._once("RESHAPE", x, shape or [1], shape)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        shape = [x.shape[axis] for axis in axes]
        moved = [axis for axis in axes if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        if x.data is not None:
            return Tensor.of(x.data.permute(tuple(axes)), x.quantization)
        return self._once("TRANSPOSE", x, axes, shape)

    def dequantize(self, x: Tensor) -> Tensor:
        if x not in self._made:
            self._made[x] = self.add("DEQUANTIZE", [x], Tensor(x.shape, torch.float32))
        return self._made[x]

    def _once(self, code: str, x: Tensor, argument: Sequence[int], shape: Sequence[int]) -> Tensor:
        key = code, x, tuple(argument)
        if key not in self._made:
            self._made[key] = self.move(code, [x, list(argument)], shape)
        return self._made[key]

    def live_ops(self) -> list[Op]:
        needed = set(self.outputs)
        for op in reversed(self.ops):
            if op.output in needed:
                needed.update(op.inputs)
        return [op for op in self.ops if op.output in needed]

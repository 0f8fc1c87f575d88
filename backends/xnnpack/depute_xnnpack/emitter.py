"""Collects the tensors and nodes of an XNNPACK graph, before they are serialized as a blob."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from depute.graph import Quantization
from depute.partitioners import Builder
from depute.plugins import CompileSpec, Unsupported, target_runtime
from depute_xnnpack import schema

UNCLAMPED = (-math.inf, math.inf)

# The kinds of node that take int8. _MOVES only move data, so they keep the scale, and are matched
# by name prefix. _CLAMPS can clamp their result, and _OTHERS cannot.
_MOVES = (
    "Concat", "ConstantPad", "Copy", "MaxPool", "Narrow", "Reshape", "Slice", "Transpose", "View",
)  # fmt: skip
_CLAMPS = ("Add", "Clamp", "Conv2d", "ConvTranspose2d", "FullyConnected", "Multiply", "Subtract")
_OTHERS = ("GlobalAvgPool", "Hardswish", "Mean", "Sigmoid", "Tanh")


@dataclass(eq=False)
class Buffer:
    """A dense tensor in memory, which becomes one XNNPACK value."""

    sizes: tuple[Any, ...]
    dtype: torch.dtype = torch.float32
    # The elements of a constant, in any strides.
    data: torch.Tensor | None = None
    # A filter's scales are a vector if they are per channel, or a matrix if per group.
    quantization: Quantization | None = None
    # The bits in which an int8 filter is stored: 4, 5 or 8.
    bits: int = 8


@dataclass
class Node:
    kind: str
    # The node's fields in the blob's schema. A field that refers to a value holds its Buffer.
    fields: dict[str, Any]
    output: Buffer
    clamp: tuple[float, float]
    debug_handle: int | None


def check_int8(q: Quantization | None) -> Quantization:
    if q is None or q.dtype != torch.int8 or not q.is_per_tensor:
        raise Unsupported("a tensor is not quantized to int8 with one fixed scale")
    if not torch.finfo(torch.float32).tiny <= q.scale < math.inf or not -128 <= q.zero_point <= 127:
        raise Unsupported(f"the scale is {q.scale} and the zero point {q.zero_point}")
    return q


def check_ratio(ratio: float, least_power: int) -> None:
    """Decline an out-of-range requantization scale. XNNPACK only asserts on it, or miscomputes."""
    if not 2.0**least_power <= ratio < 255:
        raise Unsupported(f"it rescales by {ratio:.3g}, outside 2^{least_power} to 255")


def _int8_result(kind: str, inputs: list[Buffer], wanted: Quantization | None) -> Quantization:
    if kind.startswith(_MOVES):
        ranges = [check_int8(x.quantization) for x in inputs]
        ends = [end for q in ranges for end in (q.low, q.high)]
        ends = [-128, 127] if kind == "ConstantPad" else ends
        return dataclasses.replace(ranges[0], low=min(ends), high=max(ends))
    if kind not in (*_CLAMPS, *_OTHERS):
        raise Unsupported(f"XNNPACK has no {kind} for int8")
    result = check_int8(wanted)
    if kind in ("Add", "Subtract", "Multiply"):
        first, second = (check_int8(x.quantization).scale for x in inputs)
        for scale in (first * second,) if kind == "Multiply" else (first, second):
            check_ratio(scale / result.scale, -16 if kind == "Multiply" else -10)
    return result


def _int8_clamp(q: Quantization, clamp: tuple[float, float]) -> tuple[float, float]:
    """Round a clamp to int8 values, and drop each bound that saturation already enforces."""
    low, high = map(q.integer, clamp)
    return (
        -math.inf if low == -128 else (low - q.zero_point) * q.scale,
        math.inf if high == 127 else (high - q.zero_point) * q.scale,
    )


class Emitter(Builder):
    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        self.for_executorch = target_runtime() == "executorch"
        self._nodes: list[Node] = []
        # A cache, so that each buffer is transposed to each order only once.
        self.transposed: dict[tuple[Buffer, tuple[int, ...]], Buffer] = {}
        # For the result of a 1-D convolution or pool: the image of height 1 that it is a view of.
        self.images: dict[Buffer, Buffer] = {}

    def emit(
        self,
        kind: str,
        shape: Sequence[Any],
        /,
        *,
        clamp: tuple[float, float] = UNCLAMPED,
        dtype: torch.dtype = torch.float32,
        quantization: Quantization | None = None,
        **fields: Any,
    ) -> Buffer:
        """Add a node whose result has this shape in memory. int8 inputs give an int8 result."""
        if self.for_executorch and kind in schema.EXTENSIONS:
            raise Unsupported(f"it needs the node {kind}, which ExecuTorch's XNNPACK backend lacks")
        if len(shape) > schema.MAX_RANK:
            raise Unsupported(f"it needs {len(shape)} dims; XNNPACK has at most {schema.MAX_RANK}")
        inputs = [field for field in fields.values() if isinstance(field, Buffer)]
        read = [fields["input"]] if "filter" in fields else inputs
        is_int8 = any(x.quantization and not x.quantization.is_dynamic for x in read)
        if is_int8 and kind != "Convert":
            wanted = None if kind.startswith(_MOVES) else self.result.quantization
            dtype, quantization = torch.int8, _int8_result(kind, read, wanted)
        if quantization and not quantization.is_dynamic and not kind.startswith(_MOVES):
            clamp = _int8_clamp(quantization, clamp)
            if clamp[0] == clamp[1]:
                raise Unsupported("its result is clamped to a single value")
            if kind not in _CLAMPS:
                clamp = UNCLAMPED
                quantization = dataclasses.replace(quantization, low=-128, high=127)
        output = Buffer(tuple(shape), dtype, quantization=quantization)
        handle = self.node.meta.get("debug_handle") if hasattr(self, "node") else None
        self._nodes.append(Node(kind, fields, output, clamp, handle))
        return output

    def weights(self, data: torch.Tensor, quantization: Quantization | None = None) -> Buffer:
        """Make a constant. fp16 data stays fp16 only for depute's runtime, which can widen it."""
        if quantization and not quantization.is_dynamic:
            return Buffer(tuple(data.shape), data.dtype, data, check_int8(quantization))
        half = data.dtype == torch.float16 and not self.for_executorch
        return Buffer(tuple(data.shape), torch.float16 if half else torch.float32, data.detach())

    def convert(self, buffer: Buffer, dtype: torch.dtype) -> Buffer:
        return self.emit("Convert", buffer.sizes, dtype=dtype, input=buffer)

    def nodes_behind(self, outputs: Sequence[Buffer]) -> list[Node]:
        needed, live = set(outputs), []
        for node in reversed(self._nodes):
            if node.output in needed:
                needed.update(x for x in node.fields.values() if isinstance(x, Buffer))
                live.append(node)
        return live[::-1]

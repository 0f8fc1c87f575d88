"""The blob format: ExecuTorch's XNNPACK graph, with a few nodes that only depute has.

A blob that uses any such extension has a file identifier that ExecuTorch's runtime refuses.
"""

import functools
import operator
import struct
from dataclasses import dataclass, field
from typing import Any

from depute.format.flatbuffer import encode, f32, i16, i32, i64, u32, u64

NONE = 0xFFFFFFFF
FP32, FP16 = 1, 2
INT8, INT32, DYNAMIC_INT8 = 3, 5, 9
CHANNEL_INT8, CHANNEL_INT32, CHANNEL_INT4, GROUP_INT4 = 6, 7, 8, 10
# 5-bit weights with a scale per group, which only depute has. See `pack_5_bits` in writer.py.
GROUP_INT5 = 64
EXTERNAL_INPUT, EXTERNAL_OUTPUT = 1, 2
TRANSPOSED, ALIGN_CORNERS, KEEP_DIMS = 0x1, 0x8, 0x40
MAX_RANK = 6
# Special sizes in a View node: INFER is inferred, and `COPY_DIM - d` copies the input's dim d.
INFER, COPY_DIM = -1, -2


@dataclass(kw_only=True)
class Tensor:
    datatype: i16
    num_dims: u32
    dims: list[u32]
    constant_index: u32 = 0
    external_id: u32 = 0
    flags: u32 = 0
    id: u32


@dataclass(kw_only=True)
class PerChannel:
    unused_scales: list[f32] = field(default_factory=list)
    channel_dim: i32 = 0
    scales_index: u32
    scale_count: u32


@dataclass(kw_only=True)
class PerTensor:
    scale: f32
    zero_point: i32


@dataclass(kw_only=True)
class PerRow:
    """Dynamic quantization: each row's scale is computed at run time."""

    row_dims: i32


@dataclass(kw_only=True)
class PerGroup:
    unused_scales: list[f32] = field(default_factory=list)
    channel_dim: i32 = 0
    group_size: i32
    unused_halves: bytes | None = None
    # The index of the constant that holds the scales, in bfloat16.
    scales_index: u32
    scale_count: u32


@dataclass(kw_only=True)
class QuantizedTensor:
    tensor: Tensor
    parameters: PerChannel | PerTensor | PerRow | PerGroup


@dataclass(kw_only=True)
class OneInput:
    input: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class TwoInputs:
    input: u32
    other: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class WithScalar:
    scalar: f32
    input: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class Weighted:
    input: u32
    filter: u32
    bias: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class Window:
    top: u32
    right: u32
    bottom: u32
    left: u32
    kernel_height: u32
    kernel_width: u32
    stride_height: u32
    stride_width: u32
    dilation_height: u32
    dilation_width: u32


@dataclass(kw_only=True)
class Conv(Window):
    group_inputs: u32
    group_outputs: u32
    groups: u32
    adjustment_height: u32
    adjustment_width: u32
    input: u32
    filter: u32
    bias: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class Pool(Window):
    input: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class WithDims:
    num_dims: u32
    dims: list[u32]
    input: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class Resize:
    height: u32
    width: u32
    input: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class Pad:
    before: list[u32]
    after: list[u32]
    scalar: f32
    input: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class Concat:
    axis: u32
    input0: u32
    input1: u32
    input2: u32 = 0
    input3: u32 = 0
    output: u32
    flags: u32 = 0
    input4: u32 = 0


@dataclass(kw_only=True)
class Slice:
    num_dims: u32
    offsets: list[u32]
    sizes: list[u32]
    input: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class WithList:
    items: list[i64]
    input: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class Narrow:
    """A slice of each dim, as in Python."""

    starts: list[i64]
    ends: list[i64]
    input: u32
    output: u32
    flags: u32 = 0


@dataclass(kw_only=True)
class GroupNorm:
    """The channels are the input's last dim."""

    groups: u32
    eps: f32
    input: u32
    weight: u32
    bias: u32
    output: u32
    flags: u32 = 0


# Each kind of node, with the class that has its fields. The order across both tables gives the
# FlatBuffer union's tags. A kind that maps to `object` only holds its place, and is never written.
_STANDARD = {
    "Add": TwoInputs, "FullyConnected": Weighted, "Softmax": OneInput, "Sigmoid": OneInput,
    "Transpose": WithDims, "Clamp": OneInput, "Conv2d": Conv, "Div": TwoInputs,
    "ResizeBilinear": Resize, "ConstantPad": Pad, "AvgPool": Pool, "Minimum": TwoInputs,
    "DepthwiseConv2d": Conv, "MaxPool": Pool, "Multiply": TwoInputs, "Subtract": TwoInputs,
    "Floor": OneInput, "Convert": OneInput, "GlobalAvgPool": OneInput, "Reshape": WithDims,
    "ArgMaxPool": object, "Sqrt": OneInput, "Ceil": OneInput, "Hardswish": OneInput,
    "LeakyRelu": WithScalar, "Maximum": TwoInputs, "Negate": OneInput, "Square": OneInput,
    "Elu": WithScalar, "Abs": OneInput, "Prelu": TwoInputs, "Concat2": Concat, "Concat3": Concat,
    "Concat4": Concat, "Slice": Slice, "Attention": object, "BatchMatmul": TwoInputs,
    "Concat5": Concat, "ConvTranspose2d": Conv, "Rsqrt": OneInput, "Log": OneInput,
    "Gelu": OneInput, "Tanh": OneInput, "Exp": OneInput, "Sin": OneInput, "Copy": OneInput,
    "Cos": OneInput,
}  # fmt: skip
EXTENSIONS = {
    "Sum": WithList, "Mean": WithList, "View": WithList, "Narrow": Narrow, "Round": OneInput,
    "GroupNorm": GroupNorm, "Standardize": WithScalar, "ApproxGelu": OneInput, "Mish": OneInput,
    "Softplus": OneInput,
}  # fmt: skip
NODES: dict[str, Any] = {
    name: dataclass(kw_only=True)(type(name, (base,), {}))
    for name, base in (_STANDARD | EXTENSIONS).items()
}
Operation: Any = functools.reduce(operator.or_, NODES.values())


@dataclass(kw_only=True)
class Range:
    low: f32
    high: f32


@dataclass(kw_only=True)
class Node:
    operation: Operation
    handle: u32 = 0
    clamp: Range | None = None


@dataclass(kw_only=True)
class Value:
    tensor: Tensor | QuantizedTensor


@dataclass(kw_only=True)
class Constant:
    offset: u64 = 0
    size: u64 = 0
    key: str | None = None


@dataclass(kw_only=True)
class Graph:
    version: str = "0"
    nodes: list[Node]
    values: list[Value]
    argument_count: u32
    input_ids: list[u32]
    output_ids: list[u32]
    unused_buffers: bytes | None = None
    unused_sizes: bytes | None = None
    # Index 0 stands for no constant.
    constants: list[Constant] = field(default_factory=list)


def serialize(graph: Graph, extended: bool) -> bytes:
    """Return a header and then the graph.

    The header gives the offset and size of the graph, and of a constant data section that is empty.
    """
    body = encode(graph, b"XND1" if extended else b"XN01")
    start, size = 32, len(body)
    end = start + size + -size % 16
    header = struct.pack("<4x4sHIIIQ", b"XH00", 30, start, size, end, 0)
    return (header.ljust(start, b"\0") + body).ljust(end, b"\0")

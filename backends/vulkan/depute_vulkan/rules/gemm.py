"""Chooses the shader for a batched GEMM, and describes its operands for gemm_operands.glsl."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from depute.graph import broadcast_shape, max_size
from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term
from depute_vulkan.emitter import Value
from depute_vulkan.rules.table import lanes_for
from depute_vulkan.schema import SizeOp
from depute_vulkan.sizes import Formula, alignment
from depute_vulkan.views import View

# With at most this many rows or columns, the tiled shader would be mostly idle, so it is not used.
_NARROW = 4
# The largest K for the tiled shader, and for the others. The limits keep shader loops short.
_MAX_TILED_K, _MAX_K = 1 << 15, 1 << 22
# The runtime may use its largest tile, of up to _LARGE_SIDE rows and columns, only if the result
# fills at least _LARGE_TILES such tiles. That is about enough to keep a device busy.
_LARGE_SIDE, _LARGE_TILES = 128, 32
# The number of weights in one load of the GEMV shader, by bit width. The key 0 is for floats.
_GEMV_BLOCK = {0: 4, 8: 16, 4: 32}
# The shaders' VECTORS option is a bit mask of the vector loads that the operands allow. The flags 1
# and 2 (`Side.LEFT` and `Side.RIGHT`) mean that this operand allows vec4 loads along K. The flag 4
# means that the right operand allows vec4 loads of four adjacent columns.
_ALONG_COLUMNS = 4
# The flags 8 (left) and 16 (right) of VECTORS, computed as `side * _OCTETS`, mean that this operand
# is fp16 and allows loads of 8 elements along K.
_OCTETS = 8


class Side(enum.IntEnum):
    NEITHER = 0
    LEFT = 1
    RIGHT = 2


@dataclass(frozen=True)
class Scaled:
    """Describes a right operand of packed integers, with a scale for each `group` along K."""

    bits: int
    scales: View
    has_zero_points: bool
    group: int


@dataclass(frozen=True)
class Im2col:
    """Describes a right operand that is an image, which the shader reads as its im2col matrix."""

    options: Sequence[int]
    # The convolution's shader parameters. `gemm` appends them after its own 12.
    params: Sequence[Any]
    # The image's channels if K runs over [tap][channel], or 0 if it runs over [channel][tap].
    channels: int
    padding_value: int = 0


def _has_octets(side: View, dim: int) -> bool:
    return bool(side.storage and side.storage.dtype == torch.float16 and side.has_quads(dim, 2))


def gemm(
    left: View,
    right: View,
    *,
    scaled: Scaled | None = None,
    im2col: Im2col | None = None,
    int8_weights: Side = Side.NEITHER,
) -> Value:
    """Multiply [..., rows, K] by [..., K, columns]. Packed weights' strides count int32 words."""
    *batch, rows, k = left.shape
    columns, matrices = right.shape[-1], math.prod(batch)
    if max_size(k) > _MAX_K:
        raise Unsupported(f"it sums {max_size(k)} terms, over {_MAX_K}")
    operands = [side.picked(range(len(batch))) for side in (left, right)]
    params = [rows, columns, k, *left.strides[-2:], right.strides[-1], right.strides[-2]]
    if scaled:
        operands.append(scaled.scales)
        params += [scaled.group, k // scaled.group]
    elif im2col:
        params += [0, 0, im2col.padding_value, 0, 0, *im2col.params]
    vectors = left.has_quads(-1) * Side.LEFT + right.has_quads(-2) * Side.RIGHT
    octets = _has_octets(left, -1) * Side.LEFT + _has_octets(right, -2) * Side.RIGHT
    has_column_quads = right.has_quads(-1) and alignment(columns) >= 4
    is_wide = min(max_size(rows), max_size(columns)) >= _LARGE_SIDE
    options = [
        *((scaled.bits, scaled.has_zero_points) if scaled else (0, 0)),
        (left.strides[-1] == 1) * Side.LEFT + (right.strides[-2] == 1) * Side.RIGHT,
        *(im2col.options if im2col else (0, 0, 0, 0)),
        vectors + has_column_quads * _ALONG_COLUMNS + octets * _OCTETS,
        alignment(k),
        im2col.channels if im2col else 0,
        int8_weights,
        scaled.group if scaled else 0,
    ]
    is_large = is_wide and max_size(matrices * rows * columns) >= _LARGE_TILES * _LARGE_SIDE**2
    kernel = Kernel("matmul", operands, [0, *options, is_large], params, matrices)

    block = _GEMV_BLOCK[scaled.bits if scaled else 8 if int8_weights else 0]
    has_blocks = alignment(k) >= block and (not scaled or scaled.group % block == 0)
    is_streamed = vectors == Side.LEFT + Side.RIGHT and not im2col and int8_weights != Side.LEFT
    if has_blocks and is_streamed and max_size(columns) > _NARROW:
        # `lanes` invocations share each dot product. Give each at least two blocks of weights.
        lanes = 1 << min(max(max_size(k) // block // 2, 1).bit_length() - 1, 5)
        shader, teams = "gemv", (columns + 3) // 4
    else:
        lanes = lanes_for(k // 4, right.strides[-2] == 1 or (columns == 1 and not im2col))
        shader, teams = "matvec", columns
    narrow = Kernel(shader, operands, [lanes, *options], params, matrices * rows * teams * lanes)

    if min(max_size(rows), max_size(columns)) <= _NARROW or max_size(k) > _MAX_TILED_K:
        if max_size(narrow.count) >= 1 << 32:
            raise Unsupported(f"it needs {max_size(narrow.count)} invocations, over 2**32")
        kernel = narrow
    elif not isinstance(rows, int):
        # The row count is dynamic, as in an LLM's prefill and decode, so choose at run time.
        for choice, excess in ((kernel, rows - _NARROW), (narrow, _NARROW + 1 - rows)):
            chosen = Formula(SizeOp.MIN, Formula(SizeOp.MAX, excess, 0), 1)
            choice.count = Formula(SizeOp.MUL, choice.count, chosen)
        kernel.alternative = narrow
    return Value(Term(kernel), (*batch, rows, columns), torch.float32)


def broadcast_gemm(left: View, right: View, **packing: Any) -> Value:
    """Like `gemm`, but the batch dims broadcast."""
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    if len(right.shape) == 2:
        # Merge the batch into the rows, if that needs no copy.
        left = left.reshaped((math.prod(left.shape[:-1]), left.shape[-1])) or left
        batch = left.shape[:-2]
    sides = (side.expanded((*batch, *side.shape[-2:])) for side in (left, right))
    return gemm(*sides, **packing).reshaped(shape)

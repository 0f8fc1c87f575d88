"""Layers whose weights stay packed in 4 or 8 bits."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from depute.graph import pack_nibbles
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_mps.builder import MlxBuilder
from depute_mps.rules.movement import padded, taken
from depute_mps.rules.table import finished, rules
from depute_mps.values import Value, constant

# The quantization group sizes that MLX has kernels for.
_GROUPS = (128, 64, 32)


class _Packed:
    """A matrix in MLX's format: `scale * unsigned + bias`, with rows padded to whole groups."""

    def __init__(self, g: MlxBuilder, weight: Operand) -> None:
        q, data = weight.quantization, weight.constant
        if q is None or data is None or q.is_dynamic or weight.rank != 2 or not data.numel():
            raise Unsupported(f"its weight, {weight}, is not a constant, quantized matrix")
        if q.high - q.low > 255:
            raise Unsupported("its weight has more than 8 bits")
        rows, self.columns = data.shape
        height, block = q.block or data.shape
        if block == self.columns:
            block += -block % _GROUPS[-1]
        if block % _GROUPS[-1] or height not in (1, rows):
            raise Unsupported(f"its scales are for blocks of {q.block}; MLX needs (1, 32 * n)")
        group = next(size for size in _GROUPS if block % size == 0)
        bits = 4 if q.high - q.low < 16 else 8
        self.numbers, self.padding = (group, bits), -self.columns % group

        def by_group(values: Any) -> torch.Tensor:
            grid = torch.atleast_2d(torch.as_tensor(values)).float().expand(rows, -1)
            return grid.repeat_interleave(block // group, 1)

        # MLX stores `integer - lowest`. Choose -2^(bits - 1) for `lowest` if possible, so that a
        # symmetric weight's bias, `scale * lowest`, adds no rounding error in a 16-bit float.
        half = 2 ** (bits - 1)
        lowest = -half if -half <= q.low and q.high < half else q.low
        scales = by_group(q.scale)
        biases = scales * (lowest - by_group(q.zero_point))
        if g.trial:
            packed = torch.empty(rows, 0, dtype=torch.uint32)
        else:
            items = F.pad((data.short() - lowest).byte(), (0, self.padding)).contiguous()
            packed = (pack_nibbles(items) if bits == 4 else items).view(torch.uint32)
        self.parts = [constant(packed), constant(scales, g.dtype), constant(biases, g.dtype)]


@rules.quantized("linear")
def linear(g: MlxBuilder, x: Operand, weight: Operand, bias: Operand | None) -> Any:
    if x.quantization or g.result.quantization or (bias and bias.quantization):
        raise Unsupported("MLX quantizes only weights; use MPSQuantizer")
    packed = _Packed(g, weight)
    rows = g.lowered(x).reshape((math.prod(g.lowered(x).shape[:-1]), packed.columns))
    rows = padded(rows, [(0, 0), (0, packed.padding)], 0)
    y = Value("quantized_matmul", [rows, *packed.parts], packed.numbers)
    y = y + g.lowered(bias) if bias else y
    return finished(g, y.reshape((*g.lowered(x).shape[:-1], weight.shape[0])))


@rules.quantized("embedding")
def embedding(g: MlxBuilder, weight: Operand, indices: Operand, *_for_training: Any) -> Any:
    if g.result.quantization:
        raise Unsupported("MLX quantizes only weights; use MPSQuantizer")
    packed, at = _Packed(g, weight), g.lowered(indices)
    flat = at.reshape([math.prod(at.shape)])
    parts = [taken(part, 0, flat) for part in packed.parts]
    rows = Value("dequantize", parts, packed.numbers, dtype=g.dtype).slice(1, 0, packed.columns)
    return finished(g, rows.reshape((*at.shape, packed.columns)))

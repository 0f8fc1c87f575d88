"""Linear layers, matmuls and attention."""

import math
from typing import Any

import torch

from depute.partitioners import Attention, Operand
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import Tensor
from depute_mediatek.rules.elementwise import FP16_MAX, as_floats, binary, greater, signs
from depute_mediatek.rules.reduction import reduce, softmax
from depute_mediatek.rules.table import check_rescale, rule
from depute_mediatek.rules.weights import Weights

# A masked score is set to -_MASK. It is half of fp16's maximum, so that the softmax can subtract
# two scores without overflow.
_MASK = FP16_MAX / 2


def _fully_connected(g: TfliteBuilder, x: Operand, weights: Weights) -> Value:
    rows = g.in_order(g.reshaped(x.value, (1, *x.shape)) if x.rank == 1 else x.value)
    inputs = [rows, *weights.tensors(rows, (0, 1))]
    shape = (*rows.shape[:-1], len(weights.data))
    result = g.compute("FULLY_CONNECTED", inputs, shape, keepNumDims=len(shape) > 2)
    return g.reshaped(Value.of(result), g.result.shape)


def _batch_matmul(g: TfliteBuilder, x: Value, y: Value, transposed: bool = False) -> Value:
    rank = max(x.rank, y.rank)
    a, b = (g.in_order(g.reshaped(v, (1,) * (rank - v.rank) + v.shape)) for v in (x, y))
    if a.dtype != b.dtype:
        raise Unsupported(f"it mixes {a.dtype} with {b.dtype}")
    if a.quantization and b.quantization:
        check_rescale(g, a.quantization.scale * b.quantization.scale)
    shape = (*map(max, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1 - transposed])
    return Value.of(g.compute("BATCH_MATMUL", [a, b], shape, adjY=transposed))


@rule("linear", quantized=True)
def linear(g: TfliteBuilder, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    if weight.rank != 2 or (bias is not None and bias.rank > 1):
        raise Unsupported(f"its weight is {weight} and its bias {bias}, not a matrix and a vector")
    return _fully_connected(g, x, Weights.of(g, x, weight, bias, 0))


@rule("matmul mm bmm", quantized=True)
def matmul(g: TfliteBuilder, x: Operand, y: Operand) -> Value:
    if y.rank == 2 and y.constant is not None and not y.quantization:
        return _fully_connected(g, x, Weights.of(g, x, y, None, 1))
    rows = g.reshaped(x.value, (1, *x.shape)) if x.rank == 1 else x.value
    columns = g.reshaped(y.value, (*y.shape, 1)) if y.rank == 1 else y.value
    return g.reshaped(_batch_matmul(g, rows, columns), g.result.shape)


@rule("addmm baddbmm")
def addmm(g: TfliteBuilder, bias: Operand, x: Operand, y: Operand) -> Value:
    if y.rank == 2 and bias.rank == 1 and y.constant is not None and bias.constant is not None:
        return _fully_connected(g, x, Weights.of(g, x, y, bias, 1))
    return binary(g, "ADD", matmul(g, x, y), bias)


@rule("scaled_dot_product_attention")
def attention(g: TfliteBuilder, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    a = Attention.of(args, kwargs)
    *batch, length, head_size = query.shape
    if a.enable_gqa and (key.shape[:-2] != value.shape[:-2] or key.shape[:-3] != query.shape[:-3]):
        raise Unsupported(f"its grouped heads broadcast, with {query}, {key} and {value}")

    def grouped(x: Value) -> Value:
        """Stack the query heads that share a key head, so that they become rows of one head."""
        if not a.enable_gqa:
            return x
        return g.reshaped(x, (*key.shape[:-2], batch[-1] // key.shape[-3] * length, x.shape[-1]))

    # Apply the scale in two parts: multiply the query by a power of 2, which is exact, and let the
    # softmax multiply by the rest, `beta`. As `beta` is 16 to 32, the tensor of scores is that much
    # smaller, so true scores of up to a million do not overflow fp16.
    factor = a.factor(head_size)
    if not 2**-10 <= abs(factor) <= 2**10:
        raise Unsupported(f"its scale, {factor}, is too far from 1 for fp16")
    mantissa, exponent = math.frexp(factor)
    beta = 32 * abs(mantissa)
    scaled = binary(g, "MUL", query, math.copysign(2.0**exponent / 32, factor))
    scores = _batch_matmul(g, grouped(scaled), key.value, transposed=True)
    if a.enable_gqa:
        scores = g.reshaped(scores, (*batch, length, key.shape[-2]))
    if a.is_causal:
        earlier = torch.ones(length, key.shape[-2], dtype=torch.bool).tril()
        scores = binary(g, "MINIMUM", signs(g, Value.of(Tensor.of(earlier)), _MASK), scores)
    scores, sees = (scores, None) if a.mask is None else _masked(g, scores, a.mask, beta)
    result = _batch_matmul(g, grouped(softmax(g, scores, -1, beta)), value.value)
    result = g.reshaped(result, g.result.shape)
    return result if sees is None else binary(g, "MUL", result, sees)


def _masked(g: TfliteBuilder, scores: Value, mask: Operand, beta: float) -> tuple[Value, Any]:
    """Mask scores that the softmax will multiply by `beta`.

    Also return a factor (or None) that zeroes each fully masked row.
    """
    if mask.dtype == torch.bool:
        scores = binary(g, "MINIMUM", signs(g, mask.value, _MASK), scores)
    else:
        bias, top = _bias(g, mask, beta)
        scores = binary(g, "ADD", scores, bias)
    if mask.constant is not None:
        seen = mask.constant if mask.dtype == torch.bool else mask.constant > -math.inf
        sees = seen.any(-1, keepdim=True)
        return scores, None if sees.all() else Value.of(Tensor.of(sees.float()))
    if mask.dtype == torch.bool:
        return scores, reduce(g, "REDUCE_MAX", as_floats(g, mask.value), [-1])
    return scores, as_floats(g, greater(g, top, -_MASK))


def _bias(g: TfliteBuilder, mask: Operand, beta: float) -> tuple[Value, Any]:
    """Return a finite additive mask divided by `beta`, and its row maxima (None if constant).

    Each row is shifted to a maximum of 0, since in fp16 a large offset would round off the scores.
    """
    if mask.constant is not None:
        shifted = mask.constant - mask.constant.amax(-1, keepdim=True).nan_to_num(neginf=0)
        return Value.of(Tensor.of((shifted / beta).clamp(min=-_MASK))), None
    finite = binary(g, "MAXIMUM", -_MASK, binary(g, "MUL", mask, 1 / beta))
    top = reduce(g, "REDUCE_MAX", finite, [-1])
    return binary(g, "SUB", finite, top), top

"""Matrix products, and attention."""

import math
from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import Tensor
from depute_mediatek.rules.elementwise import FP16_MAX, as_floats, binary, greater, signs
from depute_mediatek.rules.reduction import reduce, softmax
from depute_mediatek.rules.table import INTEGERS, Weights, aten, check_rescale, op


def _fully_connected(g: TfliteBuilder, x: Operand, weights: Weights) -> Value:
    rows = g.in_order(g.reshaped(x.value, (1, *x.shape)) if x.rank == 1 else x.value)
    inputs = [rows, *weights.tensors(rows, (0, 1))]
    shape = (*rows.shape[:-1], len(weights.data))
    result = g.compute("FULLY_CONNECTED", inputs, shape, keepNumDims=len(shape) > 2)
    return g.reshaped(Value.of(result), g.result.shape)


def _product(g: TfliteBuilder, x: Value, y: Value, transposed: bool = False) -> Value:
    rank = max(x.rank, y.rank)
    a, b = (g.in_order(g.reshaped(v, (1,) * (rank - v.rank) + v.shape)) for v in (x, y))
    if a.dtype != b.dtype:
        raise Unsupported(f"it mixes {a.dtype} with {b.dtype}")
    if a.quantization and b.quantization:
        check_rescale(g, a.quantization.scale * b.quantization.scale)
    shape = (*map(max, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1 - transposed])
    return Value.of(g.compute("BATCH_MATMUL", [a, b], shape, adjY=transposed))


@op(aten.linear.default, integers=INTEGERS, fuses=True)
def linear(g: TfliteBuilder, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    if weight.rank != 2 or (bias is not None and bias.rank > 1):
        raise Unsupported(f"its weight is {weight} and its bias {bias}, not a matrix and a vector")
    return _fully_connected(g, x, Weights.of(g, x, weight, bias, 0))


@op(aten.matmul.default, aten.mm.default, aten.bmm.default, integers=INTEGERS)
def matmul(g: TfliteBuilder, x: Operand, y: Operand) -> Value:
    if y.rank == 2 and y.constant is not None and not y.quantization:
        return _fully_connected(g, x, Weights.of(g, x, y, None, 1))
    rows = g.reshaped(x.value, (1, *x.shape)) if x.rank == 1 else x.value
    columns = g.reshaped(y.value, (*y.shape, 1)) if y.rank == 1 else y.value
    return g.reshaped(_product(g, rows, columns), g.result.shape)


@op(aten.addmm.default, aten.baddbmm.default, fuses=True)
def addmm(g: TfliteBuilder, bias: Operand, x: Operand, y: Operand) -> Value:
    if y.rank == 2 and bias.rank == 1 and y.constant is not None and bias.constant is not None:
        return _fully_connected(g, x, Weights.of(g, x, y, bias, 1))
    return binary(g, "ADD", matmul(g, x, y), bias)


@op(aten.scaled_dot_product_attention.default)
def attention(
    g: TfliteBuilder,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None,
    *,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    if mask is not None and is_causal:
        raise Unsupported("it is both masked and causal")
    *batch, length, depth = query.shape
    if enable_gqa and (key.shape[:-2] != value.shape[:-2] or key.shape[:-3] != query.shape[:-3]):
        raise Unsupported(f"its grouped heads broadcast, with {query}, {key} and {value}")

    def grouped(x: Value) -> Value:
        """Heads that share their keys become more rows of one head."""
        if not enable_gqa:
            return x
        return g.reshaped(x, (*key.shape[:-2], batch[-1] // key.shape[-3] * length, x.shape[-1]))

    scaled = binary(g, "MUL", query, depth**-0.5 if scale is None else scale)
    scores = _product(g, grouped(scaled), key.value, transposed=True)
    if enable_gqa:
        scores = g.reshaped(scores, (*batch, length, key.shape[-2]))
    if is_causal:
        earlier = torch.ones(length, key.shape[-2], dtype=torch.bool).tril()
        scores = binary(g, "MINIMUM", signs(g, Value.of(Tensor.of(earlier)), FP16_MAX), scores)
    sees = None
    if mask is not None:
        scores, sees = _masked(g, scores, mask)
    result = _product(g, grouped(softmax(g, scores, -1)), value.value)
    result = g.reshaped(result, g.result.shape)
    return result if sees is None else binary(g, "MUL", result, sees)


def _masked(g: TfliteBuilder, scores: Value, mask: Operand) -> tuple[Value, Any]:
    """The scores, and 0 for each query that sees no key and so gives zeros, or 1."""
    if mask.dtype == torch.bool:
        scores = binary(g, "MINIMUM", signs(g, mask.value, FP16_MAX), scores)
    else:
        scores = binary(g, "MAXIMUM", -FP16_MAX, binary(g, "ADD", scores, mask))
    if mask.constant is not None:
        seen = mask.constant if mask.dtype == torch.bool else mask.constant > -math.inf
        sees = seen.any(-1, keepdim=True)
        return scores, None if sees.all() else Value.of(Tensor.of(sees.float()))
    flags = mask.value if mask.dtype == torch.bool else greater(g, mask, -math.inf)
    return scores, reduce(g, "REDUCE_MAX", as_floats(g, flags), [-1])

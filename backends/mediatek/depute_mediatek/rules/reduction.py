"""Reductions, softmax and norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name
from depute.partitioners import Norm, Operand, affine_terms, batch_norm_terms
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import Tensor
from depute_mediatek.rules.elementwise import binary, unary, value_of
from depute_mediatek.rules.table import check_rescale, rule

# The most elements that a quantized mean can sum without overflowing int32.
_MOST_SUMMED = {torch.int8: 2**18, torch.int16: 2**15}


def reduce(g: TfliteBuilder, code: str, x: Value, dims: Sequence[int] | None) -> Value:
    """Reduce over dims, and keep them with size 1."""
    axes = sorted({x.axis(dim) for dim in dims or range(max(x.rank, 1))})
    sizes = x.tensor.shape
    if q := x.tensor.quantization:
        check_rescale(g, q.scale)
        if (count := math.prod(sizes[axis] for axis in axes)) > _MOST_SUMMED[q.dtype]:
            raise Unsupported(f"a sum of {count} integers could overflow")
    shape = [1 if axis in axes else size for axis, size in enumerate(sizes)]
    return Value(g.compute(code, [x.tensor, axes], shape, keepDims=True), x.order)


@rule("mean mean.dim", quantized=True)
@rule("sum sum.dim_IntList amax max")
def reduction(g: TfliteBuilder, x: Operand, dims: Any = None, keepdim: bool = False) -> Value:
    code = {"mean": "MEAN", "sum": "SUM"}.get(base_name(g.node), "REDUCE_MAX")
    return g.reshaped(reduce(g, code, x.value, dims), g.result.shape)


@rule("amin min")
def amin(g: TfliteBuilder, x: Operand, dims: Any = None, keepdim: bool = False) -> Value:
    largest = reduce(g, "REDUCE_MAX", binary(g, "MUL", x, -1), dims)
    return g.reshaped(binary(g, "MUL", largest, -1), g.result.shape)


def softmax(g: TfliteBuilder, x: Value, dim: int) -> Value:
    last = x.order[x.axis(dim)]
    order = (*(d for d in x.order if d != last), last)
    return unary(g, "SOFTMAX", Value(g.in_order(x, order), order), beta=1.0)


@rule("softmax.int _softmax")
def softmax_in(g: TfliteBuilder, x: Operand, dim: int, dtype: Any) -> Value:
    """`dtype` needs no check here, since the builder declines any result but float32."""
    return softmax(g, x.value, dim)


def _affine(g: TfliteBuilder, x: Value, weight: Any, bias: Any, rank: int) -> Value:
    for code, term, shape in affine_terms(weight, bias, rank):
        x = binary(g, code.upper(), x, g.reshaped(value_of(g, term), shape))
    return x


@rule("layer_norm rms_norm group_norm", derived="native_layer_norm")
def norm(g: TfliteBuilder, x: Operand, *args: Any) -> Value:
    n, y = Norm.of(g, x, args), x.value
    if n.groups:
        batch, channels, *rest = x.shape
        rows = channels // n.groups * math.prod(rest[:-1])
        y = g.reshaped(y, (batch, n.groups, rows, math.prod(rest[-1:])))
    dims = n.dims or (2, 3)
    if n.centered:
        y = binary(g, "SUB", y, reduce(g, "MEAN", y, dims))
    power = reduce(g, "MEAN", binary(g, "MUL", y, y), dims)
    y = binary(g, "MUL", y, unary(g, "RSQRT", binary(g, "ADD", power, n.eps)))
    return _affine(g, g.reshaped(y, x.shape), n.weight, n.bias, x.rank if n.groups else 0)


@rule("_native_batch_norm_legit_no_training")
def batch_norm(g: TfliteBuilder, x: Operand, *args: Any) -> list[Value]:
    scale, shift = (Value.of(Tensor.of(term)) for term in batch_norm_terms(args))
    return [_affine(g, x.value, scale, shift, x.rank)]

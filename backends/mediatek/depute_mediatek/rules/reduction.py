"""Reductions, softmax and norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import Tensor
from depute_mediatek.rules.elementwise import binary, unary
from depute_mediatek.rules.table import INTEGERS, aten, check_rescale, op

# The most integers that a mean adds up before 32 bits could overflow.
_MOST_SUMMED = {torch.int8: 2**18, torch.int16: 2**15}


def reduce(g: TfliteBuilder, code: str, x: Value, dims: Sequence[int] | None) -> Value:
    """Keeps the dims, with a size of 1."""
    axes = sorted({x.axis(dim) for dim in dims or range(max(x.rank, 1))})
    sizes = x.tensor.shape
    if steps := x.tensor.quantization:
        check_rescale(g, steps.scale)
        if (count := math.prod(sizes[axis] for axis in axes)) > _MOST_SUMMED[steps.dtype]:
            raise Unsupported(f"a sum of {count} integers could overflow")
    shape = [1 if axis in axes else size for axis, size in enumerate(sizes)]
    return Value(g.compute(code, [x.tensor, axes], shape, keepDims=True), x.order)


def _reducer(code: str) -> Any:
    def rule(g: TfliteBuilder, x: Operand, dims: Any = None, keepdim: bool = False) -> Value:
        return g.reshaped(reduce(g, code, x.value, dims), g.result.shape)

    return rule


op(aten.mean.dim, aten.mean.default, integers=INTEGERS)(_reducer("MEAN"))
op(aten.sum.dim_IntList, aten.sum.default)(_reducer("SUM"))
op(aten.amax.default, aten.max.default)(_reducer("REDUCE_MAX"))


@op(aten.amin.default, aten.min.default)
def amin(g: TfliteBuilder, x: Operand, dims: Any = None, keepdim: bool = False) -> Value:
    largest = reduce(g, "REDUCE_MAX", binary(g, "MUL", x, -1), dims)
    return g.reshaped(binary(g, "MUL", largest, -1), g.result.shape)


def softmax(g: TfliteBuilder, x: Value, dim: int) -> Value:
    last = x.order[x.axis(dim)]
    order = (*(d for d in x.order if d != last), last)
    return unary(g, "SOFTMAX", Value(g.in_order(x, order), order), beta=1.0)


@op(aten.softmax.int, aten._softmax.default)
def softmax_in(g: TfliteBuilder, x: Operand, dim: int, dtype: Any) -> Value:
    """The builder declines a result that is not float32."""
    return softmax(g, x.value, dim)


def _normalized(g: TfliteBuilder, x: Value, dims: Any, eps: float, centres: bool = True) -> Value:
    if centres:
        x = binary(g, "SUB", x, reduce(g, "MEAN", x, dims))
    power = reduce(g, "MEAN", binary(g, "MUL", x, x), dims)
    return binary(g, "MUL", x, unary(g, "RSQRT", binary(g, "ADD", power, eps)))


def _affine(g: TfliteBuilder, x: Value, weight: Any, bias: Any, by_channel: bool = False) -> Value:
    for code, term in (("MUL", weight), ("ADD", bias)):
        if term is not None:
            term = term.value if isinstance(term, Operand) else term
            shape = term.shape + (1,) * (x.rank - 2) * by_channel
            x = binary(g, code, x, g.reshaped(term, shape))
    return x


@op(aten.layer_norm.default, aten.native_layer_norm.default)
def layer_norm(g: TfliteBuilder, x: Operand, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    result = _affine(g, _normalized(g, x.value, range(-len(shape), 0), eps), weight, bias)
    return [result] if isinstance(g.result, list) else result


@op(aten.rms_norm.default)
def rms_norm(g: TfliteBuilder, x: Operand, shape: Any, weight: Any, eps: float) -> Value:
    normal = _normalized(g, x.value, range(-len(shape), 0), eps, centres=False)
    return _affine(g, normal, weight, None)


@op(aten.group_norm.default)
def group_norm(g: TfliteBuilder, x: Operand, groups: int, *terms: Any) -> Any:
    weight, bias, eps, _ = terms
    batch, channels, *rest = x.shape
    rows = channels // groups * math.prod(rest[:-1])
    parts = g.reshaped(x.value, (batch, groups, rows, math.prod(rest[-1:])))
    normal = g.reshaped(_normalized(g, parts, (2, 3), eps), x.shape)
    return _affine(g, normal, weight, bias, by_channel=True)


@op(aten._native_batch_norm_legit_no_training.default)
def batch_norm(g: TfliteBuilder, x: Operand, *terms: Any) -> list[Value]:
    *tensors, _, eps = terms
    weight, bias, mean, variance = (t and t.require_constant("statistic").float() for t in tensors)
    scale = (1 if weight is None else weight) / torch.sqrt(variance + eps)
    shift = (0 if bias is None else bias) - mean * scale
    scale, shift = (Value.of(Tensor.of(term)) for term in (scale, shift))
    return [_affine(g, x.value, scale, shift, by_channel=True)]

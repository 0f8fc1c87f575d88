"""Reductions, softmax and norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name, named_dims
from depute.partitioners import Call, Norm, Operand, affine_terms, batch_norm_terms
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import Tensor
from depute_mediatek.rules.elementwise import (
    FP16_MAX,
    FP16_TINY,
    as_floats,
    binary,
    greater,
    unary,
    value_of,
)
from depute_mediatek.rules.table import check_rescale, rule, rules

# The most elements that a quantized mean can sum without overflowing int32.
_MOST_SUMMED = {torch.int8: 2**18, torch.int16: 2**15}
# Before squaring, each row is scaled so that its largest magnitude (its peak) is below this. The
# squares then fit in fp16, with room to add eps.
_SCALED_PEAK = 32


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


def softmax(g: TfliteBuilder, x: Value, dim: int, beta: float = 1.0) -> Value:
    """Return the softmax of `x * beta`."""
    last = x.order[x.axis(dim)]
    order = (*(d for d in x.order if d != last), last)
    return unary(g, "SOFTMAX", Value(g.in_order(x, order), order), beta=beta)


@rule("softmax.int _softmax")
def softmax_in(g: TfliteBuilder, x: Operand, dim: int, dtype: Any) -> Value:
    """`dtype` needs no check here, since the builder declines any result but float32."""
    return softmax(g, x.value, dim)


def _affine(g: TfliteBuilder, x: Value, weight: Any, bias: Any, rank: int) -> Value:
    for code, term, shape in affine_terms(weight, bias, rank):
        x = binary(g, code.upper(), x, g.reshaped(value_of(g, term), shape))
    return x


def _row_factors(g: TfliteBuilder, x: Value, dims: Sequence[int], eps: float) -> tuple[Value, Any]:
    """Return a factor per row that keeps its squares within fp16, and eps scaled to match.

    The factor is a power of 4, so it adds no rounding error. It is the largest that keeps both the
    row's peak and the root of eps within `_SCALED_PEAK`. The NPU finds it by comparing the peak
    with a threshold for each candidate factor.
    """
    factors = [4.0**n for n in range(-6, 8) if eps * 16.0**n <= _SCALED_PEAK**2]
    if not factors or eps < 0:
        raise Unsupported(f"its eps, {eps}, is negative or too large for fp16")

    def table(items: Sequence[float]) -> Value:
        shape = [-1 if dim == dims[-1] % x.rank else 1 for dim in range(x.rank)]
        return Value.of(Tensor.of(torch.tensor(items, dtype=torch.float32).view(shape)))

    peak = reduce(g, "REDUCE_MAX", unary(g, "ABS", x), dims)
    # A factor is usable if peak < _SCALED_PEAK / factor. For the smallest factor, that threshold
    # overflows fp16. Halve both sides and cap it at FP16_MAX, so every finite peak still passes.
    bounds = table([min(_SCALED_PEAK / 2 / factor, FP16_MAX) for factor in factors])
    fits = as_floats(g, greater(g, bounds, binary(g, "MUL", peak, 0.5)))

    def choose(items: Sequence[float]) -> Value:
        return reduce(g, "REDUCE_MAX", binary(g, "MUL", fits, table(items)), dims[-1:])

    scaled_eps = [eps * factor**2 for factor in factors]
    # A row of zeros gets the largest factor. Keep that factor's eps from underflowing in fp16, or
    # the row would be divided by zero.
    scaled_eps[-1] = max(scaled_eps[-1], FP16_TINY)
    return choose(factors), choose(scaled_eps) if eps else 0


@rules.pattern("pow.Tensor_Scalar square mul.Tensor", "mean mean.dim")
def mean_of_squares(g: TfliteBuilder, square: Call, mean: Call) -> Value:
    """Lower mean(x * x). Scale x first, as a square may overflow fp16 even if the mean fits."""
    x = square.args["self"]
    is_square = square.args.get("exponent", 2) == 2 and square.args.get("other", x) is x
    if not is_square or not x.rank or "clamp" in square.node.meta:
        raise Unsupported("it is not the mean of a tensor's squares")
    dims = named_dims(mean.args.get("dim"), x.rank)
    factor, _ = _row_factors(g, x.value, dims, 0)
    y = binary(g, "MUL", x, factor)
    scaled = reduce(g, "MEAN", binary(g, "MUL", y, y), dims)
    return g.reshaped(binary(g, "DIV", binary(g, "DIV", scaled, factor), factor), g.result.shape)


@rule("layer_norm rms_norm group_norm", derived="native_layer_norm")
def norm(g: TfliteBuilder, x: Operand, *args: Any) -> Value:
    n, y = Norm.of(g, x, args), x.value
    if n.groups:
        batch, channels, *rest = x.shape
        rows = channels // n.groups * math.prod(rest[:-1])
        y = g.reshaped(y, (batch, n.groups, rows, math.prod(rest[-1:])))
    dims = n.dims or (2, 3)
    if n.centered:
        # The mean is rounded to fp16, and that error can be as large as the row's spread.
        # Subtracting the mean again removes it.
        for _ in range(2):
            y = binary(g, "SUB", y, reduce(g, "MEAN", y, dims))
    factor, eps = _row_factors(g, y, dims, n.eps)
    y = binary(g, "MUL", y, factor)
    mean_square = reduce(g, "MEAN", binary(g, "MUL", y, y), dims)
    y = binary(g, "MUL", y, unary(g, "RSQRT", binary(g, "ADD", mean_square, eps)))
    return _affine(g, g.reshaped(y, x.shape), n.weight, n.bias, x.rank if n.groups else 0)


@rule("_native_batch_norm_legit_no_training")
def batch_norm(g: TfliteBuilder, x: Operand, *args: Any) -> list[Value]:
    scale, shift = (Value.of(Tensor.of(term)) for term in batch_norm_terms(args))
    return [_affine(g, x.value, scale, shift, x.rank)]

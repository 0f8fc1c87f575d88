"""Reductions, softmax and normalization."""

import math
from collections.abc import Sequence
from typing import Any

from depute.graph import named_dims
from depute.plugins import Unsupported
from depute_arm import maths
from depute_arm.builder import TosaBuilder, dtype_of
from depute_arm.maths import add, mean, mul, over_rms, sub, wide
from depute_arm.rules.arithmetic import truth
from depute_arm.rules.table import rule
from depute_arm.values import Value, apply


def _as_result(g: TosaBuilder, x: Value) -> Value:
    """These ops convert first, if they are given a dtype."""
    if x.is_quantized or x.dtype == dtype_of(g.result):
        return wide(x)
    raise Unsupported(f"it converts {x.dtype} to {dtype_of(g.result)} first")


@rule("sum sum.dim_IntList")
def total(g: TosaBuilder, x: Value, dims: Any = None, *_: Any, dtype: Any) -> Value:
    return maths.total(_as_result(g, x), named_dims(dims, x.rank))


@rule("mean mean.dim")
def average(g: TosaBuilder, x: Value, dims: Any = None, *_: Any, dtype: Any) -> Value:
    return mean(_as_result(g, x), named_dims(dims, x.rank))


@rule("amax amin max min")
def extreme(g: TosaBuilder, x: Value, dims: Any = None, *_: Any) -> Value:
    x = x.cast("int8") if x.dtype == "bool" else x
    return x.reduce("MAX" if "max" in str(g.node.target) else "MIN", named_dims(dims, x.rank))


@rule("any any.dim all all.dim", quantized=False)
def any_or_all(g: TosaBuilder, x: Value, dims: Any = None, *_: Any) -> Value:
    return truth(x).reduce(
        "ANY" if "any" in str(g.node.target) else "ALL", named_dims(dims, x.rank)
    )


@rule("prod prod.dim_int", quantized=False)
def product(g: TosaBuilder, x: Value, dims: Any = None, *_: Any, dtype: Any) -> Value:
    if not x.tensor.is_float:
        raise Unsupported(f"it is for floats, not {x.dtype}")
    return _as_result(g, x).reduce("PRODUCT", named_dims(dims, x.rank))


@rule("cumsum")
def cumsum(g: TosaBuilder, x: Value, dim: int, *, dtype: Any) -> Value:
    x = _as_result(g, x)
    for power in range((x.shape[dim] - 1).bit_length()):
        sides = [(2**power, -(2**power)) if d == dim % x.rank else (0, 0) for d in range(x.rank)]
        x = add(x, x.pad(sides, x.zero))
    return x


@rule("var.correction", quantized=False)
def variance(g: TosaBuilder, x: Value, dims: Any, *, correction: Any, keepdim: bool) -> Value:
    dims = named_dims(dims, x.rank)
    count = math.prod(x.shape[dim] for dim in dims) - (1 if correction is None else correction)
    centred = _centred(x, dims)
    return mul(maths.total(mul(centred, centred), dims), 1 / count if count > 0 else math.inf)


@rule("var.dim", quantized=False)
def variance_of_dims(g: TosaBuilder, x: Value, dims: Any, unbiased: bool, keepdim: bool) -> Value:
    return variance(g, x, dims, correction=int(unbiased), keepdim=keepdim)


@rule("softmax.int _softmax")
def softmax(g: TosaBuilder, x: Value, dim: int, dtype: Any) -> Value:
    return maths.softmax(_as_result(g, x), dim, g.bits)


@rule("log_softmax.int _log_softmax")
def log_softmax(g: TosaBuilder, x: Value, dim: int, dtype: Any) -> Value:
    # Its steps can be far finer than its largest term's.
    return maths.log_softmax(_as_result(g, x), dim, 20)


def _centred(x: Value, dims: Sequence[int]) -> Value:
    return sub(wide(x), mean(wide(x), dims))


def _standardized(g: TosaBuilder, x: Value, dims: Sequence[int], eps: float) -> Value:
    return over_rms(_centred(x, dims), dims, eps, g.bits)


def _per_channel(x: Value, *terms: Value | None) -> list[Any]:
    return [term and term.reshape(-1, *(1,) * (x.rank - 2)) for term in terms]


@rule("layer_norm")
def layer_norm(g: TosaBuilder, x: Value, shape: Any, weight: Any, bias: Any, eps: float) -> Value:
    return add(mul(_standardized(g, x, range(-len(shape), 0), eps), weight), bias)


@rule("rms_norm")
def rms_norm(g: TosaBuilder, x: Value, shape: Any, weight: Any, eps: float) -> Value:
    return mul(over_rms(wide(x), range(-len(shape), 0), eps, g.bits), weight)


@rule("group_norm")
def group_norm(
    g: TosaBuilder, x: Value, groups: int, weight: Any, bias: Any, eps: float, _: bool = True
) -> Value:
    result = _standardized(g, x.reshape(x.shape[0], groups, -1), [2], eps).reshape(*x.shape)
    weight, bias = _per_channel(x, weight, bias)
    return add(mul(result, weight), bias)


@rule("instance_norm")
def instance_norm(g: TosaBuilder, x: Value, weight: Any, bias: Any, *rest: Any) -> Value:
    running_mean, _, own_statistics, _, eps, _ = rest
    if running_mean or not own_statistics:
        raise Unsupported("it has running statistics")
    return group_norm(g, x, x.shape[1], weight, bias, eps)


@rule("_native_batch_norm_legit_no_training", quantized=False)
def batch_norm(g: TosaBuilder, x: Value, *args: Any) -> list[Value]:
    weight, bias, centre, spread = _per_channel(x, *args[:4])
    gain = mul(apply("RSQRT", add(wide(spread), args[5])), weight)
    return [add(mul(sub(wide(x), centre), gain), bias)]

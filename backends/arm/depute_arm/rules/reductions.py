"""Reductions, softmax and normalization."""

import math
from collections.abc import Sequence
from typing import Any

from depute.graph import base_name, named_dims
from depute.partitioners import Norm
from depute.plugins import Unsupported
from depute_arm import maths
from depute_arm.builder import TosaBuilder, dtype_of
from depute_arm.maths import add, mean, mul, over_rms, sub, wide
from depute_arm.rules.arithmetic import truth
from depute_arm.rules.table import rule
from depute_arm.values import Value, apply


def _as_result(g: TosaBuilder, x: Value) -> Value:
    """Return `x`, with fp16 widened to fp32. Raise Unsupported if the op changes x's dtype."""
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
    return truth(x).reduce(base_name(g.node).upper(), named_dims(dims, x.rank))


@rule("prod prod.dim_int", quantized=False)
def prod(g: TosaBuilder, x: Value, dims: Any = None, *_: Any, dtype: Any) -> Value:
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


@rule("var.correction", derived="var.dim", quantized=False)
def variance(g: TosaBuilder, x: Value, dims: Any, *, correction: Any, keepdim: bool) -> Value:
    dims = named_dims(dims, x.rank)
    count = math.prod(x.shape[dim] for dim in dims) - (1 if correction is None else correction)
    centred = _centred(x, dims)
    return mul(maths.total(mul(centred, centred), dims), 1 / count if count > 0 else math.inf)


@rule("softmax.int _softmax")
def softmax(g: TosaBuilder, x: Value, dim: int, dtype: Any) -> Value:
    return maths.softmax(_as_result(g, x), dim, g.bits)


@rule("log_softmax.int _log_softmax")
def log_softmax(g: TosaBuilder, x: Value, dim: int, dtype: Any) -> Value:
    # Always compute exp and log to 20 bits. The usual precision, `g.bits`, can be too low for this
    # op's fine result scale.
    return maths.log_softmax(_as_result(g, x), dim, 20)


def _centred(x: Value, dims: Sequence[int]) -> Value:
    x = sub(wide(x), mean(wide(x), dims))
    # A float mean has a rounding error, which is all that remains of a flat row, and a norm would
    # scale it up to about 1. Subtracting the mean again removes that error.
    return x if x.is_quantized else sub(x, mean(x, dims))


def _per_channel(x: Value, *terms: Value | None) -> list[Any]:
    return [term and term.reshape(-1, *(1,) * (x.rank - 2)) for term in terms]


@rule("layer_norm rms_norm group_norm instance_norm")
def norm(g: TosaBuilder, x: Value, *args: Any) -> Value:
    n = Norm.of(g, x, args)
    rows, dims = (x, n.dims) if n.dims else (x.reshape(x.shape[0], n.groups, -1), [2])
    y = over_rms(_centred(rows, dims) if n.centered else wide(rows), dims, n.eps, g.bits)
    weight, bias = (n.weight, n.bias) if n.dims else _per_channel(x, n.weight, n.bias)
    return add(mul(y.reshape(*x.shape), weight), bias)


@rule("_native_batch_norm_legit_no_training", quantized=False)
def batch_norm(g: TosaBuilder, x: Value, *args: Any) -> list[Value]:
    weight, bias, running_mean, running_var = _per_channel(x, *args[:4])
    gain = mul(apply("RSQRT", add(wide(running_var), args[5])), weight)
    return [add(mul(sub(wide(x), running_mean), gain), bias)]

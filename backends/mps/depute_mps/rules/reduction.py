"""Reductions, scans and sorting."""

import math
from typing import Any

import torch

from depute.graph import base_name, named_dims
from depute.plugins import Unsupported
from depute_mps.builder import MlxBuilder
from depute_mps.rules.elementwise import exp, log, sqrt
from depute_mps.rules.table import axis_of, replaced, rule
from depute_mps.values import Value, as_value, mean, where


def _summand(g: MlxBuilder, x: Value) -> Value:
    return x.to(g.dtype).wide()


@rule("sum sum.dim_IntList prod prod.dim_int")
def sum_or_prod(
    g: MlxBuilder, x: Value, dims: Any = None, keep: bool = False, *, dtype: Any
) -> Value:
    return _summand(g, x).reduce(base_name(g.node), named_dims(dims, x.rank), keep)


@rule("mean mean.dim")
def mean_(g: MlxBuilder, x: Value, dims: Any = None, keep: bool = False, *, dtype: Any) -> Value:
    return mean(_summand(g, x), named_dims(dims, x.rank), keep)


@rule("amax amin max min any any.dim all all.dim")
def extreme(g: MlxBuilder, x: Value, dims: Any = None, keep: bool = False) -> Value:
    return x.reduce(base_name(g.node).replace("am", "m"), named_dims(dims, x.rank), keep)


@rule("any.dims all.dims")
def any_or_all(g: MlxBuilder, x: Value, dims: Any, keep: bool) -> Value:
    return x.reduce(base_name(g.node), [] if dims == [] else named_dims(dims, x.rank), keep)


@rule("var.correction std.correction", derived="var.dim std.dim")
def variance(g: MlxBuilder, x: Value, dims: Any, *, correction: Any, keepdim: bool) -> Any:
    axes = named_dims(dims, x.rank)
    centred = x.wide() - mean(x.wide(), axes)
    count = as_value(math.prod(x.shape[axis] for axis in axes), torch.float32)
    freedom = (count - (1 if correction is None else correction)).max(0)
    result = (centred * centred).reduce("sum", axes, keepdim) / freedom
    return sqrt(result) if base_name(g.node) == "std" else result


@rule("var std")
def variance_of_all(g: MlxBuilder, x: Value, unbiased: bool) -> Any:
    return variance(g, x, None, correction=int(unbiased), keepdim=False)


@rule("logsumexp")
def logsumexp(g: MlxBuilder, x: Value, dims: Any, keep: bool) -> Value:
    axes, x = named_dims(dims, x.rank), _summand(g, x)
    top = x.reduce("max_or_zero", axes)
    top = where(abs(top).eq(math.inf), 0, top)
    result = log(exp(x - top).reduce("sum", axes)) + top
    return result if keep else result.reshape([n for i, n in enumerate(x.shape) if i not in axes])


@rule("softmax.int _softmax")
def softmax(g: MlxBuilder, x: Value, dim: int, _dtype: Any) -> Value:
    return Value("softmax", [_summand(g, x)], [axis_of(x, dim)])


@rule("log_softmax.int _log_softmax")
def log_softmax(g: MlxBuilder, x: Value, dim: int, _dtype: Any) -> Any:
    axes, x = [axis_of(x, dim)], _summand(g, x)
    shifted = x - x.reduce("max_or_zero", axes)
    return shifted - log(exp(shifted).reduce("sum", axes))


@rule("cumsum cumprod")
def scan(g: MlxBuilder, x: Value, dim: int, *, dtype: Any) -> Value:
    if g.dtype == torch.bool:
        raise Unsupported("it accumulates in booleans")
    return Value(base_name(g.node), [_summand(g, x)], [axis_of(x, dim)])


def _ordered(x: Value) -> Value:
    return x.to(torch.uint8) if x.dtype == torch.bool else x


def _position(op: str, x: Value, axis: int, keep: bool) -> Value:
    def first(op: str, values: Value) -> Value:
        return Value(op, [_ordered(values)], [axis], dtype=torch.uint32).to(torch.int64)

    at = first(op, x)
    if x.dtype.is_floating_point:
        # PyTorch treats NaN as both the largest and the smallest element.
        at = where(x.ne(x).reduce("any", [axis]), first("argmax", x.ne(x)), at)
    return at if keep else at.reshape(replaced(x.shape, axis))


@rule("argmax argmin")
def position(g: MlxBuilder, x: Value, dim: int | None, keep: bool) -> Value:
    if dim is None:
        flat = x.reshape([math.prod(x.shape)])
        return _position(base_name(g.node), flat, 0, True).reshape(g.result.shape)
    return _position(base_name(g.node), x, axis_of(x, dim), keep)


@rule("max.dim min.dim")
def extreme_and_position(g: MlxBuilder, x: Value, dim: int, keep: bool) -> list[Value]:
    op, axis = base_name(g.node), axis_of(x, dim)
    return [x.reduce(op, [axis], keep), _position(f"arg{op}", x, axis, keep)]


def _sorted(x: Value, axis: int, descending: bool, count: Any) -> list[Value]:
    def flipped(values: Value) -> Value:
        return Value("flip", [values], [axis]) if descending else values

    # MLX's sort is stable and ascending. Flipping before and after gives a stable descending sort.
    at = flipped(Value("argsort", [flipped(_ordered(x))], [axis], dtype=torch.uint32))
    at = at.slice(axis, 0, count).to(torch.int64)
    at = -at + (x.shape[axis] - 1) if descending else at
    return [Value("take_along", [x, at], (False, axis)), at]


@rule("sort sort.stable")
def sort(g: MlxBuilder, x: Value, dim: int, descending: bool, *, stable: Any = None) -> Any:
    return _sorted(x, axis_of(x, dim), descending, x.shape[axis_of(x, dim)])


@rule("topk")
def topk(g: MlxBuilder, x: Value, count: Any, dim: int, largest: bool, _sorts: bool) -> Any:
    if g.result[1] and not x.dtype.is_floating_point:
        raise Unsupported("integers often tie, and it would pick other indices than PyTorch")
    return _sorted(x, axis_of(x, dim), largest, count)

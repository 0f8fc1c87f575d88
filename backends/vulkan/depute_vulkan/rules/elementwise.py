"""Elementwise ops for floats, integers and booleans: arithmetic, comparisons, logic and casts."""

import functools
from typing import Any

import torch

from depute.graph import base_name
from depute.plugins import Unsupported
from depute_vulkan.chains import Term, op
from depute_vulkan.emitter import Emitter, Value, scalar
from depute_vulkan.rules.table import rule
from depute_vulkan.views import View


def _arithmetic(name: str, dtype: torch.dtype, a: Term, b: Term) -> Term:
    if dtype.is_floating_point:
        return op(name, a, b)
    if dtype == torch.bool:
        return a | b if name in ("add", "max") else a & b
    if name in ("max", "min"):
        return op("where", op("ilt", a, b), *((b, a) if name == "max" else (a, b)))
    exact = op(f"i{name}", a, b)
    return op("wrap_to_32", exact) if dtype == torch.int32 else exact


def binary(g: Emitter, name: str, x: Any, y: Any, dtype: Any = None) -> Value:
    dtype = dtype or g.result.dtype
    return g.map(functools.partial(_arithmetic, name, dtype), g.cast(x, dtype), g.cast(y, dtype))


def scaled(g: Emitter, x: Any, factor: Any) -> Any:
    return x if factor == 1 else binary(g, "mul", x, factor)


@rule("add.Tensor add.Scalar sub.Tensor sub.Scalar")
def add_or_sub(g: Emitter, x: Any, y: Any, alpha: Any = 1) -> Value:
    return binary(g, base_name(g.node), x, scaled(g, y, alpha))


@rule("mul.Tensor mul.Scalar")
def mul(g: Emitter, x: Any, y: Any) -> Value:
    return binary(g, "mul", x, y)


@rule("maximum clamp_min clamp_min.Tensor")
def maximum(g: Emitter, x: Value, y: Any) -> Value:
    return binary(g, "max", x, y)


@rule("minimum clamp_max clamp_max.Tensor")
def minimum(g: Emitter, x: Value, y: Any) -> Value:
    return binary(g, "min", x, y)


@rule("clamp clamp.Tensor hardtanh relu")
def clamp(g: Emitter, x: Value, low: Any = 0, high: Any = None) -> Value:
    x = x if low is None else maximum(g, x, low)
    return x if high is None else minimum(g, x, high)


@rule("neg")
def neg(g: Emitter, x: Value) -> Value:
    return g.map(lambda a: -a, x) if x.dtype.is_floating_point else binary(g, "sub", 0, x)


@rule("abs")
def absolute(g: Emitter, x: Value) -> Value:
    if x.dtype.is_floating_point:
        return g.map(abs, x)
    return g.map(
        lambda a: _arithmetic("max", x.dtype, a, _arithmetic("sub", x.dtype, Term(0), a)), x
    )


@rule("sign")
def sign(g: Emitter, x: Value) -> Value:
    if x.dtype.is_floating_point:
        return g.map(lambda a: op("where", a > 0, 1, op("where", a < 0, -1, 0)), x)
    return g.map(lambda a: op("isub", op("ilt", 0, a), op("ilt", a, 0)), x)


@rule("_to_copy")
def to_copy(g: Emitter, x: Value, *, dtype: Any) -> Value:
    x, wide = g.cast(x, g.result.dtype), x.dtype != torch.float16
    return _rounded(g, x) if wide else x


def _rounded(g: Emitter, x: Value) -> Value:
    """Round a value to fp16 if that is its dtype. Fused elementwise ops otherwise keep fp32."""
    return g.map(functools.partial(op, "round_to_half"), x) if x.dtype == torch.float16 else x


@rule("copy")
def copy(g: Emitter, x: Value, source: Value) -> Value:
    return g.expanded(to_copy(g, source, dtype=x.dtype), x.shape)


def _compare(g: Emitter, name: str, x: Any, y: Any) -> Value:
    def stand_in(z: Any) -> Any:
        if isinstance(z, Value):
            return torch.empty((1,) * z.rank, dtype=z.dtype)
        return z if isinstance(z, (bool, float)) else 1

    dtype = torch.result_type(stand_in(x), stand_in(y))

    def formula(a: Term, b: Term) -> Term:
        if dtype.is_floating_point:
            return op(name, a, b)
        return ~op("ilt", b, a) if name == "le" else op(f"i{name}", a, b)

    return g.map(formula, *(_rounded(g, g.cast(z, dtype)) for z in (x, y)), dtype=torch.bool)


@rule("logical_not")
def logical_not(g: Emitter, x: Value) -> Value:
    return g.map(lambda a: ~a, g.cast(x, torch.bool))


@rule(*(f"{name}.Tensor {name}.Scalar" for name in ("eq", "ne", "lt", "le", "gt", "ge")))
def compare(g: Emitter, x: Any, y: Any) -> Value:
    name = base_name(g.node)
    if name == "ne":
        return logical_not(g, _compare(g, "eq", x, y))
    return _compare(g, f"l{name[1]}", y, x) if name in ("gt", "ge") else _compare(g, name, x, y)


@rule(*(f"logical_{n} bitwise_{n}.Tensor bitwise_{n}.Scalar" for n in ("and", "or", "xor")))
def logic(g: Emitter, x: Value, y: Any) -> Value:
    formula = functools.partial(op, base_name(g.node).partition("_")[2])
    return g.map(formula, *(g.cast(z, g.result.dtype) for z in (x, y)))


@rule("bitwise_not")
def bitwise_not(g: Emitter, x: Value) -> Value:
    return g.map(lambda a: op("xor", a, Term(1 if x.dtype == torch.bool else -1)), x)


@rule("where.self where.Scalar where.ScalarOther where.ScalarSelf")
@rule(derived="masked_fill.Scalar masked_fill.Tensor")
def where(g: Emitter, test: Value, x: Any, y: Any) -> Value:
    return g.map(functools.partial(op, "where"), test, *(g.cast(z, g.result.dtype) for z in (x, y)))


@rule("full full_like")
def full(g: Emitter, _: Any, fill: Any, *, dtype: Any = None) -> Value:
    return scalar(fill, g.result.dtype)


@rule("scalar_tensor")
def scalar_tensor(g: Emitter, number: Any, *, dtype: Any = None) -> Value:
    return scalar(number, g.result.dtype)


def positions(shape: Any, dim: int) -> Value:
    """Return a value in which each element is its own index along a dim."""
    strides = [int(other == dim % len(shape)) for other in range(len(shape))]
    return Value.of(View(None, tuple(shape), tuple(strides)), torch.int64)


@rule("arange.start_step")
def arange(g: Emitter, start: Any, end: Any, step: Any, *, dtype: Any) -> Value:
    if not g.result.dtype.is_floating_point and float in (type(start), type(step)):
        raise Unsupported("its result is of integers, but its start or its step is not")
    return binary(g, "add", start, scaled(g, positions(g.result.shape, 0), step))


def above_diagonal(g: Emitter, shape: Any, diagonal: Any) -> Value:
    strides = (*[0] * (len(shape) - 2), -1, 1)
    return _compare(g, "lt", diagonal, Value.of(View(None, tuple(shape), strides), torch.int64))


@rule("tril")
def tril(g: Emitter, x: Value, diagonal: Any) -> Value:
    return where(g, above_diagonal(g, x.shape, diagonal), 0, x)


@rule("triu")
def triu(g: Emitter, x: Value, diagonal: Any) -> Value:
    return where(g, above_diagonal(g, x.shape, diagonal - 1), x, 0)

"""Activations, arithmetic, comparisons and casts."""

import functools
import math
from typing import Any

import numpy as np
import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_coreml.builder import BOOL, FP16, FP32, INT32, MilBuilder
from depute_coreml.rules.table import rule


def promoted(g: MilBuilder, x: Any) -> Any:
    return g.get(x, g.type_for(g.result.dtype))


def _each(function: Any, table: dict[str, str], **settings: Any) -> None:
    """Register `function(op, g, ...)` as a rule. `table` maps each MIL op to its ATen ops."""
    for op, names in table.items():
        rule(names, **settings)(functools.partial(function, op))


def _unary(op: str, g: MilBuilder, x: Operand) -> Any:
    # Core ML adds a small epsilon to the input of log and rsqrt, unless it is set to 0.
    return g.emit(op, x=promoted(g, x), **{"epsilon": 0.0} if op in ("log", "rsqrt") else {})


_SAME_NAME = """abs ceil floor exp exp2 log sqrt rsqrt square sin cos tan asin acos atan sinh cosh
tanh atanh erf relu relu6 sigmoid silu"""
_each(_unary, {name: name for name in _SAME_NAME.split()})


def scaled(g: MilBuilder, var: Any, factor: float, slack: float = 1e-9) -> Any:
    """Multiply a float value by a number. Like PyTorch, avoid rounding the number to fp16.

    If fp16 cannot hold the number accurately, divide by its reciprocal instead, provided that
    rounding the reciprocal to fp16 gives a relative error of at most `slack`.
    """
    factors = [factor]
    if g.real is FP16 and 0 < abs(factor) < math.inf:
        if not 2**-13 < abs(factor) < 2**15:
            return g.emit("mul", x=g.cast(var, FP32), y=g.get(factor, FP32))
        if abs(float(FP16(factor)) / factor - 1) > 2**-12.5:
            if math.isclose(divisor := float(FP16(1 / factor)), 1 / factor, rel_tol=slack):
                return g.emit("real_div", x=var, y=divisor)
            # Multiply by two fp16 factors whose product is nearly the number. An fp32 multiply
            # would move the op off the Neural Engine.
            firsts = np.arange(1024, 2048) / 2048
            best = firsts[np.abs((factor / firsts).astype(FP16) * firsts - factor).argmin()]
            factors = [best, factor / best]
    return functools.reduce(
        lambda x, y: x if y == 1 else g.emit("mul", x=x, y=float(y)), factors, var
    )


def _times(g: MilBuilder, x: Any, factor: Any) -> Any:
    if isinstance(factor, (int, float)) and g.result.dtype.is_floating_point:
        if isinstance(x, (int, float)):
            return promoted(g, x * factor)
        return scaled(g, promoted(g, x), factor)
    return promoted(g, x) if factor == 1 else g.emit("mul", x=promoted(g, x), y=promoted(g, factor))


@rule("mul.Tensor mul.Scalar")
def mul(g: MilBuilder, x: Any, y: Any) -> Any:
    if g.result.dtype == torch.bool:
        return g.emit("logical_and", x=promoted(g, x), y=promoted(g, y))
    return _times(g, x, y) if isinstance(x, Operand) else _times(g, y, x)


@rule("neg")
def neg(g: MilBuilder, x: Operand) -> Any:
    return _times(g, x, -1)


def _sum(op: str, g: MilBuilder, x: Any, y: Any, alpha: Any = 1) -> Any:
    x, y = (y, x) if op == "rsub" else (x, y)
    y = _times(g, y, alpha)
    y = g.cast(y, g.type_for(g.result.dtype)) if hasattr(y, "sym_type") else y
    return g.emit(op.removeprefix("r"), x=promoted(g, x), y=y)


_each(_sum, {op: f"{op}.Tensor {op}.Scalar" for op in ("add", "sub", "rsub")})


@rule("div.Tensor div.Scalar div.Tensor_mode", derived="reciprocal")
def div(g: MilBuilder, x: Any, y: Any) -> Any:
    if isinstance(y, (int, float)) and y and isinstance(x, Operand):
        return _times(g, x, 1 / y)
    return g.emit("real_div", x=promoted(g, x), y=promoted(g, y))


@rule("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(g: MilBuilder, x: Any, y: Any) -> Any:
    if isinstance(y, (int, float)) and (op := {2: "square", 0.5: "sqrt", -0.5: "rsqrt"}.get(y)):
        return _unary(op, g, x)
    if not g.result.dtype.is_floating_point:
        raise Unsupported("Core ML does not say how it rounds a power of integers")
    if any(isinstance(n, float) and float(g.get(n)) != n for n in (x, y)):
        g.real = FP32
    return g.emit("pow", x=promoted(g, x), y=promoted(g, y))


def _binary(op: str, g: MilBuilder, x: Any, y: Any) -> Any:
    return g.emit(op, x=promoted(g, x), y=promoted(g, y))


_each(_binary, {"maximum": "maximum max.other", "minimum": "minimum min.other"})
_each(_binary, {"maximum": "clamp_min clamp_min.Tensor", "minimum": "clamp_max clamp_max.Tensor"})
# Core ML has no bitwise ops, so the next ops work only on booleans. coremltools refuses integers.
_each(
    _binary,
    {f"logical_{op}": f"logical_{op} bitwise_{op}.Tensor" for op in ("and", "or", "xor")}
    | {"logical_and": "logical_and bitwise_and.Tensor __and__.Tensor"},
)
_each(_unary, {"logical_not": "logical_not bitwise_not"})


def _compare(op: str, g: MilBuilder, x: Operand, y: Any) -> Any:
    kinds = [n.dtype.is_floating_point if isinstance(n, Operand) else None for n in (x, y)]
    dtype = g.real if any(kinds) else FP32 if isinstance(y, float) else INT32
    # fp16 would round the integers. PyTorch does the same only if the other tensor is fp16.
    if False in kinds and not any(getattr(n, "dtype", None) == torch.float16 for n in (x, y)):
        dtype = FP32 if dtype is FP16 else dtype
    return g.emit(op, x=g.get(x, dtype), y=g.get(y, dtype))


_COMPARISONS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_COMPARISONS |= {"greater": "gt", "greater_equal": "ge"}
_each(_compare, {op: f"{name}.Tensor {name}.Scalar" for op, name in _COMPARISONS.items()})


@rule("isnan")
def isnan(g: MilBuilder, x: Operand) -> Any:
    return _compare("not_equal", g, x, x)


@rule("isinf")
def isinf(g: MilBuilder, x: Operand) -> Any:
    return g.emit("equal", x=g.emit("abs", x=g.get(x, FP32)), y=FP32(math.inf))


@rule("where.self where.ScalarSelf where.ScalarOther where.Scalar")
@rule(derived="masked_fill.Scalar masked_fill.Tensor")
def where(g: MilBuilder, condition: Operand, x: Any, y: Any) -> Any:
    """Core ML's select takes its shape from x and y only, so broadcast x if that is needed."""
    var, shape = promoted(g, x), g.result.shape
    x_shape, other = ((*(1,) * len(shape), *getattr(n, "shape", ())) for n in (x, y))
    ranks = [getattr(n, "rank", 0) for n in (x, y)]
    grows = any(shape[-i] not in (x_shape[-i], other[-i]) for i in range(1, len(shape) + 1))
    if grows or max(ranks) < len(shape):
        var = var if isinstance(x, Operand) else g.emit("const", val=np.reshape(var, 1))
        var = g.broadcast(var, getattr(x, "shape", ()), shape)
    return g.emit("select", cond=g.get(condition, BOOL), a=var, b=promoted(g, y))


@rule("_to_copy to.dtype")
def convert(g: MilBuilder, x: Operand, dtype: Any = None) -> Any:
    if not x.dtype.is_floating_point or not g.result.dtype.is_floating_point:
        g.real = FP32
    return promoted(g, x)


@rule("sign")
def sign(g: MilBuilder, x: Operand) -> Any:
    """Avoids Core ML's sign, which is undefined for NaN, where PyTorch gives 0."""
    above, below = (g.emit(op, x=x, y=promoted(g, 0)) for op in ("greater", "less"))
    return g.emit("sub", x=g.cast(above, dtype := g.type_for(x.dtype)), y=g.cast(below, dtype))


@rule("trunc")
def trunc(g: MilBuilder, x: Operand) -> Any:
    up, down = g.emit("ceil", x=x), g.emit("floor", x=x)
    return g.emit("select", cond=g.emit("less", x=x, y=0.0), a=up, b=down)


def _log_to_base(base: str, g: MilBuilder, x: Operand) -> Any:
    return scaled(g, _unary("log", g, x), 1 / math.log(int(base)))


_each(_log_to_base, {"2": "log2", "10": "log10"}, precise=True)


def _near_zero(op: str, g: MilBuilder, x: Operand) -> Any:
    """Lower expm1 or log1p. Near zero, use two Taylor terms, as the 1 would cost precision."""
    var = promoted(g, x)
    if op == "exp":
        far = g.emit("sub", x=g.emit("exp", x=var), y=1.0)
    else:
        far = g.emit("log", x=g.emit("add", x=var, y=1.0), epsilon=0.0)
    near = g.emit("add", x=var, y=scaled(g, g.emit("square", x=var), 0.5 if op == "exp" else -0.5))
    return g.emit("select", cond=g.emit("less", x=g.emit("abs", x=var), y=0.005), a=near, b=far)


_each(_near_zero, {"exp": "expm1", "log": "log1p"}, precise=True)


@rule("clamp clamp.Tensor hardtanh")
def clamp(g: MilBuilder, x: Operand, low: Any, high: Any) -> Any:
    numbers = all(isinstance(bound, (int, float)) for bound in (low, high))
    if numbers and low < high and g.result.dtype.is_floating_point and g.get(low) < g.get(high):
        return g.emit("clip", x=promoted(g, x), alpha=float(low), beta=float(high))
    var = promoted(g, x) if low is None else _binary("maximum", g, x, low)
    return var if high is None else g.emit("minimum", x=var, y=promoted(g, high))


@rule("hardsigmoid")
def hardsigmoid(g: MilBuilder, x: Operand) -> Any:
    return g.emit("sigmoid_hard", x=x, alpha=1 / 6, beta=0.5)


@rule("hardswish")
def hardswish(g: MilBuilder, x: Operand) -> Any:
    return g.emit("mul", x=x, y=hardsigmoid(g, x))


@rule("gelu")
def gelu(g: MilBuilder, x: Operand, *, approximate: str) -> Any:
    return g.emit("gelu", x=x, mode="TANH_APPROXIMATION" if approximate == "tanh" else "EXACT")


def _with_slope(op: str, g: MilBuilder, x: Operand, alpha: Any) -> Any:
    return g.emit(op, x=x, alpha=float(alpha))


_each(_with_slope, {"leaky_relu": "leaky_relu", "elu": "elu"})


@rule("softplus")
def softplus(g: MilBuilder, x: Operand) -> Any:
    if g.real is not FP16:
        return g.emit("softplus", x=x)
    # The Neural Engine's softplus gives 0 for inputs above 10.4, so cap the input at 10. From 10
    # on, softplus(x) rounds to x in fp16, so the maximum with x gives the right result.
    return g.emit("maximum", x=x, y=g.emit("softplus", x=g.emit("minimum", x=x, y=10.0)))


@rule("prelu")
def prelu(g: MilBuilder, x: Operand, weight: Operand) -> Any:
    if x.rank < 3 or weight.constant is None:
        raise Unsupported("Core ML's prelu needs rank 3 or more, and constant slopes")
    return g.emit("prelu", x=x, alpha=g.const(weight.constant.flatten().expand(int(x.shape[1]))))

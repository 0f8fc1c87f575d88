"""Unary functions, lowered to a formula in floating point and to a lookup table when quantized."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from depute.graph import dtype_name, op_name
from depute.plugins import Unsupported
from depute_arm import fixed
from depute_arm.builder import TosaBuilder
from depute_arm.maths import add, binary, mul, promoted, select, sub, wide
from depute_arm.rules.table import rule
from depute_arm.tosa import Tensor, constant
from depute_arm.values import Value, apply, gather

# An int16 TABLE has an entry for every 128th input, and interpolates between entries.
_SPACING = 128


def look_up(g: TosaBuilder, x: Value, *args: Any, **kwargs: Any) -> Value:
    """Build a lookup table by running the PyTorch op on every possible input."""
    if any(isinstance(other, Value) for other in (*args, *kwargs.values())):
        raise Unsupported("quantized, it takes one tensor and numbers")
    ends, q = np.iinfo(x.dtype), g.result.quantization
    reals = (torch.arange(ends.min, ends.max + 2) - x.zero).float() * x.scale
    exact = g.node.target(reals, *args, **kwargs)
    if q is None:
        return _gathered(x, exact.numpy(), "int8")
    dtype = dtype_name(q.dtype)
    exact = (exact * (1 / q.scale)).nan_to_num(0).numpy()
    rounded = (np.rint(exact) + q.zero_point).clip(q.low, q.high)
    quantization = {"scale": q.scale, "zero": q.zero_point, "low": q.low, "high": q.high}
    if x.dtype == dtype == "int16":
        knots = rounded[::_SPACING]
        interpolated = np.interp(np.arange(len(rounded)), np.arange(len(knots)) * _SPACING, knots)
        if np.abs(interpolated - rounded).max() < 1.5 and np.abs(np.diff(knots)).max() < 2**15:
            sums = Tensor("TABLE", "int32", x.tensor.shape, [x.tensor, constant(knots, dtype)])
            return fixed.scaled(replace(x, tensor=sums), q.scale / _SPACING, 2**15 * _SPACING)
    return replace(_gathered(x, rounded, dtype), **quantization)


def _gathered(x: Value, entries: np.ndarray, dtype: str) -> Value:
    """Look up each element of `x` in a table with an entry for every input value."""
    table = constant(entries[:-1], dtype)
    if x.dtype == dtype == "int8":
        return Value(Tensor("TABLE", dtype, x.tensor.shape, [x.tensor, table]), x.order)
    indices = apply("ADD", Value.of(x.tensor).cast("int32"), len(entries) // 2)
    found = gather(Value.of(table), 0, indices.reshape(-1)).reshape(*x.tensor.shape)
    return Value(found.stored(), x.order)


def _primitive(op: str) -> Callable[[Value], Value]:
    return lambda x: apply(op, x)


exp, log, tanh, erf, sin, cos, sigmoid, rsqrt, reciprocal, floor, ceil, absolute, negate = map(
    _primitive,
    "EXP LOG TANH ERF SIN COS SIGMOID RSQRT RECIPROCAL FLOOR CEIL ABS NEGATE".split(),  # noqa: SIM905
)


def greater(x: Any, y: Any) -> Value:
    return apply("GREATER", x, y)


def between(x: Value, low: float, high: float) -> Value:
    return x.then("CLAMP", x.shape, min_val=low, max_val=high)


def sqrt(x: Value) -> Value:
    return reciprocal(rsqrt(x))


def expm1(x: Value) -> Value:
    """Unlike exp(x) - 1, this formula keeps its precision near zero."""
    return mul(tanh(mul(x, 0.5)), add(exp(x), 1))


def log1p(x: Value) -> Value:
    series = mul(x, add(mul(x, add(mul(x, 1 / 3), -0.5)), 1))
    return select(greater(0.02, absolute(x)), series, log(add(x, 1)))


def trunc(x: Value) -> Value:
    return select(greater(x, 0), floor(x), ceil(x))


def round_to_even(x: Value) -> Value:
    below = floor(x)
    is_odd = greater(mul(below, 0.5), floor(mul(below, 0.5)))
    rest = sub(x, below)
    goes_up = select(is_odd, apply("GREATER_EQUAL", rest, 0.5), greater(rest, 0.5))
    return select(goes_up, add(below, 1), below)


def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return select(greater(mul(x, beta), threshold), x, mul(log1p(exp(mul(x, beta))), 1 / beta))


def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return mul(select(greater(x, 0), x, mul(expm1(mul(x, input_scale)), alpha)), scale)


def hardsigmoid(x: Value) -> Value:
    return mul(between(add(x, 3), 0, 6), 1 / 6)


def gelu(x: Value, *, approximate: str = "none") -> Value:
    if approximate == "none":
        return mul(mul(x, 0.5), add(erf(mul(x, 0.5**0.5)), 1))
    inner = mul(x, add(mul(mul(x, x), 0.044715), 1))
    return mul(x, sigmoid(mul(inner, (8 / math.pi) ** 0.5)))


def power(x: Value, exponent: float) -> Value:
    if exponent in (0.5, -0.5):
        return sqrt(x) if exponent > 0 else rsqrt(x)
    if exponent not in range(-64, 65) or not exponent:
        raise Unsupported(f"its exponent is {exponent}, and TOSA's POW takes no negative base")
    if exponent < 0:
        return power(reciprocal(x), -exponent)
    return x if exponent == 1 else mul(power(x, exponent // 2), power(x, (exponent + 1) // 2))


_SAME_NAME = "ceil cos erf exp floor log reciprocal rsqrt sigmoid sin tanh"

FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: _primitive(name.upper()) for name in _SAME_NAME.split()},
    "celu": lambda x, alpha: elu(x, alpha, 1, 1 / alpha),
    "cosh": lambda x: mul(add(exp(x), exp(negate(x))), 0.5),
    "elu": elu,
    "exp2": lambda x: exp(mul(x, math.log(2))),
    "expm1": expm1,
    "frac": lambda x: sub(x, trunc(x)),
    "gelu": gelu,
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda x: mul(x, hardsigmoid(x)),
    "leaky_relu": lambda x, slope: select(greater(x, 0), x, mul(x, slope)),
    "log10": lambda x: mul(log(x), 1 / math.log(10)),
    "log1p": log1p,
    "log2": lambda x: mul(log(x), 1 / math.log(2)),
    "log_sigmoid": lambda x: sub(binary("MINIMUM", x, 0), log1p(exp(negate(absolute(x))))),
    "mish": lambda x: mul(x, tanh(softplus(x))),
    "round": round_to_even,
    "selu": lambda x: elu(x, 1.6732632423543772, 1.0507009873554805),
    "silu": lambda x: mul(x, sigmoid(x)),
    "sinh": lambda x: mul(sub(expm1(x), expm1(negate(x))), 0.5),
    "softplus": softplus,
    "sqrt": sqrt,
    "tan": lambda x: mul(sin(x), reciprocal(cos(x))),
    "trunc": trunc,
}
# Unlike the formulas above, these also accept integer tensors.
EXACT: dict[str, Callable[..., Value]] = {
    "abs": absolute,
    "neg": negate,
    "pow.Tensor_Scalar": power,
    "isinf": lambda x: apply("EQUAL", absolute(x.cast("float32")), math.inf),
    "isnan": lambda x: apply("LOGICAL_NOT", apply("EQUAL", x, x)),
    "sign": lambda x: sub(greater(x, 0).cast(x.dtype), greater(0, x).cast(x.dtype)),
    "square": lambda x: mul(x, x),
}
# These ops are lowered only when quantized, as lookup tables. In floating point, they are
# decomposed.
ONLY_TABLES = """acos acosh asin asinh atan atanh erfc hardshrink logit nan_to_num round.decimals
softshrink threshold"""
TABLES = " ".join([*FORMULAS, *EXACT, ONLY_TABLES])


@rule(*FORMULAS, *EXACT, quantized=False)
def formula(g: TosaBuilder, x: Value, *args: Any, **kwargs: Any) -> Value:
    name = op_name(g.node).removeprefix("aten.").removesuffix(".default")
    if name not in EXACT and not g.result.dtype.is_floating_point:
        raise Unsupported(f"it is for floats, not {x.dtype}")
    number = 0.0 if g.result.dtype.is_floating_point else 0
    return (EXACT.get(name) or FORMULAS[name])(wide(promoted(x, number)[0]), *args, **kwargs)


rule(TABLES, plain=False)(look_up)

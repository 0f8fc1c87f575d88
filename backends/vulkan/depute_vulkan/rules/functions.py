"""Floating-point functions, written as formulas over the opcodes of shaders/chain.glsl."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from depute.graph import base_name
from depute.partitioners import activation_formulas
from depute.plugins import Unsupported
from depute_vulkan.chains import Term, op, real
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.table import rule

exp, expm1, log, log1p, sqrt, tanh, floor, copysign, where = (
    functools.partial(op, name)
    for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "floor", "copysign", "where")
)
_LN2 = math.log(2)
# The ops that are a single opcode of the same name.
_OPCODES = "erf exp expm1 floor log log1p round sqrt tanh"


def _sigmoid(x: Term) -> Term:
    return 1 / (1 + exp(-x))


def _primitive(name: str, *args: Any) -> Term:
    return _sigmoid(*args) if name == "sigmoid" else op(name.removesuffix("imum"), *args)


def _trunc(x: Term) -> Term:
    return copysign(floor(abs(x)), x)


def _asinh(x: Term) -> Term:
    a = abs(x)
    near = log1p(a + a * a / (1 + sqrt(1 + a * a)))
    return copysign(where(a > 1e9, log(a) + _LN2, near), x)


def _sinh(x: Term) -> Term:
    a = abs(x)
    return copysign(where(a > 20, exp(a - _LN2), (expm1(a) - expm1(-a)) * 0.5), x)


def _logarithm(x: Term, base: int) -> Term:
    """A logarithm that is exact at each power of the base, so that `floor` and `ceil` are right."""
    rough = log(x) * (1 / math.log(base))
    whole = op("round", rough)
    return where(op("eq", op("pow", base, whole), x), whole, rough)


def _elu(x: Term, alpha: float, scale: float, input_scale: float) -> Term:
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


# Each formula takes the tensor, and then the op's other arguments.
_UNARY: dict[str, Callable[..., Term]] = {
    **{name: functools.partial(op, name) for name in _OPCODES.split()},
    **activation_formulas(_primitive),
    "acos": lambda x: op("atan2", sqrt((1 - x) * (1 + x)), x),
    "acosh": lambda x: where(x > 1e9, log(x) + _LN2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))),
    "asin": lambda x: op("atan2", x, sqrt((1 - x) * (1 + x))),
    "asinh": _asinh,
    "atan": lambda x: op("atan2", x, 1),
    "atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "ceil": lambda x: -floor(-x),
    "cos": lambda x: op("sin_shifted", x, 0.5),
    "cosh": lambda x: exp(x - _LN2) + exp(-x - _LN2),
    "elu": _elu,
    "exp2": lambda x: op("pow", 2, x),
    "frac": lambda x: x - _trunc(x),
    "log10": lambda x: _logarithm(x, 10),
    "log2": lambda x: _logarithm(x, 2),
    "mish": lambda x: x * tanh(log1p(exp(x))),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "sigmoid": _sigmoid,
    "sin": lambda x: op("sin_shifted", x, 0),
    "sinh": _sinh,
    "tan": lambda x: op("sin_shifted", x, 0) / op("sin_shifted", x, 0.5),
    "trunc": _trunc,
}


def on_reals(g: Emitter, formula: Callable[..., Term], *args: Any) -> Value:
    if not g.result.dtype.is_floating_point:
        raise Unsupported(f"its result, {g.result}, is not in floating point")
    return g.map(formula, *(g.cast(x, g.result.dtype) for x in args))


@rule(*_UNARY)
def unary(g: Emitter, x: Value, *args: Any, **kwargs: Any) -> Value:
    return on_reals(g, lambda term: _UNARY[base_name(g.node)](term, *args, **kwargs), x)


@rule("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def div(g: Emitter, x: Any, y: Any) -> Value:
    return on_reals(g, lambda a, b: a / b, x, y)


@rule("atan2 copysign.Tensor copysign.Scalar")
def same_name(g: Emitter, x: Value, y: Any) -> Value:
    return on_reals(g, functools.partial(op, base_name(g.node)), x, y)


_POWERS: dict[Any, Callable[[Term], Term]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: sqrt,
    -0.5: lambda x: 1 / sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@rule("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def power(g: Emitter, x: Any, y: Any) -> Value:
    if y in _POWERS:
        return on_reals(g, _POWERS[y], x)
    return on_reals(g, functools.partial(op, "pow"), x, y)


@rule("isnan")
def isnan(g: Emitter, x: Value) -> Value:
    return g.map(lambda a: ~op("eq", a, a), g.cast(x, torch.float32), dtype=torch.bool)


@rule("isinf")
def isinf(g: Emitter, x: Value) -> Value:
    if x.dtype == torch.float16:
        x = g.map(functools.partial(op, "round_to_half"), x)
    infinite = real(math.inf)
    return g.map(lambda a: op("eq", abs(a), infinite), g.cast(x, torch.float32), dtype=torch.bool)

"""Functions of floats, as formulas over the chain's opcodes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from depute.plugins import Unsupported
from depute_vulkan.chains import Term, op, real
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.table import rule

exp, expm1, log, log1p, sqrt, tanh, floor, copysign, where = (
    functools.partial(op, name)
    for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "floor", "copysign", "where")
)
_LN2 = math.log(2)


def _clamp(x: Term, low: Any, high: Any) -> Term:
    return op("min", op("max", x, low), high)


def _sigmoid(x: Term) -> Term:
    return 1 / (1 + exp(-x))


def _trunc(x: Term) -> Term:
    return copysign(floor(abs(x)), x)


def _asinh(x: Term) -> Term:
    a = abs(x)
    near = log1p(a + a * a / (1 + sqrt(1 + a * a)))
    return copysign(where(a > 1e9, log(a) + _LN2, near), x)


def _sinh(x: Term) -> Term:
    a = abs(x)
    return copysign(where(a > 20, exp(a - _LN2), (expm1(a) - expm1(-a)) * 0.5), x)


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1 + op("erf", x * math.sqrt(0.5)))


def _elu(x: Term, alpha: float, scale: float, input_scale: float) -> Term:
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


def _softplus(x: Term, beta: float, threshold: float) -> Term:
    return where((scaled := x * beta) > threshold, x, log1p(exp(scaled)) / beta)


# Each takes the tensor, and then the op's other arguments.
_UNARY: dict[str, Callable[..., Term]] = {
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
    "erf": lambda x: op("erf", x),
    "exp": exp,
    "exp2": lambda x: exp(x * _LN2),
    "expm1": expm1,
    "floor": floor,
    "frac": lambda x: x - _trunc(x),
    "gelu": _gelu,
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * _clamp(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "log": log,
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "log1p": log1p,
    "log2": lambda x: log(x) / _LN2,
    "mish": lambda x: x * tanh(log1p(exp(x))),
    "reciprocal": lambda x: 1 / x,
    "round": lambda x: op("round", x),
    "rsqrt": lambda x: 1 / sqrt(x),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "sin": lambda x: op("sin_shifted", x, 0),
    "sinh": _sinh,
    "softplus": _softplus,
    "sqrt": sqrt,
    "tan": lambda x: op("sin_shifted", x, 0) / op("sin_shifted", x, 0.5),
    "tanh": tanh,
    "trunc": _trunc,
}


def on_reals(g: Emitter, formula: Callable[..., Term], *args: Any) -> Value:
    if not g.result.dtype.is_floating_point:
        raise Unsupported(f"its result, {g.result}, is not in floating point")
    return g.map(formula, *(g.cast(x, g.result.dtype) for x in args))


def _unary(name: str, formula: Callable[..., Term]) -> None:
    @rule(name)
    def unary(g: Emitter, x: Value, *args: Any, **kwargs: Any) -> Value:
        return on_reals(g, lambda term: formula(term, *args, **kwargs), x)


for _name, _formula in _UNARY.items():
    _unary(_name, _formula)


@rule("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def div(g: Emitter, x: Any, y: Any) -> Value:
    return on_reals(g, lambda a, b: a / b, x, y)


@rule("atan2")
def atan2(g: Emitter, y: Value, x: Value) -> Value:
    return on_reals(g, functools.partial(op, "atan2"), y, x)


@rule("copysign.Tensor copysign.Scalar")
def copy_sign(g: Emitter, x: Value, y: Any) -> Value:
    return on_reals(g, copysign, x, y)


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

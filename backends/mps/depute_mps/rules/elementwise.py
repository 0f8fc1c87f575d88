"""Elementwise ops. Each is a formula over its arguments, in the order of the op's schema."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from depute.graph import base_name
from depute.partitioners import activation_formulas
from depute_mps.builder import MlxBuilder
from depute_mps.rules.table import axis_of, floating, rule
from depute_mps.values import NARROW, Size, Value, as_value, each, where


def _op(name: str) -> Callable[..., Value]:
    return functools.partial(each, name)


exp, expm1, log, log1p, sqrt, rsqrt, tanh, sigmoid = map(
    _op, ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "sigmoid")
)


def clamp(x: Value, low: Any, high: Any) -> Value:
    x = x if low is None else x.max(low)
    return x if high is None else x.min(high)


def _whole(op: str, x: Value) -> Value:
    return each(op, x) if x.dtype.is_floating_point else x


def _trunc(x: Value) -> Value:
    return where(x < 0, _whole("ceil", x), _whole("floor", x))


def _scaled(y: Value, alpha: Any) -> Value:
    return y if alpha == 1 else y * alpha


def _divmod(x: Value, y: Value, floors: bool) -> tuple[Value, Value]:
    if x.dtype.is_floating_point:
        rest = each("remainder", abs(x), abs(y))
        rest = where(x < 0, -rest, rest)
        whole = each("round", (x - rest) / y)
    else:
        whole = Value("quotient", [x, y])
        rest = x - whole * y
    # The remainder takes the divisor's sign when rounding down, and otherwise the dividend's.
    wrong = rest.ne(0) & (rest < 0).ne((y if floors else x) < 0)
    if floors:
        return where(wrong, whole - 1, whole), where(wrong, rest + y, rest)
    return where(wrong, whole + 1, whole), where(wrong, rest - y, rest)


def _div(x: Value, y: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return x / y
    if not x.dtype.is_floating_point:
        return _divmod(x, y, rounding_mode == "floor")[0]
    if rounding_mode == "trunc":
        return _trunc(x / y)
    return where(y.eq(0), x / y, _divmod(x, y, True)[0])


def _nan_to_num(x: Value, *given: Any) -> Value:
    if x.dtype.is_floating_point:
        limit = torch.finfo(x.dtype).max
        tests = x.ne(x), x.eq(math.inf), x.eq(-math.inf)
        for test, value, usual in zip(tests, given, (0, limit, -limit), strict=True):
            x = where(test, usual if value is None else value, x)
    return x


def _shift(op: str, x: Value, count: Value) -> Value:
    beyond = (count < 0) | (count >= x.dtype.itemsize * 8)
    fill = -(x < 0).to(x.dtype) if op == "right_shift" else 0
    return where(beyond, fill, each(op, x, count))


_SAME_NAME = "exp expm1 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh erf sigmoid"
_ACTIVATIONS = activation_formulas(each)
_LOGIC = ("and", "or", "xor")

# The formulas are grouped by how many of their leading arguments are tensors (or numbers used as
# tensors). The ops in this table round at most once, so they run in the result's dtype.
_EXACT: dict[int, dict[str, Any]] = {
    1: {
        "abs": abs,
        "neg": lambda x: -x,
        "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.dtype.is_signed else x > 0,
        **{name: functools.partial(_whole, name) for name in ("floor", "ceil", "round")},
        "trunc": _trunc,
        "frac": lambda x: x - _trunc(x),
        "square": lambda x: x * x,
        "relu": lambda x: x.max(0),
        "relu6": lambda x: clamp(x, 0, 6),
        "hardtanh clamp": clamp,
        "clamp_min": lambda x, low: x.max(low),
        "clamp_max": lambda x, high: x.min(high),
        "threshold": lambda x, limit, value: where(x <= limit, value, x),
        "hardshrink": lambda x, limit: where(abs(x) <= limit, 0, x),
        "nan_to_num": _nan_to_num,
        "bitwise_not": lambda x: ~x,
    },
    2: {
        "add.Tensor add.Scalar": lambda x, y, alpha: x + _scaled(y, alpha),
        "sub.Tensor sub.Scalar": lambda x, y, alpha: x - _scaled(y, alpha),
        "rsub.Tensor rsub.Scalar": lambda x, y, alpha: y - _scaled(x, alpha),
        "mul.Tensor mul.Scalar": _op("multiply"),
        "div.Tensor div.Scalar": _div,
        "maximum max.other clamp_min.Tensor": _op("maximum"),
        "minimum min.other clamp_max.Tensor": _op("minimum"),
        "fmax": lambda x, y: where(y.ne(y) | (x > y), x, y),
        "fmin": lambda x, y: where(y.ne(y) | (x < y), x, y),
        **{
            f"bitwise_{n}.Tensor bitwise_{n}.Scalar __{n}__.Tensor __{n}__.Scalar logical_{n}": _op(
                f"bitwise_{n}"
            )
            for n in _LOGIC
        },
        "bitwise_left_shift.Tensor": functools.partial(_shift, "left_shift"),
        "bitwise_right_shift.Tensor": functools.partial(_shift, "right_shift"),
    },
    3: {"clamp.Tensor": clamp},
}
# The ops in this table round several times, so they run in fp32 even for 16-bit tensors.
_WIDE: dict[int, dict[str, Any]] = {
    1: {
        **{name: _op(name) for name in _SAME_NAME.split()},
        **{f"a{n}{h}": _op(f"arc{n}{h}") for n in ("sin", "cos", "tan") for h in ("", "h")},
        "reciprocal": lambda x: 1 / x,
        "exp2": lambda x: each("power", 2, x),
        **_ACTIVATIONS,
        "mish": lambda x: x * tanh(_ACTIVATIONS["softplus"](x)),
        "log_sigmoid": lambda x: x.min(0) - log1p(exp(-abs(x))),
        "elu": lambda x, a, scale, rate: where(x > 0, x, expm1(x * rate) * a) * scale,
        "softshrink": lambda x, limit: x - clamp(x, -limit, limit),
    },
    2: {
        "div.Tensor_mode div.Scalar_mode": _div,
        "floor_divide": lambda x, y: _div(x, y, "floor"),
        "remainder.Tensor remainder.Scalar": lambda x, y: _divmod(x, y, True)[1],
        "fmod.Tensor fmod.Scalar": lambda x, y: _divmod(x, y, False)[1],
        "atan2": _op("arctan2"),
        "pow.Tensor_Tensor pow.Scalar": lambda x, y: each("power", floating(x), y),
    },
    3: {
        "lerp.Tensor lerp.Scalar": lambda a, b, t: where(
            abs(t) < 0.5, a + t * (b - a), b - (b - a) * (1 - t)
        ),
        "addcmul": lambda x, a, b, value: x + _scaled(a, value) * b,
        "addcdiv": lambda x, a, b, value: x + _scaled(a, value) / b,
    },
}


def _survives(x: Any, dtype: torch.dtype) -> bool:
    """Whether an argument can be represented exactly in a 16-bit dtype."""
    if isinstance(x, Value):
        return x.dtype == dtype
    return x is None or (not isinstance(x, Size) and float(torch.tensor(x).to(dtype)) == x)


def _register(names: str, formula: Any, count: int, wide: bool) -> None:
    @rule(names)
    def lower(g: MlxBuilder, *args: Any, **kwargs: Any) -> Any:
        dtype = g.dtype
        # PyTorch does not round a scalar operand to 16 bits, so use fp32 if that would change it.
        if dtype in NARROW:
            factors = [*args[count:], *kwargs.values()] if count > 1 else []
            exact = all(_survives(x, dtype) for x in args[:count]) and set(factors) <= {1}
            dtype = dtype if exact and not wide else torch.float32
        tensors = [x if x is None else as_value(x, dtype) for x in args[:count]]
        return formula(*tensors, *args[count:], **kwargs)


for _table in (_EXACT, _WIDE):
    for _count, _formulas in _table.items():
        for _names, _formula in _formulas.items():
            _register(_names, _formula, _count, _table is _WIDE)

_POWERS: dict[float, Any] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: sqrt,
    -0.5: rsqrt,
    -1: lambda x: 1 / x,
}


@rule("pow.Tensor_Scalar")
def power(g: MlxBuilder, x: Value, exponent: Any) -> Any:
    x = x.to(g.dtype).wide()
    if exponent not in (1, 2, 3):
        floating(x)
    return _POWERS[exponent](x) if exponent in _POWERS else each("power", x, exponent)


_COMPARISONS = {"eq": Value.eq, "ne": Value.ne} | {
    name: getattr(Value, f"__{name}__") for name in ("lt", "le", "gt", "ge")
}


@rule(*(f"{name}.Tensor {name}.Scalar" for name in _COMPARISONS))
def compare(g: MlxBuilder, x: Value, y: Any) -> Any:
    def like(value: Any) -> Any:
        if isinstance(value, Value):
            return torch.zeros((1,) * min(value.rank, 1), dtype=value.dtype)
        return 0 if isinstance(value, Size) else value

    dtype = torch.result_type(like(x), like(y))
    return _COMPARISONS[base_name(g.node)](x.to(dtype), as_value(y, dtype))


@rule("isnan")
def isnan(g: MlxBuilder, x: Value) -> Any:
    return x.ne(x)


@rule("isinf")
def isinf(g: MlxBuilder, x: Value) -> Any:
    return abs(x.to(torch.float32)).eq(math.inf)


@rule("logical_not")
def logical_not(g: MlxBuilder, x: Value) -> Value:
    return ~x.to(torch.bool)


@rule("where.self where.ScalarSelf where.ScalarOther where.Scalar")
@rule(derived="masked_fill.Scalar masked_fill.Tensor")
def choose(g: MlxBuilder, condition: Value, a: Any, b: Any) -> Value:
    return where(condition.to(torch.bool), as_value(a, g.dtype), as_value(b, g.dtype))


@rule("_to_copy to.dtype to.dtype_layout to.device type_as")
def cast(g: MlxBuilder, x: Value, *_: Any, **__: Any) -> Value:
    return x


@rule("prelu")
def prelu(g: MlxBuilder, x: Value, slopes: Value) -> Value:
    return where(x > 0, x, x * slopes.reshape((-1, *(1,) * (x.rank - 2)) if x.rank else ()))


@rule("glu")
def glu(g: MlxBuilder, x: Value, dim: int) -> Any:
    size = x.shape[axis := axis_of(x, dim)]
    x = x.wide()
    return x.slice(axis, 0, size // 2) * sigmoid(x.slice(axis, size // 2, size))

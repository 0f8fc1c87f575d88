"""Arithmetic, activations and comparisons."""

import math
from typing import Any

import torch

from depute.graph import Quantization
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import Tensor
from depute_mediatek.rules.table import INT8, INTEGERS, aten, check_rescale, clamped, op, stored

# The largest number that the NPU's floating point holds.
FP16_MAX = 65504.0
_BINARY = {"add": "ADD", "sub": "SUB", "mul": "MUL", "div": "DIV"}


def value_of(g: TfliteBuilder, x: Any) -> Value:
    """From an operand, a value or a number."""
    if isinstance(x, (Operand, Value)):
        return x.value if isinstance(x, Operand) else x
    steps = getattr(g.result, "quantization", None)
    if not steps:
        return Value.of(Tensor.of(torch.tensor(x, dtype=torch.float32)))
    if not math.isfinite(x):
        raise Unsupported(f"no integer stands for {x}")
    # With a scale of its own, the number is exact.
    top = torch.iinfo(steps.dtype).max
    own = Quantization(steps.dtype, -top, top, abs(x) / top or steps.scale, 0)
    return Value.of(Tensor.of(torch.tensor(own.integer(x), dtype=steps.dtype), own))


def unary(g: TfliteBuilder, code: str, x: Any, **options: Any) -> Value:
    x = value_of(g, x)
    return Value(g.compute(code, [x.tensor], x.tensor.shape, **options), x.order)


def binary(g: TfliteBuilder, code: str, x: Any, y: Any) -> Value:
    (a, b), order = g.aligned([value_of(g, x), value_of(g, y)])
    options = {}
    if a.dtype != b.dtype:
        raise Unsupported(f"it mixes {a.dtype} with {b.dtype}")
    if a.quantization and b.quantization:
        scales = a.quantization.scale, b.quantization.scale
        check_rescale(g, math.prod(scales) if code == "MUL" else max(scales))
        options = {} if code == "MUL" else {"potScaleInt16": False}
    return Value(g.compute(code, [a, b], list(map(max, a.shape, b.shape)), **options), order)


def as_floats(g: TfliteBuilder, flags: Value) -> Value:
    x = flags.tensor
    if x.data is not None:
        return Value(Tensor.of(x.data.float()), flags.order)
    return Value(g.model.add("CAST", [x], Tensor(x.shape, torch.float32)), flags.order)


def signs(g: TfliteBuilder, flags: Value, size: float) -> Value:
    """`size` where a flag is set, and its negative elsewhere."""
    if flags.tensor.data is not None:
        return Value(Tensor.of(torch.where(flags.tensor.data, size, -size)), flags.order)
    return binary(g, "MUL", binary(g, "SUB", binary(g, "MUL", as_floats(g, flags), 2), 1), size)


def greater(g: TfliteBuilder, x: Any, y: Any) -> Value:
    result = binary(g, "GREATER", x, y)
    result.tensor.dtype = torch.bool
    return result


@op(aten.add.Tensor, aten.add.Scalar, integers=INTEGERS, fuses=True)
@op(aten.sub.Tensor, aten.sub.Scalar, integers=INTEGERS, fuses=True)
@op(aten.mul.Tensor, aten.mul.Scalar, integers=INTEGERS, fuses=True)
@op(aten.div.Tensor, aten.div.Scalar, fuses=True)
def arithmetic(g: TfliteBuilder, x: Any, y: Any, alpha: float = 1) -> Value:
    if alpha != 1:
        if g.result.quantization:
            raise Unsupported(f"alpha is {alpha}, which would round twice")
        y = binary(g, "MUL", y, alpha) if isinstance(y, Operand) else y * alpha
    return binary(g, _BINARY[g.node.target.overloadpacket.__name__], x, y)


@op(aten.rsub.Scalar)
def rsub(g: TfliteBuilder, x: Operand, y: float) -> Value:
    return binary(g, "SUB", y, x)


@op(aten.maximum.default, aten.minimum.default)
def extreme(g: TfliteBuilder, x: Operand, y: Operand) -> Value:
    return binary(g, "MAXIMUM" if g.node.target is aten.maximum.default else "MINIMUM", x, y)


_FORMULAS: dict[Any, Any] = {
    aten.abs.default: lambda g, x: unary(g, "ABS", x),
    aten.sqrt.default: lambda g, x: unary(g, "SQRT", x),
    aten.rsqrt.default: lambda g, x: unary(g, "RSQRT", x),
    aten.neg.default: lambda g, x: binary(g, "MUL", x, -1),
    aten.square.default: lambda g, x: binary(g, "MUL", x, x),
    aten.reciprocal.default: lambda g, x: binary(g, "DIV", 1, x),
    aten.silu.default: lambda g, x: binary(g, "MUL", x, unary(g, "LOGISTIC", x)),
    aten.hardsigmoid.default: lambda g, x: clamped(
        g, binary(g, "ADD", binary(g, "MUL", x, 1 / 6), 0.5), 0, 1
    ),
}
for _op, _formula in _FORMULAS.items():
    op(_op)(_formula)


@op(aten.pow.Tensor_Scalar)
def power(g: TfliteBuilder, x: Operand, exponent: float) -> Value:
    if exponent in (0.5, -0.5):
        return unary(g, "SQRT" if exponent > 0 else "RSQRT", x)
    if abs(exponent) not in (1, 2, 3, 4):
        raise Unsupported(f"the exponent is {exponent}; its size must be 0.5, 1, 2, 3 or 4")
    result = x.value
    for _ in range(int(abs(exponent)) - 1):
        result = binary(g, "MUL", result, x)
    return result if exponent > 0 else binary(g, "DIV", 1, result)


@op(aten.sigmoid.default, aten.tanh.default, integers=INT8)
def squash(g: TfliteBuilder, x: Operand) -> Value:
    code, fixed = "TANH", (2**-7, 0)
    if g.node.target is aten.sigmoid.default:
        code, fixed = "LOGISTIC", (2**-8, -128)
    if (steps := g.result.quantization) and (steps.scale, steps.zero_point) != fixed:
        raise Unsupported(f"TFLite fixes its result's scale and zero point at {fixed}")
    return unary(g, code, x)


@op(aten.gelu.default, integers=INT8)
def gelu(g: TfliteBuilder, x: Operand, *, approximate: str) -> Value:
    return unary(g, "GELU", x, approximate=approximate == "tanh")


@op(aten.hardswish.default, integers=INT8)
def hardswish(g: TfliteBuilder, x: Operand) -> Value:
    if x.quantization:
        check_rescale(g, x.quantization.scale)
    return unary(g, "HARD_SWISH", x)


@op(aten.leaky_relu.default, aten.prelu.default, aten._prelu_kernel.default)
def prelu(g: TfliteBuilder, x: Operand, slope: Any) -> Value:
    slopes = value_of(g, slope)
    if slopes.tensor.data is None:
        raise Unsupported("its slopes are computed, and the MDLA needs constants")
    if g.node.target is aten.prelu.default:
        slopes = g.reshaped(slopes, [math.prod(slopes.shape), *[1] * (x.rank - 2)][: x.rank])
    return binary(g, "PRELU", x, slopes)


@op(aten.clamp.default, aten.hardtanh.default, aten.clamp_min.default, integers=INTEGERS)
def clamp(g: TfliteBuilder, x: Operand, low: float | None, high: float | None = None) -> Value:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    tensor = x.value.tensor
    return clamped(g, x.value, stored(tensor, low), stored(tensor, high))


op(aten.relu.default, integers=INTEGERS)(lambda g, x: clamp(g, x, 0))
op(aten.relu6.default, integers=INTEGERS)(lambda g, x: clamp(g, x, 0, 6))
op(aten.clamp_max.default, integers=INTEGERS)(lambda g, x, high: clamp(g, x, None, high))
op(aten.gt.Tensor, aten.gt.Scalar)(greater)
op(aten.lt.Tensor, aten.lt.Scalar)(lambda g, x, y: greater(g, y, x))


@op(aten._to_copy.default)
def cast(g: TfliteBuilder, x: Operand, *, dtype: Any) -> Value:
    if (x.dtype, dtype) != (torch.bool, torch.float32):
        raise Unsupported(f"it casts {x} to {dtype}; only bool to float32 works")
    return as_floats(g, x.value)


@op(aten.where.self)
def where(g: TfliteBuilder, flags: Operand, x: Any, y: Any) -> Value:
    """There is no select, so each branch is pushed below the other where it is not chosen."""
    size = math.inf
    if flags.constant is None:
        size = torch.finfo(torch.float32).max
        for known in (value_of(g, branch).tensor.data for branch in (x, y)):
            if known is not None and known.isinf().any():
                raise Unsupported("it chooses infinity by a computed mask; use a finite number")
    x, y = (binary(g, "MINIMUM", signs(g, flags.value, s), v) for s, v in ((size, x), (-size, y)))
    return binary(g, "MAXIMUM", x, y)


op(aten.masked_fill.Scalar)(lambda g, x, mask, value: where(g, mask, value, x))

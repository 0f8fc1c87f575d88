"""Ops that work item by item."""

import math
from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import BOOL, FP16, LARGEST, OnnxBuilder, Value
from depute_qualcomm.rules.table import aten, between, rule

_SMALLEST_NORMAL = 2.0**-14
# Past these, exp is 0 or overflows. Far past them, the HTP's wraps around to any number.
_EXPONENTS = (-20.0, 11.5)


def _plain(kind: str, *ops: Any, **settings: bool) -> None:
    def lower(g: OnnxBuilder, *inputs: Any) -> Value:
        return g.op(kind, *inputs)

    rule(*ops, **settings)(lower)


for _kind in ("Abs", "Neg"):
    _plain(_kind, getattr(aten, _kind.lower()).default, quantized=True)
for _kind in ("Ceil", "Floor", "Log", "Round", "Sign", "Sqrt"):
    _plain(_kind, getattr(aten, _kind.lower()).default)
_plain("Max", aten.maximum.default, quantized=True)
_plain("Min", aten.minimum.default, quantized=True)


@rule(aten.sin.default, aten.cos.default, aten.tan.default, aten.atan.default)
def trigonometric(g: OnnxBuilder, x: Operand) -> Value:
    raise Unsupported("the HTP's is 7 dB or more noisier than fp16 allows")


def _factor(y: Any) -> Any:
    if not isinstance(y, Operand) and 0 < abs(y) < _SMALLEST_NORMAL:
        raise Unsupported(f"its factor, {y:g}, is too small for fp16")
    return y


@rule(aten.add.Tensor, aten.add.Scalar, quantized=True)
def add(g: OnnxBuilder, x: Any, y: Any, alpha: float, kind: str = "Add") -> Value:
    if alpha != 1:
        _only_floats(g)
        y = g.op("Mul", y, _factor(alpha)) if isinstance(y, Operand) else y * alpha
    return g.op(kind, x, y)


@rule(aten.sub.Tensor, aten.sub.Scalar, quantized=True)
def sub(g: OnnxBuilder, x: Any, y: Any, alpha: float) -> Value:
    return add(g, x, y, alpha, "Sub")


@rule(aten.rsub.Tensor, aten.rsub.Scalar, quantized=True)
def rsub(g: OnnxBuilder, x: Any, y: Any, alpha: float) -> Value:
    return add(g, y, x, alpha, "Sub")


def _only_floats(g: OnnxBuilder) -> None:
    if g.result.quantization:
        raise Unsupported("it takes several ops, with no scales between them")


@rule(aten.mul.Tensor, aten.mul.Scalar, quantized=True)
def mul(g: OnnxBuilder, x: Operand, y: Any) -> Value:
    return g.op("Mul", x, _factor(y))


@rule(aten.div.Tensor, aten.div.Scalar)
def div(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """The HTP multiplies by the reciprocal, and takes that for 0 once it is subnormal."""
    known = y.constant if isinstance(y, Operand) else torch.tensor(_factor(y))
    if known is not None and known.abs().max() < 1 / _SMALLEST_NORMAL:
        return g.op("Div", x, y)
    factor = where(g, compare(g, "Greater", g.op("Abs", y), 4096), 1 / 16, 1)
    return g.op("Div", g.op("Mul", x, factor), g.op("Mul", y, factor))


@rule(aten.reciprocal.default)
def reciprocal(g: OnnxBuilder, x: Operand) -> Value:
    return div(g, 1, x)


@rule(aten.rsqrt.default)
def rsqrt(g: OnnxBuilder, x: Operand) -> Value:
    return g.op("Pow", x, -0.5)


@rule(aten.square.default)
def square(g: OnnxBuilder, x: Operand) -> Value:
    return g.op("Mul", x, x)


@rule(aten.exp.default)
def exp(g: OnnxBuilder, x: Any) -> Value:
    return g.op("Exp", clamp(g, x, *_EXPONENTS))


@rule(aten.pow.Tensor_Scalar)
def power(g: OnnxBuilder, x: Operand, y: float) -> Value:
    if not 0 < abs(y) <= 4:
        raise Unsupported(f"its exponent is {y}, and the HTP is right only for small ones")
    return square(g, x) if y == 2 else g.op("Pow", x, y)


@rule(aten.pow.Scalar)
def exponential(g: OnnxBuilder, base: float, x: Operand) -> Value:
    if not base > 0 or base == 1 or float(torch.tensor(base).half()) != base:
        raise Unsupported(f"its base, {base}, is 1, is not positive, or is not exact in fp16")
    return g.op("Pow", base, clamp(g, x, *sorted(end / math.log(base) for end in _EXPONENTS)))


@rule(aten.exp2.default)
def exp2(g: OnnxBuilder, x: Operand) -> Value:
    return exponential(g, 2, x)


@rule(aten.log2.default, aten.log10.default)
def logarithm(g: OnnxBuilder, x: Operand) -> Value:
    base = 2 if g.node.target is aten.log2.default else 10
    return g.op("Mul", g.op("Log", x), 1 / math.log(base))


@rule(aten.relu.default, quantized=True)
def relu(g: OnnxBuilder, x: Operand) -> Value:
    return clamp(g, x, 0, None) if x.quantization else g.op("Relu", x)


@rule(aten.relu6.default, quantized=True)
def relu6(g: OnnxBuilder, x: Operand) -> Value:
    return clamp(g, x, 0, 6)


@rule(aten.clamp.default, aten.hardtanh.default, quantized=True)
def clamp(g: OnnxBuilder, x: Any, low: float | None, high: float | None) -> Value:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if q := g.read(x).quantization:
        return between(g, g.read(x), q.integer(min(low, high)), q.integer(high))
    if low < -LARGEST or high > LARGEST or not low < high:
        x = g.op("Max", x, low) if not low < -LARGEST else x
        return g.op("Min", x, high) if not high > LARGEST else g.read(x)
    return g.op("Clip", x, g.floats(low), g.floats(high))


@rule(aten.clamp_min.default, quantized=True)
def clamp_min(g: OnnxBuilder, x: Operand, low: float) -> Value:
    return clamp(g, x, low, None)


@rule(aten.clamp_max.default, quantized=True)
def clamp_max(g: OnnxBuilder, x: Operand, high: float) -> Value:
    return clamp(g, x, None, high)


@rule(aten.leaky_relu.default, quantized=True)
def leaky_relu(g: OnnxBuilder, x: Operand, slope: float) -> Value:
    return g.op("PRelu", x, slope)


@rule(aten.prelu.default)
def prelu(g: OnnxBuilder, x: Operand, weight: Operand) -> Value:
    slopes = weight.require_constant("slope").reshape(-1, *[1] * (x.rank - 2))
    return g.op("Add", g.op("Relu", x), g.op("Mul", g.op("Min", x, 0), g.floats(slopes)))


@rule(aten.tanh.default, quantized=True)
def tanh(g: OnnxBuilder, x: Operand) -> Value:
    # Straight after a sum or a product, the compiler would use a table 20 times as coarse.
    return g.op("Tanh", x if x.quantization else clamp(g, x, -10, 10))


# In fp16, the HTP's own Sigmoid, Gelu, HardSwish and Elu are 6 to 9 dB noisier than PyTorch's. Its
# Tanh and its Exp are as good as PyTorch's, so these are made of them.


@rule(aten.sigmoid.default, quantized=True)
def sigmoid(g: OnnxBuilder, x: Operand) -> Value:
    if x.quantization:
        return g.op("Sigmoid", x)
    return g.op("Add", g.op("Mul", g.op("Tanh", g.op("Mul", x, 0.5)), 0.5), 0.5)


def _gated(g: OnnxBuilder, half: Value, angle: Value) -> Value:
    return g.op("Add", g.op("Mul", g.op("Tanh", angle), half), half)


@rule(aten.silu.default)
def silu(g: OnnxBuilder, x: Operand) -> Value:
    half = g.op("Mul", x, 0.5)
    return _gated(g, half, half)


@rule(aten.gelu.default, quantized=True)
def gelu(g: OnnxBuilder, x: Operand, *, approximate: str) -> Value:
    if x.quantization and approximate == "none":
        return g.op("Gelu", x)
    _only_floats(g)
    # The second pair is a closer fit to the exact function than the usual one.
    linear, cubic = (0.7978846, 0.0356774) if approximate == "tanh" else (0.8001571, 0.0347009)
    near = clamp(g, x, -8, 8)
    slope = g.op("Add", g.op("Mul", g.op("Mul", near, near), cubic), linear)
    return _gated(g, g.op("Mul", x, 0.5), g.op("Mul", near, slope))


@rule(aten.hardsigmoid.default, quantized=True)
def hardsigmoid(g: OnnxBuilder, x: Operand) -> Value:
    if x.quantization and x.dtype.itemsize == 2:
        raise Unsupported("the HTP's is wrong on 16-bit integers")
    return g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@rule(aten.hardswish.default, quantized=True)
def hardswish(g: OnnxBuilder, x: Operand) -> Value:
    if x.quantization:
        return g.op("HardSwish", x)
    # With `x` as the factor, ONNX Runtime would put the HTP's HardSwish back.
    return g.op("Mul", g.op("Max", x, -3), hardsigmoid(g, x))


@rule(aten.elu.default)
def elu(g: OnnxBuilder, x: Operand, alpha: float) -> Value:
    below = g.op("Sub", g.op("Exp", clamp(g, x, _EXPONENTS[0], 0)), 1)
    return g.op("Add", g.op("Relu", x), below if alpha == 1 else g.op("Mul", below, alpha))


@rule(aten.softplus.default)
def softplus(g: OnnxBuilder, x: Operand) -> Value:
    tail = g.op("Log", g.op("Add", exp(g, g.op("Neg", g.op("Abs", x))), 1))
    return g.op("Add", g.op("Relu", x), tail)


def compare(g: OnnxBuilder, kind: str, x: Any, y: Any) -> Value:
    return Value(g.op(kind, x, y).name, BOOL)


def _comparison(kind: str, packet: Any) -> None:
    rule(packet.Tensor, packet.Scalar)(lambda g, x, y: compare(g, kind, x, y))


_comparison("Equal", aten.eq)
_comparison("Less", aten.lt)
_comparison("LessOrEqual", aten.le)
_comparison("Greater", aten.gt)
_comparison("GreaterOrEqual", aten.ge)


@rule(aten.ne.Tensor, aten.ne.Scalar)
def not_equal(g: OnnxBuilder, x: Operand, y: Any) -> Value:
    return g.op("Not", compare(g, "Equal", x, y))


def _logical(kind: str, *ops: Any) -> None:
    def lower(g: OnnxBuilder, *inputs: Operand) -> Value:
        if any(x.dtype != torch.bool for x in inputs):
            raise Unsupported("its inputs are not booleans")
        return g.op(kind, *inputs)

    rule(*ops, booleans=True)(lower)


_logical("And", aten.logical_and.default, aten.bitwise_and.Tensor)
_logical("Or", aten.logical_or.default, aten.bitwise_or.Tensor)
_logical("Not", aten.logical_not.default, aten.bitwise_not.default)


@rule(aten.where.self, aten.where.ScalarSelf, aten.where.ScalarOther, booleans=True)
def where(g: OnnxBuilder, condition: Any, x: Any, y: Any) -> Value:
    choices = g.read(x), g.read(y)
    if any(choice.dtype != FP16 for choice in choices):
        raise Unsupported("it does not choose between floats")
    return Value(g.op("Where", condition, *choices).name, FP16)


@rule(aten.masked_fill.Scalar, booleans=True)
def masked_fill(g: OnnxBuilder, x: Operand, mask: Operand, value: float) -> Value:
    return where(g, mask, value, x)


@rule(aten._to_copy.default, booleans=True)
def to_float(g: OnnxBuilder, x: Operand, *, dtype: torch.dtype) -> Value:
    if not g.result.dtype.is_floating_point:
        raise Unsupported(f"it casts to {dtype}; only casts to floats are supported")
    return g.cast(g.read(x), FP16)

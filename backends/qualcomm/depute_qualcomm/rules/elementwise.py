"""Elementwise ops for the HTP, Qualcomm's NPU."""

import math
from typing import Any

import torch

from depute.graph import base_name
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import BOOL, FP16, FP16_MAX, OnnxBuilder, Value
from depute_qualcomm.rules.table import as_result, between, rule

_SMALLEST_NORMAL = 2.0**-14
# The input of exp is clamped to this range. Outside it the result underflows or overflows fp16, and
# far outside it the HTP's Exp wraps around.
_EXPONENTS = (-20.0, 11.5)


@rule("maximum minimum", quantized=True)
def extreme(g: OnnxBuilder, x: Operand, y: Operand) -> Value:
    """Lower maximum and minimum. If quantized, a scalar operand becomes the bound of a clamp.

    As an operand, the HTP would merge the scalar into an earlier clamp and ignore their scales.
    """
    for tensor, other in ((x, y), (y, x)) if g.result.quantization else ():
        if (number := _number_in(other)) is not None and tensor.constant is None:
            bounds = (number, None) if base_name(g.node) == "maximum" else (None, number)
            return g.reshape(clamp(g, as_result(g, g.read(tensor)), *bounds), g.result.shape)
    return same_name(g, x, y)


@rule("abs neg", quantized=True)
@rule("ceil floor log round sign sqrt")
def same_name(g: OnnxBuilder, *inputs: Any) -> Value:
    return g.op(base_name(g.node).removesuffix("imum").title(), *inputs)


@rule("sin cos tan atan")
def trigonometric(g: OnnxBuilder, x: Operand) -> Value:
    raise Unsupported("the HTP's trigonometry is too inaccurate (7 dB or more below fp16's SNR)")


def _factor(y: Any) -> Any:
    if not isinstance(y, Operand) and 0 < abs(y) < _SMALLEST_NORMAL:
        raise Unsupported(f"its factor, {y:g}, is too small for fp16")
    return y


@rule("add.Tensor add.Scalar sub.Tensor sub.Scalar", quantized=True)
@rule(derived="rsub.Tensor rsub.Scalar", quantized=True)
def add_or_sub(g: OnnxBuilder, x: Any, y: Any, alpha: float) -> Value:
    if x is y and alpha == 1 and base_name(g.node) == "add" and not x.quantization:
        # In fp16, the HTP's Add of a tensor to itself is wrong after a Slice or a Concat.
        return g.op("Mul", x, 2)
    if alpha != 1:
        _only_floats(g)
        y = g.op("Mul", y, _factor(alpha)) if isinstance(y, Operand) else y * alpha
    return g.op("Add" if base_name(g.node) == "add" else "Sub", x, y)


def _only_floats(g: OnnxBuilder) -> None:
    if g.result.quantization:
        raise Unsupported("it needs several ops, and their intermediate results have no scales")


@rule("mul.Tensor mul.Scalar", quantized=True)
@rule(derived="square")
def mul(g: OnnxBuilder, x: Operand, y: Any) -> Value:
    if g.result.quantization:
        for tensor, other in ((x, y), (y, x)):
            if (factor := _number_in(other)) is not None and tensor.constant is None:
                return g.op("Mul", tensor, _repeated(g, factor))
    return g.op("Mul", x, _factor(y))


def _number_in(y: Any) -> float | None:
    if not isinstance(y, Operand):
        return float(_factor(y))
    is_scalar = y.constant is not None and y.constant.numel() == 1
    return float(y.reals("the factor")) if is_scalar else None


def _repeated(g: OnnxBuilder, factor: float) -> Value:
    """Repeat a quantized factor along the result's last dim that is longer than 1.

    The HTP would fold a single-element factor into a later addition. That drops a fused ReLU, and
    gives garbage if the factor is negative.
    """
    shape = g.result.shape
    if (dim := max((i for i, size in enumerate(shape) if size > 1), default=None)) is None:
        raise Unsupported("the HTP gets a quantized product of two single numbers wrong")
    return g.number_like(factor, [size if i == dim else 1 for i, size in enumerate(shape)])


@rule("div.Tensor div.Scalar", derived="reciprocal")
def div(g: OnnxBuilder, x: Any, y: Any) -> Value:
    """The HTP multiplies by a reciprocal and flushes subnormals, so scale large divisors down."""
    known = y.constant if isinstance(y, Operand) else torch.tensor(_factor(y))
    if known is not None and known.abs().max() < 1 / _SMALLEST_NORMAL:
        return g.op("Div", x, y)
    factor = where(g, compare(g, "Greater", g.op("Abs", y), 4096), 1 / 16, 1)
    return g.op("Div", g.op("Mul", x, factor), g.op("Mul", y, factor))


@rule("rsqrt")
def rsqrt(g: OnnxBuilder, x: Operand) -> Value:
    return g.op("Pow", x, -0.5)


@rule("exp")
def exp(g: OnnxBuilder, x: Any) -> Value:
    return g.op("Exp", clamp(g, x, *_EXPONENTS))


@rule("pow.Tensor_Scalar")
def power(g: OnnxBuilder, x: Operand, y: float) -> Value:
    if not 0 < abs(y) <= 4:
        raise Unsupported(f"its exponent is {y}, and the HTP is right only for small ones")
    if y in (1, 2):
        return mul(g, x, x) if y == 2 else g.read(x)
    # The HTP's Pow is wrong for -0, where (-0) ** 4 gives 16. Only an odd power needs the sign.
    return g.op("Pow", x if y % 2 == 1 else g.op("Abs", x), y)


@rule("pow.Scalar")
def exponential(g: OnnxBuilder, base: float, x: Operand) -> Value:
    if not base > 0 or base == 1 or float(torch.tensor(base).half()) != base:
        raise Unsupported(f"its base, {base}, is 1, is not positive, or is not exact in fp16")
    return g.op("Pow", base, clamp(g, x, *sorted(end / math.log(base) for end in _EXPONENTS)))


@rule("exp2")
def exp2(g: OnnxBuilder, x: Operand) -> Value:
    return exponential(g, 2, x)


@rule("log2 log10")
def logarithm(g: OnnxBuilder, x: Operand) -> Value:
    base = 2 if base_name(g.node) == "log2" else 10
    return g.op("Mul", g.op("Log", x), 1 / math.log(base))


@rule("relu", quantized=True)
def relu(g: OnnxBuilder, x: Operand) -> Value:
    return clamp(g, x, 0, None) if x.quantization else g.op("Relu", x)


@rule("clamp hardtanh", derived="relu6 clamp_min clamp_max", quantized=True)
def clamp(g: OnnxBuilder, x: Any, low: float | None, high: float | None) -> Value:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if q := g.read(x).quantization:
        return between(g, g.read(x), q.integer(min(low, high)), q.integer(high))
    if low < -FP16_MAX or high > FP16_MAX or not low < high:
        x = g.op("Max", x, low) if not low < -FP16_MAX else x
        return g.op("Min", x, high) if not high > FP16_MAX else g.read(x)
    return g.op("Clip", x, g.floats(low), g.floats(high))


@rule("leaky_relu", quantized=True)
def leaky_relu(g: OnnxBuilder, x: Operand, slope: float) -> Value:
    return g.op("PRelu", x, slope)


@rule("prelu")
def prelu(g: OnnxBuilder, x: Operand, weight: Operand) -> Value:
    slopes = weight.require_constant("slope").reshape(-1, *[1] * (x.rank - 2))
    return g.op("Add", g.op("Relu", x), g.op("Mul", g.op("Min", x, 0), g.floats(slopes)))


@rule("tanh", quantized=True)
def tanh(g: OnnxBuilder, x: Operand) -> Value:
    # Without the clamp, the compiler uses a 20 times coarser lookup table after an Add or a Mul.
    return g.op("Tanh", x if x.quantization else clamp(g, x, -10, 10))


# In fp16, the HTP's Sigmoid, Gelu, HardSwish and Elu have 6 to 9 dB less SNR than PyTorch's. Its
# Tanh and Exp are as accurate as PyTorch's, so the rules below are built from those two.


@rule("sigmoid", quantized=True)
def sigmoid(g: OnnxBuilder, x: Operand) -> Value:
    if x.quantization:
        return g.op("Sigmoid", x)
    return g.op("Add", g.op("Mul", g.op("Tanh", g.op("Mul", x, 0.5)), 0.5), 0.5)


def _gated(g: OnnxBuilder, half: Value, angle: Value) -> Value:
    return g.op("Add", g.op("Mul", g.op("Tanh", angle), half), half)


@rule("silu")
def silu(g: OnnxBuilder, x: Operand) -> Value:
    half = g.op("Mul", x, 0.5)
    return _gated(g, half, half)


@rule("gelu", quantized=True)
def gelu(g: OnnxBuilder, x: Operand, *, approximate: str) -> Value:
    if x.quantization and approximate == "none":
        return g.op("Gelu", x)
    _only_floats(g)
    # The second pair of coefficients fits the exact GELU better than the usual tanh pair does.
    linear, cubic = (0.7978846, 0.0356774) if approximate == "tanh" else (0.8001571, 0.0347009)
    near = clamp(g, x, -8, 8)
    slope = g.op("Add", g.op("Mul", g.op("Mul", near, near), cubic), linear)
    return _gated(g, g.op("Mul", x, 0.5), g.op("Mul", near, slope))


@rule("hardsigmoid", quantized=True)
def hardsigmoid(g: OnnxBuilder, x: Operand) -> Value:
    if x.quantization and x.dtype.itemsize == 2:
        raise Unsupported("the HTP's HardSigmoid is wrong on 16-bit integers")
    return g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@rule("hardswish", quantized=True)
def hardswish(g: OnnxBuilder, x: Operand) -> Value:
    if x.quantization:
        return g.op("HardSwish", x)
    # Multiply by Max(x, -3) instead of x, or ONNX Runtime would fuse this into the HTP's HardSwish.
    return g.op("Mul", g.op("Max", x, -3), hardsigmoid(g, x))


@rule("elu")
def elu(g: OnnxBuilder, x: Operand, alpha: float) -> Value:
    below = g.op("Sub", g.op("Exp", clamp(g, x, _EXPONENTS[0], 0)), 1)
    return g.op("Add", g.op("Relu", x), below if alpha == 1 else g.op("Mul", below, alpha))


@rule("softplus")
def softplus(g: OnnxBuilder, x: Operand) -> Value:
    tail = g.op("Log", g.op("Add", exp(g, g.op("Neg", g.op("Abs", x))), 1))
    return g.op("Add", g.op("Relu", x), tail)


def compare(g: OnnxBuilder, kind: str, x: Any, y: Any) -> Value:
    return Value(g.op(kind, x, y).name, BOOL)


_COMPARISONS = {"eq": "Equal", "ne": "Equal", "lt": "Less", "le": "LessOrEqual"}
_COMPARISONS |= {"gt": "Greater", "ge": "GreaterOrEqual"}


@rule(*(f"{name}.Tensor {name}.Scalar" for name in _COMPARISONS))
def comparison(g: OnnxBuilder, x: Operand, y: Any) -> Value:
    result = compare(g, _COMPARISONS[base_name(g.node)], x, y)
    return g.op("Not", result) if base_name(g.node) == "ne" else result


@rule("logical_and logical_or logical_not", booleans=True)
@rule("bitwise_and.Tensor bitwise_or.Tensor bitwise_not", booleans=True)
def logical(g: OnnxBuilder, *inputs: Operand) -> Value:
    if any(x.dtype != torch.bool for x in inputs):
        raise Unsupported("its inputs are not booleans")
    return g.op(base_name(g.node).partition("_")[2].title(), *inputs)


@rule("where.self where.ScalarSelf where.ScalarOther", derived="masked_fill.Scalar", booleans=True)
def where(g: OnnxBuilder, condition: Any, x: Any, y: Any) -> Value:
    is_at_risk = g.result.rank == 5 and g.result.shape[0] > 1 and isinstance(condition, Operand)
    if is_at_risk and math.prod(condition.shape) > 1 == condition.shape[-1]:
        raise Unsupported(f"at rank 5, the HTP broadcasts the condition {condition} wrongly")
    choices = g.read(x), g.read(y)
    if any(choice.dtype != FP16 for choice in choices):
        raise Unsupported("it does not choose between floats")
    return Value(g.op("Where", condition, *choices).name, FP16)


@rule("_to_copy", booleans=True)
def to_float(g: OnnxBuilder, x: Operand, *, dtype: torch.dtype) -> Value:
    if not g.result.dtype.is_floating_point:
        raise Unsupported(f"it casts to {dtype}; only casts to floats are supported")
    return g.cast(g.read(x), FP16)

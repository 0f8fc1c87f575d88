"""Elementwise ops of several tensors, clamps, and conversions."""

import math
from typing import Any

import numpy as np
import torch
from torch.fx.node import map_arg

from depute.graph import base_name, dtype_name, quantization_of
from depute.partitioners import Call, Operand
from depute.plugins import Unsupported
from depute_arm import fixed
from depute_arm.builder import TosaBuilder, clamped, dtype_of, with_quantization
from depute_arm.maths import add, binary, is_quantized, mul, promoted, select, sub
from depute_arm.rules.pointwise import between, look_up, reciprocal, trunc
from depute_arm.rules.table import rule, rules
from depute_arm.values import Value, apply, literal

conversions = torch.ops.quantized_decomposed


@rule("add.Tensor add.Scalar sub.Tensor sub.Scalar", derived="rsub.Tensor rsub.Scalar")
def add_or_sub(g: TosaBuilder, x: Any, y: Any, alpha: float = 1) -> Value:
    return (add if base_name(g.node) == "add" else sub)(x, mul(y, alpha))


@rule("mul.Tensor mul.Scalar")
def mul_rule(g: TosaBuilder, x: Any, y: Any) -> Value:
    return mul(x, y)


@rule("div.Tensor div.Scalar")
def div(g: TosaBuilder, x: Any, y: Any) -> Value:
    if not isinstance(y, Value):
        return mul(x, 1 / y if y else math.copysign(math.inf, y))
    if not is_quantized(x, y):
        return mul(x, reciprocal(promoted(y, 0.0)[0]))
    if y.dtype != "int8" or not y.is_quantized:
        raise Unsupported(f"it divides by {y.dtype}; quantized, only int8 works")
    # Treat a divisor of zero as 1/256 of an LSB, so that the quotient saturates.
    wide = fixed.rescale(y, y.scale / 256)
    sign = apply("MINIMUM", apply("MAXIMUM", apply("ADD", wide, 1), -1), 1)
    inverse = fixed.inverse_power(fixed.absolute(wide), 1, wide.scale, g.bits)
    return mul(x, mul(inverse, fixed.scaled(sign, 1.0, 1)))


def _narrowed(dtype: torch.dtype, *operands: Any) -> list[Any]:
    """Convert operands to the dtype that PyTorch compares them in, if it has under 32 bits.

    A number or a tensor of rank 0 does not widen the other operand, so 255 wraps to -1 in int8.
    """
    if dtype not in (torch.int8, torch.int16, torch.float16) or is_quantized(*operands):
        return list(operands)
    name = dtype_name(dtype)
    return [x.cast(name) if isinstance(x, Value) else literal(x, name) for x in operands]


@rule("maximum minimum")
def extreme(g: TosaBuilder, x: Value, y: Value) -> Value:
    return binary(base_name(g.node).upper(), *_narrowed(g.result.dtype, x, y))


@rule("clamp hardtanh", derived="relu relu6 clamp_min clamp_max")
def clamp(g: TosaBuilder, x: Value, low: Any = None, high: Any = None) -> Value:
    high = math.inf if high is None else high
    low = min(-math.inf if low is None else low, high)
    if math.isnan(low) or math.isnan(high):
        raise Unsupported("a bound is NaN")
    if q := x.is_quantized and g.result.quantization:
        return clamped(g.store(x), q.integer(low), q.integer(high))
    x = x.cast(dtype_of(g.result))
    if x.tensor.is_float:
        return between(x, low, high)
    for op, bound in ("MAXIMUM", low), ("MINIMUM", high):
        x = binary(op, x, int(bound)) if math.isfinite(bound) else x
    return x


@rule("clamp.Tensor")
def clamp_between(g: TosaBuilder, x: Value, low: Value | None, high: Value | None) -> Value:
    for op, bound in ("MAXIMUM", low), ("MINIMUM", high):
        x = binary(op, *_narrowed(g.result.dtype, x, bound)) if bound else x
    return x


@rule("prelu")
def prelu(g: TosaBuilder, x: Value, weight: Value) -> Value:
    slopes = weight.reshape(-1, *(1,) * (x.rank - 2))
    return add(binary("MAXIMUM", x, 0), mul(binary("MINIMUM", x, 0), slopes))


# For each comparison: the TOSA operator, whether to swap its inputs, and whether to negate it.
_COMPARISONS = {
    "eq": ("EQUAL", False, False),
    "ne": ("EQUAL", False, True),
    "gt": ("GREATER", False, False),
    "lt": ("GREATER", True, False),
    "ge": ("GREATER_EQUAL", False, False),
    "le": ("GREATER_EQUAL", True, False),
}


@rule(" ".join(f"{name}.Tensor {name}.Scalar" for name in _COMPARISONS))
def compare(g: TosaBuilder, x: Value, y: Any) -> Value:
    if is_quantized(x, y):
        return look_up(g, x, y)
    dtype = torch.result_type(*map_arg(g.node.args, lambda node: node.meta["val"]))
    x, y = _narrowed(dtype, x, y)
    op, swapped, negated = _COMPARISONS[base_name(g.node)]
    result = apply(op, *promoted(x, y)[:: -1 if swapped else 1])
    return apply("LOGICAL_NOT", result) if negated else result


def truth(x: Value) -> Value:
    if x.tensor.is_float:
        return apply("LOGICAL_NOT", apply("EQUAL", x, 0))
    return x.cast("bool")


@rule("logical_and logical_or logical_xor logical_not", quantized=False)
def logical(g: TosaBuilder, *operands: Value) -> Value:
    return apply(f"LOGICAL_{base_name(g.node).partition('_')[2].upper()}", *map(truth, operands))


@rule("bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor bitwise_not", quantized=False)
def bitwise(g: TosaBuilder, *operands: Value) -> Value:
    if g.result.dtype == torch.bool:
        return logical(g, *operands)
    return apply(base_name(g.node).upper(), *(x.cast(dtype_of(g.result)) for x in operands))


def element(g: TosaBuilder, x: Any) -> Value:
    """Convert a tensor or a number to the result's dtype and scale."""
    if isinstance(x, Value) and (x.is_quantized or not g.result.quantization):
        return g.store(x)
    if not (q := g.result.quantization):
        return literal(x, dtype_of(g.result))
    if isinstance(x, Value):
        raise Unsupported(f"it mixes quantized tensors with {x.dtype}")
    return literal(q.integer(x), dtype_of(g.result))


@rule("where.self where.ScalarOther where.ScalarSelf")
@rule(derived="masked_fill.Scalar masked_fill.Tensor")
def where(g: TosaBuilder, condition: Value, x: Any, y: Any) -> Value:
    x, y = g.as_result(element(g, x)), g.as_result(element(g, y))
    if x.is_quantized and condition.data is not None:
        # The Ethos-U55 has no SELECT, so multiply each side by a constant mask and add.
        first, second = (literal(condition.data == side, "int32") for side in (True, False))
        return add(mul(x, fixed.scaled(first, 1.0, 1)), mul(y, fixed.scaled(second, 1.0, 1)))
    return g.as_result(select(truth(condition), x, y))


@rule("_to_copy", quantized=False)
def convert(g: TosaBuilder, x: Value, *, dtype: Any = None) -> Value:
    if g.result.dtype == torch.bool:
        return truth(x)
    # TOSA's CAST rounds to nearest, but PyTorch truncates.
    return trunc(x) if x.tensor.is_float and not g.result.dtype.is_floating_point else x


def _node_quantization(g: TosaBuilder) -> Any:
    if "FP" not in g.target.features:
        raise Unsupported(f"{g.target.name} has no floating point, so the CPU converts")
    q = quantization_of(g.node)
    if q is None or q.is_dynamic:
        raise Unsupported("its scale is not known at export")
    return q


@rules.op(conversions.quantize_per_tensor.default)
def quantize(g: TosaBuilder, x: Operand, *_: Any) -> Value:
    q = _node_quantization(g)
    scaled = mul(x.value.cast("float32"), 1 / q.scale)
    low, high = q.low - q.zero_point, q.high - q.zero_point
    # The clamp also replaces NaN with a number, because TOSA's CAST is not defined for NaN.
    bounded = scaled.then("CLAMP", scaled.shape, min_val=low, max_val=high, nan_mode="IGNORE")
    return add(bounded.cast("int32"), q.zero_point or None).cast(dtype_of(g.result))


@rules.op(conversions.dequantize_per_tensor.default, conversions.dequantize_per_channel.default)
def dequantize(g: TosaBuilder, x: Operand, *_: Any, out_dtype: Any = None) -> Value:
    q = _node_quantization(g)
    zero, scale = (literal(np.asarray(v), "float32") for v in (q.zero_point, q.scale))
    return mul(sub(x.value.cast("float32"), zero), scale).cast(dtype_of(g.result))


@rules.pattern(conversions.dequantize_per_tensor.default, conversions.quantize_per_tensor.default)
def requantize(g: TosaBuilder, first: Call, second: Call) -> Value:
    x, q = first.args["input"].value, quantization_of(first.node)
    if q is None or x.dtype not in ("int8", "int16"):
        raise Unsupported(f"its input is {x.dtype}; int8 and int16 work")
    return g.store(with_quantization(x, q)).bare()

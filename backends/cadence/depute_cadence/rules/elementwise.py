"""Elementwise add and multiply, and unary functions, which become lookup tables."""

import math
from typing import Any

import numpy as np
import torch

from depute.graph import quantization_of
from depute.partitioners import Call, Operand
from depute.plugins import Unsupported
from depute_cadence.emitter import Emitter
from depute_cadence.fixed_point import check_int8, factors
from depute_cadence.instructions import Value
from depute_cadence.rules.table import aten, rules

quantized = torch.ops.quantized_decomposed

CLAMPS = "clamp clamp_max clamp_min hardtanh relu relu6"
FUNCTIONS = """abs celu cos elu erf exp gelu hardsigmoid hardswish leaky_relu log log1p log_sigmoid
mish neg rsqrt selu sigmoid silu sin softplus sqrt square tanh"""


@rules.quantized(CLAMPS, FUNCTIONS, "div.Tensor rsub.Scalar pow.Tensor_Scalar")
def function(g: Emitter, x: Operand, *others: Any, **named: Any) -> Value:
    if any(isinstance(other, Operand) for other in others):
        raise Unsupported("its second operand is a tensor; only a number works")
    op: Any = g.node.target
    return g.map(x, lambda real: op(real, *others, **named))


@rules.pattern(quantized.dequantize_per_tensor.default, quantized.quantize_per_tensor.default)
def requantize(g: Emitter, dequantize: Call, _: Call) -> Value:
    x = dequantize.args["input"]
    x.quantization = quantization_of(dequantize.node)
    return g.map(x)


def _binary(g: Emitter, kind: str, x: Operand, y: Operand, table: np.ndarray) -> Value:
    """Emit an add or mul. The result has the larger operand's dim order, to avoid a transpose."""
    shape = g.result.shape
    values = [operand.value.seen_as(operand.value.view.expand(shape)) for operand in (x, y)]
    larger = values[math.prod(y.shape) > math.prod(x.shape)]
    zeros = {"x_zero": check_int8(x).zero_point, "y_zero": check_int8(y).zero_point}
    return g.emit(kind, g.new(larger.order), values[0], values[1], table=table, **zeros)


@rules.quantized("add.Tensor sub.Tensor")
def add(g: Emitter, x: Operand, y: Any, *, alpha: float) -> Value:
    if not isinstance(y, Operand):
        return function(g, x, y, alpha=alpha)
    sign = -1 if g.node.target is aten.sub.Tensor else 1
    scales = np.array([check_int8(x).scale, sign * alpha * check_int8(y).scale])
    ratios = scales / check_int8(g.result).scale
    largest = np.abs(ratios).max()
    # Each ratio becomes a 22-bit multiplier. The result is accurate to one LSB only if 10 of those
    # bits are fractional, so a ratio must be below 2^12.
    if not largest < 2**12:
        raise Unsupported(f"an operand's scale is {largest:.0f} times the result's, over 4095")
    shift = min(22 - math.frexp(largest)[1], 31)
    return _binary(g, "add", x, y, np.array([*np.rint(ratios * 2.0**shift), shift], "<i4"))


@rules.quantized("mul.Tensor")
def mul(g: Emitter, x: Operand, y: Any) -> Value:
    if not isinstance(y, Operand):
        return function(g, x, y)
    scale = check_int8(x).scale * check_int8(y).scale / check_int8(g.result).scale
    return _binary(g, "mul", x, y, factors(scale))

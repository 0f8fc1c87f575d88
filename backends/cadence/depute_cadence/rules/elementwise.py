"""Sums and products of two tensors, and every function of one number."""

import math
from typing import Any

import numpy as np
import torch

from depute.graph import quantization_of
from depute.partitioners import Call, Operand
from depute.plugins import Unsupported
from depute_cadence.emitter import Emitter
from depute_cadence.fixed_point import factors, int8_steps
from depute_cadence.rules.table import aten, rules
from depute_cadence.steps import Value

quantized = torch.ops.quantized_decomposed

CLAMPS = "clamp clamp_max clamp_min hardtanh relu relu6"
FUNCTIONS = """abs celu cos elu erf exp gelu hardsigmoid hardswish leaky_relu log log1p log_sigmoid
mish neg rsqrt selu sigmoid silu sin softplus sqrt square tanh"""


@rules.quantized(
    *(getattr(aten, name).default for name in f"{CLAMPS} {FUNCTIONS}".split()),
    *(aten.div.Tensor, aten.rsub.Scalar, aten.pow.Tensor_Scalar),
)
def function(g: Emitter, x: Operand, *others: Any, **named: Any) -> Value:
    if any(isinstance(other, Operand) for other in others):
        raise Unsupported("its second operand is a tensor; only a number works")
    op: Any = g.node.target
    return g.map(x.value, int8_steps(x), lambda real: op(real, *others, **named))


@rules.pattern(quantized.dequantize_per_tensor.default, quantized.quantize_per_tensor.default)
def requantize(g: Emitter, dequantize: Call, _: Call) -> Value:
    x = dequantize.args["input"]
    x.quantization = quantization_of(dequantize.node)
    return g.map(x.value, int8_steps(x))


def _binary(g: Emitter, kind: str, x: Operand, y: Operand, table: np.ndarray) -> Value:
    """The result is stored as the larger operand is, so that no transpose is needed."""
    shape = g.result.shape
    values = [operand.value.seen_as(operand.value.view.expand(shape)) for operand in (x, y)]
    larger = values[math.prod(y.shape) > math.prod(x.shape)]
    zeros = {"x_zero": int8_steps(x).zero_point, "y_zero": int8_steps(y).zero_point}
    return g.emit(kind, g.new(larger.order), values[0], values[1], table=table, **zeros)


@rules.quantized(aten.add.Tensor, aten.sub.Tensor)
def add(g: Emitter, x: Operand, y: Any, *, alpha: float) -> Value:
    if not isinstance(y, Operand):
        return function(g, x, y, alpha=alpha)
    sign = -1 if g.node.target is aten.sub.Tensor else 1
    scales = np.array([int8_steps(x).scale, sign * alpha * int8_steps(y).scale])
    ratios = scales / int8_steps(g.result).scale
    largest = np.abs(ratios).max()
    # The multipliers have 22 bits, of which 10 must be fraction to stay within a step.
    if not largest < 2**12:
        raise Unsupported(f"an operand's steps are {largest:.0f} times the result's; 4095 is most")
    shift = min(22 - math.frexp(largest)[1], 31)
    return _binary(g, "add", x, y, np.array([*np.rint(ratios * 2.0**shift), shift], "<i4"))


@rules.quantized(aten.mul.Tensor)
def mul(g: Emitter, x: Operand, y: Any) -> Value:
    if not isinstance(y, Operand):
        return function(g, x, y)
    scale = int8_steps(x).scale * int8_steps(y).scale / int8_steps(g.result).scale
    return _binary(g, "mul", x, y, factors(scale))

"""Arithmetic, activations and conversions."""

import math
from functools import partial
from typing import Any

import torch

from depute.graph import base_name
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack.emitter import Emitter
from depute_xnnpack.layout import Value, reshaped
from depute_xnnpack.rules.table import (
    as_float32,
    as_in_pytorch,
    aten,
    binary,
    clamped,
    clamping,
    fused_clamp,
    rounded_to_half,
    rules,
    scaled,
    unary,
)


@rules.op("abs cos exp hardswish log mish neg rsqrt sigmoid sin sqrt square tanh")
def plain_unary(g: Emitter, x: Operand) -> Value:
    name = base_name(g.node)
    return unary(g, "Negate" if name == "neg" else name.title(), x)


@rules.op("ceil floor round")
def to_integer(g: Emitter, x: Operand) -> Value:
    return unary(g, base_name(g.node).title(), as_in_pytorch(g, x))


@clamping(aten.add.Tensor, aten.add.Scalar, aten.sub.Tensor, aten.sub.Scalar)
@rules.op(derived="rsub.Tensor rsub.Scalar")
def add_or_sub(g: Emitter, x: Any, y: Any, alpha: Any = 1) -> Value:
    kind = "Add" if base_name(g.node) == "add" else "Subtract"
    return fused_clamp(g, partial(binary, g, kind, x, scaled(g, y, alpha)))


@clamping(aten.mul.Tensor, aten.mul.Scalar)
def mul(g: Emitter, x: Any, y: Any) -> Value:
    return fused_clamp(g, partial(binary, g, "Multiply", x, y))


@clamping(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
@rules.op(derived="reciprocal")
def div(g: Emitter, x: Any, y: Any) -> Value:
    return fused_clamp(g, partial(binary, g, "Div", x, y))


@rules.op("maximum clamp_min.Tensor minimum clamp_max.Tensor")
def extreme(g: Emitter, x: Operand, y: Operand) -> Value:
    is_max = base_name(g.node) in ("maximum", "clamp_min")
    return binary(g, "Maximum" if is_max else "Minimum", x, y)


@rules.op("pow.Tensor_Scalar")
def power(g: Emitter, x: Operand, exponent: Any) -> Value:
    if exponent in (0.5, -0.5):
        return unary(g, "Sqrt" if exponent > 0 else "Rsqrt", x)
    if exponent not in (2, 3, -1, -2):
        raise Unsupported(f"the exponent is {exponent}; only 2, 3, -1, -2, 0.5 and -0.5 work")
    raised = x.value if exponent == -1 else unary(g, "Square", x)
    if exponent < 0:
        return binary(g, "Div", 1, raised)
    return binary(g, "Multiply", raised, x) if exponent == 3 else raised


@rules.op("clamp hardtanh", derived="relu relu6 clamp_min clamp_max")
def clamp(g: Emitter, x: Any, low: Any, high: Any) -> Value:
    return clamped(g, partial(unary, g, "Clamp", x), low, high)


@rules.op("hardsigmoid")
def hardsigmoid(g: Emitter, x: Operand) -> Value:
    return binary(g, "Div", binary(g, "Add", x, 3, clamp=(0, 6)), 6)


@rules.op("silu")
def silu(g: Emitter, x: Operand) -> Value:
    return binary(g, "Multiply", x, unary(g, "Sigmoid", x))


@rules.op("softplus")
def softplus(g: Emitter, x: Operand, beta: Any, threshold: Any) -> Value:
    if (beta, threshold) != (1, 20):
        raise Unsupported(f"beta is {beta} and the threshold {threshold}, not 1 and 20")
    return unary(g, "Softplus", x)


@rules.op("gelu")
def gelu(g: Emitter, x: Operand, *, approximate: str) -> Value:
    if approximate == "none":
        return unary(g, "Gelu", x)
    if not g.for_executorch:
        return unary(g, "ApproxGelu", x)
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    scale = 2 * math.sqrt(2 / math.pi)
    slope = binary(g, "Add", scaled(g, unary(g, "Square", x), 0.044715 * scale), scale)
    return binary(g, "Multiply", x, unary(g, "Sigmoid", binary(g, "Multiply", x, slope)))


@rules.op("leaky_relu")
def leaky_relu(g: Emitter, x: Operand, slope: Any) -> Value:
    if not math.isfinite(as_float32(slope)):
        raise Unsupported(f"the slope is {slope}; it must be finite")
    return unary(g, "LeakyRelu", x, scalar=as_float32(slope))


@rules.op("elu")
def elu(g: Emitter, x: Operand, alpha: Any, scale: Any) -> Value:
    if not 1e-30 < as_float32(alpha) < math.inf:
        raise Unsupported(f"alpha is {alpha}; it must be positive")
    return scaled(g, unary(g, "Elu", x, scalar=as_float32(alpha)), scale)


def _by_channel(x: Operand) -> tuple[int, ...]:
    return (-1, *(1,) * (x.rank - 2))


@rules.op("prelu")
def prelu(g: Emitter, x: Operand, slopes: Operand) -> Value:
    shape = (math.prod(slopes.shape), *_by_channel(x)[1:]) if x.rank else ()
    return binary(g, "Prelu", x, reshaped(g, slopes.value, shape))


@rules.op("_prelu_kernel")
def prelu_kernel(g: Emitter, x: Operand, slopes: Operand) -> Value:
    return binary(g, "Prelu", x, slopes)


@rules.op("_native_batch_norm_legit_no_training")
def batch_norm(
    g: Emitter, x: Operand, weight: Any, bias: Any, mean: Any, var: Any, _: float, eps: float
) -> list[Value]:
    scale = (var.require_constant("variance").double() + eps).rsqrt()
    if weight is not None:
        scale = scale * weight.require_constant("weight")
    shift = -scale * mean.require_constant("mean")
    if bias is not None:
        shift = shift + bias.require_constant("bias")
    multiplied = binary(g, "Multiply", x, scale.view(_by_channel(x)))
    return [binary(g, "Add", multiplied, shift.view(_by_channel(x)))]


@rules.op("batch_norm")
def batch_norm_in_any_mode(
    g: Emitter, x: Operand, weight: Any, bias: Any, mean: Any, var: Any, training: bool, *rest: Any
) -> Value:
    if training or mean is None or var is None:
        raise Unsupported("it normalizes by the statistics of the batch")
    return batch_norm(g, x, weight, bias, mean, var, *rest[:2])[0]


@rules.op("_to_copy")
def to_copy(g: Emitter, x: Operand, *, dtype: Any) -> Value:
    is_rounded = g.result.dtype != x.dtype and torch.float16 in (x.dtype, dtype)
    return rounded_to_half(g, x.value) if is_rounded else x.value

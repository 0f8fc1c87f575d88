"""Arithmetic, activations and comparisons."""

import math
from typing import Any

import torch

from depute.graph import Quantization, base_name
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import Tensor
from depute_mediatek.rules.table import aten, check_rescale, clamped, rule, stored

# The NPU computes floats in fp16. These are fp16's largest and smallest normal numbers.
FP16_MAX, FP16_TINY = 65504.0, 2.0**-14


def value_of(g: TfliteBuilder, x: Any) -> Value:
    if isinstance(x, (Operand, Value)):
        return x.value if isinstance(x, Operand) else x
    q = getattr(g.result, "quantization", None)
    if not q:
        return Value.of(Tensor.of(torch.tensor(x, dtype=torch.float32)))
    if not math.isfinite(x):
        raise Unsupported(f"the number {x} cannot be quantized")
    # Choose a scale that represents the number exactly.
    top = torch.iinfo(q.dtype).max
    exact = Quantization(q.dtype, -top, top, abs(x) / top or q.scale, 0)
    return Value.of(Tensor.of(torch.tensor(exact.integer(x), dtype=q.dtype), exact))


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
    """Return `size` where a flag is set, and `-size` elsewhere."""
    if flags.tensor.data is not None:
        return Value(Tensor.of(torch.where(flags.tensor.data, size, -size)), flags.order)
    return binary(g, "MUL", binary(g, "SUB", binary(g, "MUL", as_floats(g, flags), 2), 1), size)


def greater(g: TfliteBuilder, x: Any, y: Any) -> Value:
    result = binary(g, "GREATER", x, y)
    result.tensor.dtype = torch.bool
    return result


@rule("add.Tensor add.Scalar sub.Tensor sub.Scalar mul.Tensor mul.Scalar", quantized=True)
@rule("div.Tensor div.Scalar")
def arithmetic(g: TfliteBuilder, x: Any, y: Any, alpha: float = 1) -> Value:
    if alpha != 1:
        if g.result.quantization:
            raise Unsupported(f"alpha is {alpha}, which would round twice")
        y = binary(g, "MUL", y, alpha) if isinstance(y, Operand) else y * alpha
    code = base_name(g.node).upper()
    is_factor = code in ("MUL", "DIV") and not (isinstance(y, Operand) or g.result.quantization)
    if is_factor and y and not FP16_TINY <= abs(y) <= FP16_MAX:
        raise Unsupported(f"fp16 cannot hold the factor {y}")
    return binary(g, code, x, y)


@rule("rsub.Scalar")
def rsub(g: TfliteBuilder, x: Operand, y: float) -> Value:
    return binary(g, "SUB", y, x)


@rule("maximum minimum")
def extreme(g: TfliteBuilder, x: Operand, y: Operand) -> Value:
    return binary(g, base_name(g.node).upper(), x, y)


@rule("abs sqrt rsqrt")
def same_name(g: TfliteBuilder, x: Operand) -> Value:
    return unary(g, base_name(g.node).upper(), x)


rule("neg")(lambda g, x: binary(g, "MUL", x, -1))
rule("square")(lambda g, x: binary(g, "MUL", x, x))
rule("reciprocal")(lambda g, x: binary(g, "DIV", 1, x))
rule("silu")(lambda g, x: binary(g, "MUL", x, unary(g, "LOGISTIC", x)))
rule("hardsigmoid")(
    lambda g, x: clamped(g, binary(g, "ADD", binary(g, "MUL", x, 1 / 6), 0.5), 0, 1)
)


@rule("pow.Tensor_Scalar")
def power(g: TfliteBuilder, x: Operand, exponent: float) -> Value:
    if exponent in (0.5, -0.5):
        return unary(g, "SQRT" if exponent > 0 else "RSQRT", x)
    if abs(exponent) not in (1, 2, 3, 4):
        raise Unsupported(f"the exponent is {exponent}; its size must be 0.5, 1, 2, 3 or 4")
    result = x.value
    for _ in range(int(abs(exponent)) - 1):
        result = binary(g, "MUL", result, x)
    return result if exponent > 0 else binary(g, "DIV", 1, result)


@rule("sigmoid tanh", quantized=True, int8_only=True)
def squash(g: TfliteBuilder, x: Operand) -> Value:
    code, fixed = "TANH", (2**-7, 0)
    if g.node.target is aten.sigmoid.default:
        code, fixed = "LOGISTIC", (2**-8, -128)
    if (q := g.result.quantization) and (q.scale, q.zero_point) != fixed:
        raise Unsupported(f"TFLite fixes its result's scale and zero point at {fixed}")
    return unary(g, code, x)


@rule("gelu", quantized=True, int8_only=True)
def gelu(g: TfliteBuilder, x: Operand, *, approximate: str) -> Value:
    return unary(g, "GELU", x, approximate=approximate == "tanh")


@rule("hardswish", quantized=True, int8_only=True)
def hardswish(g: TfliteBuilder, x: Operand) -> Value:
    if x.quantization:
        check_rescale(g, x.quantization.scale)
    return unary(g, "HARD_SWISH", x)


@rule("leaky_relu prelu _prelu_kernel")
def prelu(g: TfliteBuilder, x: Operand, slope: Any) -> Value:
    slopes = value_of(g, slope)
    if slopes.tensor.data is None:
        raise Unsupported("its slopes are computed, and the MDLA needs constants")
    if g.node.target is aten.prelu.default:
        slopes = g.reshaped(slopes, [math.prod(slopes.shape), *[1] * (x.rank - 2)][: x.rank])
    return binary(g, "PRELU", x, slopes)


@rule("clamp hardtanh", derived="relu relu6 clamp_min clamp_max", quantized=True)
def clamp(g: TfliteBuilder, x: Operand, low: float | None, high: float | None) -> Value:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    tensor = x.value.tensor
    return clamped(g, x.value, stored(tensor, low), stored(tensor, high))


rule("gt.Tensor gt.Scalar")(greater)
rule("lt.Tensor lt.Scalar")(lambda g, x, y: greater(g, y, x))


@rule("_to_copy")
def cast(g: TfliteBuilder, x: Operand, *, dtype: Any) -> Value:
    if (x.dtype, dtype) != (torch.bool, torch.float32):
        raise Unsupported(f"it casts {x} to {dtype}; only bool to float32 works")
    return as_floats(g, x.value)


@rule("where.self", derived="masked_fill.Scalar")
def where(g: TfliteBuilder, flags: Operand, x: Any, y: Any) -> Value:
    """The NPU has no select. Set each branch to -inf where not chosen, and take the maximum."""
    x = binary(g, "MINIMUM", signs(g, flags.value, math.inf), x)
    y = binary(g, "MINIMUM", signs(g, flags.value, -math.inf), y)
    return binary(g, "MAXIMUM", x, y)

"""The rule table, and the wrapper that lets one rule lower an op both in float and quantized.

If a rule declines the quantized form, the NPU dequantizes, runs the op in float, and quantizes.
"""

import dataclasses
import math
from typing import Any

import torch

from depute.graph import Quantization, quantization_of
from depute.partitioners import Invocation, Operand, RuleTable
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value, check_type
from depute_mediatek.model import Op, Tensor

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
rules = RuleTable(TfliteBuilder)

_FUSING_CODES = ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "DIV", "FULLY_CONNECTED", "MUL", "SUB")
_RELU, _RELU6 = 1, 3
# TFLite's fixed-point rescaling overflows beyond this factor.
_LARGEST_RESCALE = 127


def _lower(g: TfliteBuilder, call: Invocation, int8_only: bool = False) -> Any:
    """Run a rule, and clamp its result to the range of its fused activation or quantization."""
    bounds = g.node.meta.get("clamp")
    if any(x.quantization for x in g.operands):
        q = _check_integers(g, int8_only)
        bounds = q.low, q.high
    first = len(g.model.ops)
    result = call.run()
    return result if bounds is None else _fuse_clamp(g, result, g.model.ops[first:], *bounds)


rule = rules.decorator(_lower)


def _check_integers(g: TfliteBuilder, int8_only: bool) -> Quantization:
    q: Quantization | None = getattr(g.result, "quantization", None)
    if q is None:
        raise Unsupported(
            "the MDLA needs a layer's input, weights and result all quantized. Use one of the "
            "schemes A8W8, A16W8, A8W4 and A16W4"
        )
    check_type(q.dtype, q)
    if int8_only and q.dtype != torch.int8:
        raise Unsupported(f"it has no kernel for {q.dtype}")
    for x in g.operands:
        if x.constant is None and (x.dtype != q.dtype or not x.quantization):
            raise Unsupported(f"it takes {x} to {g.result}, and the MDLA needs one type for both")
    return q


def _fuse_clamp(g: TfliteBuilder, result: Value, new_ops: list[Op], low: Any, high: Any) -> Value:
    """Fuse a ReLU into the rule's last op if TFLite allows that, and emit any remaining clamp."""
    q, made = result.tensor.quantization, result.tensor.producer
    if g.result.quantization and not (q and q.same_steps(g.result.quantization)):
        raise Unsupported("its input and its result have different scales")
    while made and made.code == "RESHAPE":
        made = made.inputs[0].producer
    zero, six = (_nearest(q, 0), _nearest(q, 6)) if q else (0, 6)
    least, most = _extremes(result.tensor)
    if made in new_ops and made.code in _FUSING_CODES and low == zero > least:
        made.options["fusedActivationFunction"] = _RELU6 if high == six < most else _RELU
        low, high = least, most if high == six else high
    return clamped(g, result, low, high)


def _nearest(q: Quantization, number: float) -> int:
    limits = torch.iinfo(q.dtype)
    return dataclasses.replace(q, low=limits.min, high=limits.max).integer(number)


def _extremes(x: Tensor) -> tuple[float, float]:
    limits = torch.iinfo(x.dtype) if x.quantization else None
    return (limits.min, limits.max) if limits else (-math.inf, math.inf)


def stored(x: Tensor, number: float) -> float:
    """Return a number as `x` would store it: as an integer if `x` is quantized."""
    if x.dtype == torch.bool:
        raise Unsupported("the MDLA does not compute on booleans")
    if math.isnan(number):
        raise Unsupported("one of its arguments is NaN")
    return _nearest(x.quantization, number) if x.quantization else float(number)


def filled(x: Tensor, item: float) -> Tensor:
    """Return a scalar constant with the type and the scale of `x`."""
    return Tensor.of(torch.tensor(item, dtype=x.dtype), x.quantization)


def clamped(g: TfliteBuilder, x: Value, low: float, high: float) -> Value:
    """Clamp a value. For a quantized value, the bounds are integers."""
    tensor = x.tensor
    least, most = _extremes(tensor)
    if low == 0 and not tensor.quantization:
        tensor = g.model.move("RELU", [tensor], tensor.shape)
    elif low > least:
        tensor = g.model.move("MAXIMUM", [filled(tensor, low), tensor], tensor.shape)
    if high < most:
        tensor = g.model.move("MINIMUM", [filled(tensor, high), tensor], tensor.shape)
    return Value(tensor, x.order)


def check_rescale(g: TfliteBuilder, scale: Any) -> None:
    """Raise Unsupported if rescaling from an accumulator's `scale` to the result's overflows."""
    factor = float(torch.as_tensor(scale).max()) / g.result.quantization.scale
    if factor > _LARGEST_RESCALE:
        raise Unsupported(f"it rescales by {factor:.3g}, and TFLite by at most {_LARGEST_RESCALE}")


@rules.op(quantized.quantize_per_tensor.default)
def quantize(g: TfliteBuilder, x: Operand, *parameters: Any) -> Value:
    q = g.result.quantization
    check_type(g.result.dtype, q)
    source = x.value.tensor
    tensor = g.model.add("QUANTIZE", [source], Tensor(source.shape, q.dtype, q))
    return clamped(g, Value(tensor, x.value.order), q.low, q.high)


@rules.op(quantized.dequantize_per_tensor.default)
def dequantize(g: TfliteBuilder, x: Operand, *parameters: Any) -> Value:
    q = quantization_of(g.node)
    check_type(x.dtype, q)
    assert q
    if x.constant is not None:
        return Value.of(Tensor.of(q.reals(x.constant)))
    if not q.same_steps(x.value.tensor.quantization):
        raise Unsupported(f"it reads {x} with another scale than it was made with")
    return Value(g.model.dequantize(x.value.tensor), x.value.order)

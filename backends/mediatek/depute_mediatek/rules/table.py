"""The table, and what lets one function lower an op both on floats and on integers.

An op that declines its integers still runs on the NPU, in floating point between a DEQUANTIZE and
a QUANTIZE.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from depute.graph import Quantization, quantization_of, quantize_bias
from depute.partitioners import Operand, RuleTable
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value, check_type
from depute_mediatek.model import Tensor

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
rules = RuleTable(TfliteBuilder)
INT8, INTEGERS = (torch.int8,), (torch.int8, torch.int16)
# The ATen ops that take in a ReLU or a clamp after them.
FUSING_OPS: set[Any] = set()

_FUSING_CODES = ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "DIV", "FULLY_CONNECTED", "MUL", "SUB")
_RELU, _RELU6 = 1, 3
# TFLite's fixed-point rescaling overflows beyond this factor.
_LARGEST_RESCALE = 127


def op(*ops: Any, integers: tuple[torch.dtype, ...] = (), fuses: bool = False) -> Any:
    """Register a rule, which also serves for activations of the dtypes in `integers`."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(rule)
        def lower(g: TfliteBuilder, *args: Any, **kwargs: Any) -> Any:
            if not any(x.quantization for x in g.operands):
                return _with_bounds(g, g.node.meta.get("clamp"), rule, *args, **kwargs)
            steps = _check_integers(g, integers)
            return _with_bounds(g, (steps.low, steps.high), rule, *args, **kwargs)

        rules.op(*ops)(lower)
        if integers:
            rules.quantized(*ops)(lower)
        if fuses:
            FUSING_OPS.update(ops)
        return rule

    return register


def _check_integers(g: TfliteBuilder, dtypes: Any) -> Quantization:
    steps: Quantization | None = getattr(g.result, "quantization", None)
    if steps is None:
        raise Unsupported(
            "the MDLA needs a layer's input, weights and result all quantized. Use one of the "
            "schemes A8W8, A16W8, A8W4 and A16W4"
        )
    check_type(steps.dtype, steps)
    if steps.dtype not in dtypes:
        raise Unsupported(f"it has no kernel for {steps.dtype}")
    for x in g.operands:
        if x.constant is None and (x.dtype != steps.dtype or not x.quantization):
            raise Unsupported(f"it takes {x} to {g.result}, and the MDLA needs one type for both")
    return steps


def _with_bounds(g: TfliteBuilder, bounds: Any, rule: Any, /, *args: Any, **kwargs: Any) -> Any:
    first = len(g.model.ops)
    result = rule(g, *args, **kwargs)
    if bounds is None:
        return result
    steps, made = result.tensor.quantization, result.tensor.producer
    if g.result.quantization and not (steps and steps.same_steps(g.result.quantization)):
        raise Unsupported("its input and its result have different scales")
    while made and made.code == "RESHAPE":
        made = made.inputs[0].producer
    low, high = bounds
    zero, six = (_nearest(steps, 0), _nearest(steps, 6)) if steps else (0, 6)
    least, most = _extremes(result.tensor)
    if made in g.model.ops[first:] and made.code in _FUSING_CODES and low == zero > least:
        made.options["fusedActivationFunction"] = _RELU6 if high == six < most else _RELU
        low, high = least, most if high == six else high
    return clamped(g, result, low, high)


def _nearest(steps: Quantization, number: float) -> int:
    limits = torch.iinfo(steps.dtype)
    return dataclasses.replace(steps, low=limits.min, high=limits.max).integer(number)


def _extremes(x: Tensor) -> tuple[float, float]:
    limits = torch.iinfo(x.dtype) if x.quantization else None
    return (limits.min, limits.max) if limits else (-math.inf, math.inf)


def stored(x: Tensor, number: float) -> float:
    """What stands for a number in this tensor."""
    if x.dtype == torch.bool:
        raise Unsupported("the MDLA does not compute on booleans")
    if math.isnan(number):
        raise Unsupported("one of its arguments is NaN")
    return _nearest(x.quantization, number) if x.quantization else float(number)


def filled(x: Tensor, item: float) -> Tensor:
    """One stored item, with the type and the scale of `x`."""
    return Tensor.of(torch.tensor(item, dtype=x.dtype), x.quantization)


def clamped(g: TfliteBuilder, x: Value, low: float, high: float) -> Value:
    """The bounds are stored items."""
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
    """`scale` is that of the integers which an op computes before it rounds them."""
    factor = float(torch.as_tensor(scale).max()) / g.result.quantization.scale
    if factor > _LARGEST_RESCALE:
        raise Unsupported(f"it rescales by {factor:.3g}, and TFLite by at most {_LARGEST_RESCALE}")


@dataclasses.dataclass
class Weights:
    """A layer's constants, with the output channels first."""

    data: torch.Tensor
    bias: torch.Tensor
    scales: torch.Tensor | None = None
    bits: int = 32

    @classmethod
    def of(cls, g: TfliteBuilder, x: Operand, weight: Operand, bias: Any, axis: int) -> "Weights":
        count, steps = weight.shape[axis], weight.quantization
        data = weight.require_constant("weight").movedim(axis, 0)
        shift = torch.zeros(count) if bias is None else bias.reals("bias").expand(count)
        if not x.quantization and not steps:
            check_type(data.dtype, None)
            return cls(data, shift.float())
        if not (x.quantization and steps and steps.dtype == torch.int8 and steps.is_symmetric):
            raise Unsupported(
                "the MDLA needs quantized inputs, and symmetric weights of 8 or 4 bits"
            )
        scales = steps.channel_scales(axis, count)
        check_rescale(g, scales * x.quantization.scale)
        bits = 4 if steps.low >= -8 and steps.high < 8 else 8
        return cls(data, quantize_bias(shift, scales * x.quantization.scale), scales, bits)

    def tensors(self, x: Tensor, order: Any, part: slice = slice(None), packs: bool = True) -> Any:
        """The weights with their dims in this order, and the bias, for some output channels."""
        weight, bias = Tensor.of(self.data[part].permute(order)), Tensor.of(self.bias[part])
        if self.scales is not None and x.quantization:
            scales = self.scales[part]
            grid = scales.view([-1 if dim == 0 else 1 for dim in order])
            weight.quantization = Quantization(torch.int8, -128, 127, grid, 0)
            weight.is_packed = packs and self.bits == 4
            # The bias's type is that of the sums, which overflow 32 bits with inputs of 16.
            wide = torch.int64 if x.dtype == torch.int16 else torch.int32
            steps = Quantization(wide, -(2**31), 2**31 - 1, scales * x.quantization.scale, 0)
            bias = Tensor.of(self.bias[part].to(wide), steps)
        return weight, bias


@rules.op(quantized.quantize_per_tensor.default)
def quantize(g: TfliteBuilder, x: Operand, *parameters: Any) -> Value:
    steps = g.result.quantization
    check_type(g.result.dtype, steps)
    source = x.value.tensor
    tensor = g.model.add("QUANTIZE", [source], Tensor(source.shape, steps.dtype, steps))
    return clamped(g, Value(tensor, x.value.order), steps.low, steps.high)


@rules.op(quantized.dequantize_per_tensor.default)
def dequantize(g: TfliteBuilder, x: Operand, *parameters: Any) -> Value:
    steps = quantization_of(g.node)
    check_type(x.dtype, steps)
    assert steps
    if x.constant is not None:
        return Value.of(Tensor.of(steps.reals(x.constant)))
    if not steps.same_steps(x.value.tensor.quantization):
        raise Unsupported(f"it reads {x} with another scale than it was made with")
    return Value(g.model.dequantize(x.value.tensor), x.value.order)

"""The rule table, and the wrapper that lets one rule lower an op both in float and quantized."""

from typing import Any

import torch

from depute.partitioners import Invocation, Operand, RuleTable
from depute.plugins import Unsupported
from depute_arm.builder import TosaBuilder, with_quantization
from depute_arm.targets import QUANTIZE_FIRST
from depute_arm.values import Value


def _lower(g: TosaBuilder, call: Invocation, weighted: bool = False) -> Any:
    """Run a rule on Values, and convert its return value to the result's dtype, scale and shape.

    With `weighted`, the op has weights: any constant but its first argument may be quantized per
    channel.
    """
    tensors = [*g.operands, *g.used_results()]
    if call.is_quantized:
        _check_quantized(g, tensors)
        value = call.run(lambda x: _quantized_value(x, weighted and x is not call.args[0]))
        if g.result.quantization and not value.is_quantized:
            raise Unsupported("its input is not quantized")
        return g.store(value).reshape(*g.shape).bare()
    if any(x.dtype.is_floating_point for x in tensors) and "FP" not in g.target.features:
        raise Unsupported(f"{g.target.name} has no floating point. {QUANTIZE_FIRST}")
    values = call.run(lambda x: x.value)
    return g.map_results(lambda x, out: g.store(x, out).reshape(*out.shape or (1,)), values)


def _check_quantized(g: TosaBuilder, tensors: list[Operand]) -> None:
    if "INT" not in g.target.features:
        raise Unsupported(f"it is quantized, and {g.target.name} lacks +INT")
    if g.result.quantization is None and g.result.dtype != torch.bool:
        raise Unsupported("its result is not quantized")
    is_16_bit = any(x.quantization and x.dtype == torch.int16 for x in tensors)
    if is_16_bit and "int16" not in g.target.features:
        raise Unsupported(f"it has 16 bits, and {g.target.name} lacks +int16")


def _quantized_value(x: Operand, may_be_weight: bool) -> Value:
    if x.quantization is None:
        if x.dtype.is_floating_point and x.constant is None:
            raise Unsupported(f"its input {x} is not quantized")
        return x.value
    is_weight = may_be_weight and x.constant is not None
    value = with_quantization(x.value, x.quantization)
    if not is_weight and not x.quantization.is_per_tensor:
        raise Unsupported(f"its input {x} has several scales")
    if not is_weight and value.dtype not in ("int8", "int16"):
        raise Unsupported(f"its input is quantized to {value.dtype}; int8 and int16 work")
    return value


rules = RuleTable(TosaBuilder)
rule = rules.decorator(_lower, quantized=True)

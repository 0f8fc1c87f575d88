"""The rule table, the wrapper around every rule, and requantization."""

import dataclasses
from typing import Any

import torch

from depute.graph import Quantization, constant_of, is_dequantize
from depute.partitioners import Invocation, Operand, RuleTable
from depute.plugins import Unsupported
from depute_qualcomm.builder import FP32, OnnxBuilder, Value

rules = RuleTable(OnnxBuilder)


def _lower(g: OnnxBuilder, call: Invocation, booleans: bool = False, weighted: bool = False) -> Any:
    """Run a rule. `booleans` allows bool operands. A `weighted` rule checks quantization itself."""
    if call.is_quantized:
        if not weighted:
            check_quantized(g, *g.operands)
        return as_result(g, call.run())
    if not booleans and any(x.dtype == torch.bool for x in g.operands):
        raise Unsupported("it has booleans, which the HTP does not take for this op")
    if any(map(_is_16_bit_weight, g.operands)):
        raise Unsupported("in fp16, its 16-bit weights would keep only 11 bits")
    return call.run()


def _is_16_bit_weight(x: Operand) -> bool:
    integers = constant_of(x.node.all_input_nodes[0]) if is_dequantize(x.node) else None
    return integers is not None and integers.itemsize == 2 and x.rank > 1


rule = rules.decorator(_lower)


def check_quantized(g: OnnxBuilder, *inputs: Operand) -> None:
    q = g.result.quantization
    if not q or not all(x.quantization and x.dtype.itemsize == q.dtype.itemsize for x in inputs):
        raise Unsupported("its inputs and its result are not all quantized to one width")


def as_result(g: OnnxBuilder, value: Value) -> Value:
    """Requantize a value to the current result's scale and range, which includes any ReLU."""
    wanted: Quantization = g.result.quantization
    if not value.quantization or not value.quantization.same_steps(wanted):
        value = g.quantize(g.cast(value, FP32), wanted)
    return between(g, value, wanted.low, wanted.high)


def between(g: OnnxBuilder, value: Value, low: int, high: int) -> Value:
    """Clamp quantized integers with Max and Min, or Relu.

    Clip is avoided, since ONNX Runtime drops one that has only one bound inside the value's range.
    """
    q: Any = value.quantization

    def bound(integer: int) -> Value:
        return g.quantized(torch.tensor([integer]), q)

    if low > q.low:
        value = g.move("Relu", value) if low == q.zero_point else g.move("Max", value, bound(low))
    if high < max(q.high, low):
        value = g.move("Min", value, bound(high))
    low, high = min(max(low, q.low), high), min(high, max(q.high, low))
    return dataclasses.replace(value, quantization=dataclasses.replace(q, low=low, high=high))


def axis_of(x: Operand, dim: int) -> int:
    return dim % max(x.rank, 1)

"""The rule table, and what its rules share."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._pytree as pytree

from depute.graph import Quantization
from depute.partitioners import Operand, RuleTable
from depute.plugins import Unsupported
from depute_qualcomm.builder import FP32, OnnxBuilder, Value

aten = torch.ops.aten
rules = RuleTable(OnnxBuilder)
Rule = Callable[..., Any]


def rule(*ops: Any, quantized: bool = False, booleans: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule in fp16, and perhaps also on quantized integers or on booleans."""

    def register(lower: Rule) -> Rule:
        @functools.wraps(lower)
        def in_floats(g: OnnxBuilder, *args: Any, **kwargs: Any) -> Any:
            if not booleans and any(x.dtype == torch.bool for x in _tensors(args)):
                raise Unsupported("it has booleans, which the HTP does not take for this op")
            return lower(g, *args, **kwargs)

        @functools.wraps(lower)
        def in_integers(g: OnnxBuilder, *args: Any, **kwargs: Any) -> Value:
            check_quantized(g, *_tensors(args))
            return as_result(g, lower(g, *args, **kwargs))

        rules.op(*ops)(in_floats)
        if quantized:
            rules.quantized(*ops)(in_integers)
        return lower

    return register


def _tensors(args: Any) -> list[Operand]:
    return [x for x in pytree.tree_leaves(args) if isinstance(x, Operand)]


def check_quantized(g: OnnxBuilder, *inputs: Operand) -> None:
    q = g.result.quantization
    if not q or not all(x.quantization and x.dtype.itemsize == q.dtype.itemsize for x in inputs):
        raise Unsupported("its inputs and its result are not all quantized to one width")


def as_result(g: OnnxBuilder, value: Value) -> Value:
    """Give a value the scale of the node's result, and its range, which holds any fused ReLU."""
    wanted: Quantization = g.result.quantization
    if not value.quantization or not value.quantization.same_steps(wanted):
        value = g.quantize(g.cast(g.dequantize(value), FP32), wanted)
    made: Any = value.quantization
    if wanted.low <= made.low and made.high <= wanted.high:
        return value
    ends = [(end - wanted.zero_point) * wanted.scale for end in (wanted.low, wanted.high)]
    return g.move("Clip", value, *(g.array(end, FP32) for end in ends))


def constant(x: Operand, what: str) -> torch.Tensor:
    if x.constant is None:
        raise Unsupported(f"its {what} is computed, and the HTP needs a constant")
    return x.constant.detach()


def axis_of(x: Operand, dim: int) -> int:
    return dim % max(x.rank, 1)

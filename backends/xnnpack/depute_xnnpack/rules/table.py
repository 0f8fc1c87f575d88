"""The rule table, and the helpers for elementwise nodes and clamps that many rules use."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from depute.partitioners import Operand, RuleTable
from depute.plugins import Unsupported
from depute_xnnpack.builder import XnnpackBuilder
from depute_xnnpack.emitter import UNCLAMPED, Emitter
from depute_xnnpack.layout import Value, aligned, elementwise

aten = torch.ops.aten
rules = RuleTable(XnnpackBuilder)

# The ops into which a following ReLU or clamp can be fused. Their rules call `fused_clamp`.
CLAMPING_OPS: set[Any] = set()


def clamping(*ops: Any) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Like `rules.op`, for a rule that ends in `fused_clamp`."""
    CLAMPING_OPS.update(ops)
    return rules.op(*ops)


def as_float32(number: Any) -> float:
    if isinstance(number, complex):
        raise Unsupported(f"the number {number} is complex")
    return torch.tensor(float(number), dtype=torch.float64).float().item()


def value_of(g: Emitter, x: Any) -> Value:
    if isinstance(x, Operand):
        x = x.value
    if isinstance(x, Value):
        return x
    return Value.of(g.weights(x if isinstance(x, torch.Tensor) else torch.tensor(as_float32(x))))


def rounded_to_half(g: Emitter, x: Value) -> Value:
    """Floats are computed in fp32 here, so rounding is a round trip through fp16."""
    return Value(g.convert(g.convert(x.buffer, torch.float16), torch.float32), x.order)


def as_in_pytorch(g: Emitter, x: Operand) -> Value:
    """The value of `x`, rounded to its own dtype, for an op that magnifies the difference."""
    return rounded_to_half(g, x.value) if x.dtype == torch.float16 else x.value


def unary(g: Emitter, kind: str, x: Any, **fields: Any) -> Value:
    x = value_of(g, x)
    return Value(elementwise(g, kind, {"input": x.buffer}, **fields), x.order)


def binary(g: Emitter, kind: str, x: Any, y: Any, **fields: Any) -> Value:
    (a, b), order = aligned(g, [value_of(g, x), value_of(g, y)])
    return Value(elementwise(g, kind, {"input": a, "other": b}, **fields), order)


def scaled(g: Emitter, x: Any, factor: Any) -> Value:
    return value_of(g, x) if factor == 1 else binary(g, "Multiply", x, factor)


def clamped(g: Emitter, make: Callable[..., Value], low: Any, high: Any) -> Value:
    """Call `make(clamp=bounds)`, or clamp separately if XNNPACK would refuse the bounds."""
    low = -math.inf if low is None else as_float32(low)
    high = math.inf if high is None else as_float32(high)
    if low < high:
        return make(clamp=(low, high))
    return binary(g, "Minimum", binary(g, "Maximum", make(clamp=UNCLAMPED), low), high)


def fused_clamp(g: Emitter, make: Callable[..., Value]) -> Value:
    """Call `make` with the bounds of the activation fused into the current node, if any."""
    return clamped(g, make, *g.node.meta.get("clamp", UNCLAMPED))


def window(*pairs: Sequence[int]) -> dict[str, int]:
    """Return a node's window fields from (height, width) pairs.

    The pairs are the padding before, the padding after, the kernel, the stride and the dilation.
    """
    before, after, *others = pairs
    fields = {"top": before[0], "left": before[1], "bottom": after[0], "right": after[1]}
    for name, (height, width) in zip(("kernel", "stride", "dilation"), others, strict=True):
        fields |= {f"{name}_height": height, f"{name}_width": width}
    return fields

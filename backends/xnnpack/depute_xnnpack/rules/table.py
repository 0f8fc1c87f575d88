"""The rule table, and the small steps that rules are made of."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from depute.partitioners import Operand, RuleTable
from depute.plugins import Unsupported
from depute_xnnpack.builder import XnnpackBuilder
from depute_xnnpack.emitter import UNCLAMPED, Emitter
from depute_xnnpack.layout import Value, aligned

aten = torch.ops.aten
rules = RuleTable(XnnpackBuilder)

# The ops whose rules apply `fused_clamp`.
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
    """The Value of an Operand, a Value, a torch tensor or a number."""
    if isinstance(x, Operand):
        x = x.value
    if isinstance(x, Value):
        return x
    return Value.of(g.weights(x if isinstance(x, torch.Tensor) else torch.tensor(as_float32(x))))


def unary(g: Emitter, kind: str, x: Any, **fields: Any) -> Value:
    x = value_of(g, x)
    return Value(g.emit(kind, x.buffer.sizes, input=x.buffer, **fields), x.order)


def broadcast(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """Of two shapes with one rank. A size that varies is equal to any other that is not 1."""
    return [b if a == 1 else a for a, b in zip(first, second, strict=True)]


def binary(g: Emitter, kind: str, x: Any, y: Any, **fields: Any) -> Value:
    (a, b), order = aligned(g, [value_of(g, x), value_of(g, y)])
    return Value(g.emit(kind, broadcast(a.sizes, b.sizes), input=a, other=b, **fields), order)


def scaled(g: Emitter, x: Any, factor: Any) -> Value:
    return value_of(g, x) if factor == 1 else binary(g, "Multiply", x, factor)


def clamped(g: Emitter, make: Callable[..., Value], low: Any, high: Any) -> Value:
    """Clamp what `make` gives, by passing it `clamp=` if XNNPACK takes these bounds."""
    low = -math.inf if low is None else as_float32(low)
    high = math.inf if high is None else as_float32(high)
    if low < high:
        return make(clamp=(low, high))
    return binary(g, "Minimum", binary(g, "Maximum", make(clamp=UNCLAMPED), low), high)


def fused_clamp(g: Emitter, make: Callable[..., Value]) -> Value:
    """Apply the activation that was fused into the running rule's node, if any."""
    return clamped(g, make, *g.node.meta.get("clamp", UNCLAMPED))


def window(*pairs: Sequence[int]) -> dict[str, int]:
    """The fields of a node, from the padding before and after, kernel, stride and dilation."""
    before, after, *others = pairs
    fields = {"top": before[0], "left": before[1], "bottom": after[0], "right": after[1]}
    for name, (height, width) in zip(("kernel", "stride", "dilation"), others, strict=True):
        fields |= {f"{name}_height": height, f"{name}_width": width}
    return fields

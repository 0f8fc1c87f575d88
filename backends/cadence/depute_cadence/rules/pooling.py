"""Pools, and the reductions that are pools over whole dims."""

import math
from typing import Any

import numpy as np

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_cadence.emitter import Emitter
from depute_cadence.fixed_point import factors, int8_steps
from depute_cadence.rules.table import aten, channels_last, checked, rules, window
from depute_cadence.steps import Value, Window

# As in runtime/blob.h.
_FIXED, _WITHOUT_PADDING, _WITH_PADDING = range(3)


def _dims(g: Emitter) -> int:
    return 1 if "1d" in str(g.node.target) else 2


def _maximum(g: Emitter, x: Operand, order: list[int], out: Value, w: Window) -> Value:
    rescaled = g.map(x.value, int8_steps(x))
    return g.emit("max_pool", out, g.dense(rescaled, order), shape=w)


def _average(
    g: Emitter, x: Operand, order: list[int], out: Value, w: Window, divisors: Any
) -> Value:
    q = int8_steps(x)
    table = factors(q.scale / int8_steps(g.result).scale / divisors)
    source = g.dense(x.value, order)
    return g.emit("avg_pool", out, source, table=table, shape=w, x_zero=q.zero_point)


@rules.quantized(aten.max_pool1d.default, aten.max_pool2d.default)
def max_pool(
    g: Emitter, x: Operand, kernel: Any, stride: Any, padding: Any, dilation: Any, _: bool
) -> Value:
    order = channels_last(x, _dims(g))
    w = window(x.shape, g.result, _dims(g), kernel, stride or kernel, dilation, padding)
    return _maximum(g, x, order, g.new(order), w)


@rules.quantized(aten.avg_pool1d.default, aten.avg_pool2d.default)
def avg_pool(
    g: Emitter,
    x: Operand,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    order = channels_last(x, _dims(g))
    w = window(x.shape, g.result, _dims(g), kernel, stride or kernel, 1, padding)
    divisors: Any = divisor or w.height * w.width
    if not divisor and (ceil_mode or (not counts_padding and (w.pad_top or w.pad_left))):
        w = w._replace(divisor=_WITH_PADDING if counts_padding else _WITHOUT_PADDING)
        divisors = np.arange(1, divisors + 1)
    return _average(g, x, order, g.new(order), w, divisors)


@rules.quantized(aten.adaptive_avg_pool1d.default, aten.adaptive_avg_pool2d.default)
@rules.quantized(aten._adaptive_avg_pool2d.default)
def adaptive_avg_pool(g: Emitter, x: Operand, _: Any) -> Value:
    sides = list(zip(x.shape, g.result.shape, strict=True))[-_dims(g) :]
    if any(side % count for side, count in sides):
        raise Unsupported(f"the sides of {x} are not multiples of those of {g.result}")
    return avg_pool(g, x, [side // count for side, count in sides], None, 0, False, True)


@rules.quantized(aten.mean.dim, aten.sum.dim_IntList, aten.amax.default)
@rules.quantized(aten.mean.default, aten.sum.default)
def reduce(g: Emitter, x: Operand, dim: Any = None, keepdim: bool = False) -> Value:
    named = [dim] if isinstance(dim, int) else dim
    reduced = {d % x.rank for d in named} if named and x.rank else set(range(x.rank))
    # Dims that are stored inside all the reduced ones stay there, as channels.
    stored = x.value.order
    last = max((stored.index(d) for d in reduced), default=-1)
    outer, inner = [d for d in stored[: last + 1] if d not in reduced], stored[last + 1 :]
    order = [*outer, *(d for d in stored if d in reduced), *inner]
    batch, count, channels = (math.prod(x.shape[d] for d in ds) for ds in (outer, reduced, inner))
    out = g.new(order, [1 if d in reduced else size for d, size in enumerate(x.shape)])
    w = checked(Window(batch, 1, count, channels, 1, 1, channels, 1, count))
    if g.node.target is aten.amax.default:
        _maximum(g, x, order, out, w)
    else:
        _average(g, x, order, out, w, count if "mean" in str(g.node.target) else 1)
    return out.seen_as(out.view.view(g.result.shape))

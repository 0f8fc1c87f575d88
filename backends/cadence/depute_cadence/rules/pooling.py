"""Pools, and reductions, which run as pools over whole dims."""

import math
from typing import Any

import numpy as np

from depute.graph import named_dims, window_of
from depute.partitioners import Operand
from depute_cadence.emitter import Emitter
from depute_cadence.fixed_point import check_int8, factors
from depute_cadence.instructions import Value, Window
from depute_cadence.rules.table import aten, channels_last, checked, rules, window

# How an average pool chooses its divisor: one constant, each window's area excluding padding, or
# each window's area including padding.
_FIXED, _WITHOUT_PADDING, _WITH_PADDING = range(3)


def _maximum(g: Emitter, x: Operand, order: list[int], out: Value, w: Window) -> Value:
    return g.emit("max_pool", out, g.dense(g.map(x), order), shape=w)


def _average(
    g: Emitter, x: Operand, order: list[int], out: Value, w: Window, divisors: Any
) -> Value:
    q = check_int8(x)
    table = factors(q.scale / check_int8(g.result).scale / divisors)
    source = g.dense(x.value, order)
    return g.emit("avg_pool", out, source, table=table, shape=w, x_zero=q.zero_point)


@rules.quantized("max_pool1d max_pool2d")
def max_pool(g: Emitter, x: Operand, *_: Any) -> Value:
    given = window_of(g.node)
    order = channels_last(x, given.dims)
    return _maximum(g, x, order, g.new(order), window(given))


@rules.quantized("avg_pool1d avg_pool2d")
@rules.quantized("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d")
def avg_pool(g: Emitter, x: Operand, *_: Any) -> Value:
    given = window_of(g.node)
    order, w = channels_last(x, given.dims), window(given)
    divisors: Any = given.divisor_override or w.height * w.width
    varies = given.ceil_mode or (any(given.before) and not given.count_include_pad)
    if varies and not given.divisor_override:
        w = w._replace(divisor=_WITH_PADDING if given.count_include_pad else _WITHOUT_PADDING)
        divisors = np.arange(1, divisors + 1)
    return _average(g, x, order, g.new(order), w, divisors)


@rules.quantized("mean mean.dim sum sum.dim_IntList amax")
def reduce(g: Emitter, x: Operand, dim: Any = None, keepdim: bool = False) -> Value:
    reduced = named_dims(dim, x.rank)
    # The dims that come after the last reduced dim in memory order become the pool's channels.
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

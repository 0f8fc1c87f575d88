"""Ops that only move elements. Most become strided views, and emit no instruction."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import RESHAPES, pad_sides
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_cadence.emitter import Emitter
from depute_cadence.fixed_point import check_int8
from depute_cadence.instructions import Value
from depute_cadence.rules.table import rules


@rules.quantized("permute transpose.int t slice.Tensor select.int expand")
def view(g: Emitter, x: Operand, *others: Any) -> Value:
    if any(isinstance(other, Operand) for other in others):
        raise Unsupported("its index is known only at run time")
    op: Any = g.node.target
    value = g.map(x)
    return value.seen_as(op(value.view, *others))


@rules.quantized(*RESHAPES)
def reshape(g: Emitter, x: Operand, *_: Any) -> Value:
    value = g.map(x)
    try:
        return value.seen_as(value.view.view(g.result.shape))
    except (RuntimeError, ValueError):  # No strides give this shape.
        value = g.dense(value)
        return value.seen_as(value.view.view(g.result.shape))


@rules.quantized("cat")
def cat(g: Emitter, tensors: Sequence[Operand], dim: int) -> Value:
    result, start = g.new(tensors[0].value.order), 0
    for x in tensors:
        g.copy(g.map(x), result.seen_as(result.view.narrow(dim, start, x.shape[dim])))
        start += x.shape[dim]
    return result


@rules.quantized("constant_pad_nd", derived="pad")
def constant_pad(g: Emitter, x: Operand, pad: Sequence[int], value: float) -> Value:
    if min(pad, default=0) < 0:
        raise Unsupported(f"its padding, {list(pad)}, is negative")
    q, source = check_int8(g.result), g.map(x)
    filler = g.stored(torch.tensor([q.integer(value)], dtype=torch.int8))
    result = g.new(source.order)
    g.copy(filler.seen_as(filler.view[0].expand(g.result.shape)), result)
    before = [start for start, _ in pad_sides(pad, x.rank)]
    inside = result.view
    for dim, (start, size) in enumerate(zip(before, x.shape, strict=True)):
        inside = inside.narrow(dim, start, size)
    g.copy(source, result.seen_as(inside))
    is_zero = q.integer(value) == q.zero_point
    return dataclasses.replace(result, unpadded=(source, before)) if is_zero else result

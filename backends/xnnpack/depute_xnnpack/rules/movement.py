"""Ops that only move data."""

from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import RESHAPES, base_name, pad_sides, permutation
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack.emitter import Buffer, Emitter
from depute_xnnpack.layout import Value, aligned, is_static, reshaped
from depute_xnnpack.rules.table import as_float32, aten, binary, rules

_END = 2**63 - 1
_MOST_JOINED = 5
_WIDEST_EDGE = 4


@rules.op(*RESHAPES, aten.clone.default, aten.alias.default)
def reshape(g: Emitter, x: Operand, *_: Any) -> Value:
    return reshaped(g, x.value, g.result.shape)


@rules.op("permute transpose.int t")
def permute(g: Emitter, x: Operand, *_: Any) -> Value:
    return x.value.permuted(permutation(g.node))


@rules.op("expand")
def expand(g: Emitter, x: Operand, _: Any, *, implicit: bool) -> Value:
    shape = (1,) * (g.result.rank - x.rank) + x.shape
    repeats = [1 if a == b else int(b) for a, b in zip(shape, g.result.shape, strict=True)]
    value = reshaped(g, x.value, shape)
    for dim in (dim for dim, count in enumerate(repeats) if count != 1):
        ones = torch.ones([count if i == dim else 1 for i, count in enumerate(repeats)])
        value = binary(g, "Multiply", value, ones)
    return value


def _narrowed(g: Emitter, x: Value, dim: int, start: int, end: int, size: Any) -> Value:
    axis, old = x.axis(dim), x.buffer.sizes
    if size == old[axis]:
        return x

    def on_axis(item: Any, others: Sequence[Any]) -> list[Any]:
        return [*others[:axis], item, *others[axis + 1 :]]

    sizes, zeros = on_axis(size, old), [0] * x.rank
    if is_static(old):
        offsets = on_axis(range(old[axis])[start:end].start, zeros)
        part = g.emit("Slice", sizes, num_dims=x.rank, offsets=offsets, sizes=sizes, input=x.buffer)
    else:
        starts, ends = on_axis(start, zeros), on_axis(end, [_END] * x.rank)
        part = g.emit("Narrow", sizes, starts=starts, ends=ends, input=x.buffer)
    return Value(part, x.order)


@rules.op("slice.Tensor")
def slice_(g: Emitter, x: Operand, dim: int, start: Any, end: Any) -> Value:
    start, end = 0 if start is None else int(start), _END if end is None else int(end)
    return _narrowed(g, x.value, dim, start, end, g.result.shape[dim])


@rules.op("select.int")
def select(g: Emitter, x: Operand, dim: int, index: Any) -> Value:
    part = _narrowed(g, x.value, dim, int(index), int(index) + 1 or _END, 1)
    return reshaped(g, part, g.result.shape)


def joined(g: Emitter, parts: Sequence[Buffer], axis: int) -> Buffer:
    while len(parts) > _MOST_JOINED:
        starts = range(0, len(parts), _MOST_JOINED)
        parts = [joined(g, parts[i : i + _MOST_JOINED], axis) for i in starts]
    if len(parts) == 1:
        return parts[0]
    sizes = list(parts[0].sizes)
    sizes[axis] = sum(part.sizes[axis] for part in parts)
    inputs: Any = {f"input{i}": part for i, part in enumerate(parts)}
    return g.emit(f"Concat{len(parts)}", sizes, axis=axis, **inputs)


def _cat(g: Emitter, values: Sequence[Value], dim: int) -> Value:
    parts, order = aligned(g, values)
    return Value(joined(g, parts, order.index(dim % len(order))), order)


@rules.op("cat")
def cat(g: Emitter, tensors: Sequence[Operand], dim: int) -> Value:
    return _cat(g, [x.value for x in tensors], dim)


@rules.op("stack")
def stack(g: Emitter, tensors: Sequence[Operand], dim: int) -> Value:
    shape = list(g.result.shape)
    shape[dim] = 1
    return _cat(g, [reshaped(g, x.value, shape) for x in tensors], dim)


@rules.op("reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d")
def edge_pad(g: Emitter, x: Operand, amounts: Any) -> Value:
    """Join slices of the input to its ends, which keeps an image channels-last."""
    if not is_static(x.shape) or not all(0 <= amount <= _WIDEST_EDGE for amount in amounts):
        raise Unsupported(f"it needs static sizes, and padding from 0 to {_WIDEST_EDGE}")
    value, step = x.value, int(base_name(g.node).startswith("reflection"))
    for dim, (before, after) in enumerate(pad_sides(amounts, x.rank)):
        first = [step * i for i in range(before, 0, -1)]
        last = [x.shape[dim] - 1 - step * i for i in range(1, after + 1)]
        edges = {i: _narrowed(g, value, dim, i, i + 1, 1).buffer for i in (*first, *last)}
        parts = [*map(edges.__getitem__, first), value.buffer, *map(edges.__getitem__, last)]
        value = Value(joined(g, parts, value.axis(dim)), value.order)
    return value


@rules.op("constant_pad_nd", derived="pad")
def constant_pad(g: Emitter, x: Operand, amounts: Any, fill: Any) -> Value:
    if any(amount < 0 for amount in amounts):
        raise Unsupported(f"the padding {amounts} is negative")
    if not any(amounts):
        return x.value
    sides, order = pad_sides(amounts, x.rank), x.value.order
    before, after = ([sides[dim][end] for dim in order] for end in (0, 1))
    sizes, fill = [g.result.shape[dim] for dim in order], as_float32(fill or 0)
    fields: Any = {"before": before, "after": after, "scalar": fill}
    return Value(g.emit("ConstantPad", sizes, input=x.value.buffer, **fields), order)

"""Ops that move data and compute nothing."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from depute.graph import RESHAPES, pad_sides, permutation
from depute.partitioners import Call, Operand
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import Tensor
from depute_mediatek.rules.elementwise import binary
from depute_mediatek.rules.table import INTEGERS, aten, filled, op, rules, stored

# For each mode of padding, the place that gives its value to a place outside 0 to `last`.
_SOURCES: dict[str, Any] = {
    "reflect": lambda i, last: last - abs(last - abs(i)),
    "replicate": lambda i, last: min(max(i, 0), last),
    "circular": lambda i, last: i % (last + 1),
}


def sliced(g: TfliteBuilder, x: Value, parts: Mapping[int, slice]) -> Value:
    """`parts` is by dim."""
    ranges = [range(size) for size in x.tensor.shape]
    for dim, part in parts.items():
        ranges[x.axis(dim)] = ranges[x.axis(dim)][part]
    if (shape := tuple(map(len, ranges))) == x.tensor.shape:
        return x
    bounds = [[getattr(r, name) for r in ranges] for name in ("start", "stop", "step")]
    return Value(g.model.move("STRIDED_SLICE", [x.tensor, *bounds], shape), x.order)


def joined(g: TfliteBuilder, values: Sequence[Value], dim: int) -> Value:
    if len(values) == 1:
        return values[0]
    tensors, order = g.aligned(values)
    steps = tensors[0].quantization
    for x in tensors:
        if x.dtype != tensors[0].dtype or (steps and not steps.same_steps(x.quantization or steps)):
            raise Unsupported("its inputs differ in type or in scale")
    axis, shape = order.index(dim % len(order)), list(tensors[0].shape)
    shape[axis] = sum(x.shape[axis] for x in tensors)
    return Value(g.model.move("CONCATENATION", tensors, shape, axis=axis), order)


def padded(g: TfliteBuilder, x: Tensor, amounts: Sequence[Any], number: float = 0) -> Tensor:
    """`amounts` has a pair for each axis."""
    if not any(map(any, amounts)):
        return x
    shape = [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)]
    inputs = [x, list(amounts), filled(x, stored(x, number))]
    return g.model.move("PADV2" if number else "PAD", inputs[: 3 if number else 2], shape)


@op(*RESHAPES, integers=INTEGERS)
def reshape(g: TfliteBuilder, x: Operand, *sizes: Any) -> Value:
    return g.reshaped(x.value, g.result.shape)


@op(aten.permute.default, aten.transpose.int, aten.t.default, integers=INTEGERS)
def permute(g: TfliteBuilder, x: Operand, *dims: Any) -> Any:
    return x.value.permuted(permutation(g.node))


@op(aten.slice.Tensor, integers=INTEGERS)
def slice_(g: TfliteBuilder, x: Operand, dim: int, start: Any, end: Any, step: int) -> Value:
    return sliced(g, x.value, {dim: slice(start, end, step)})


@op(aten.select.int, integers=INTEGERS)
def select(g: TfliteBuilder, x: Operand, dim: int, index: int) -> Value:
    return g.reshaped(sliced(g, x.value, {dim: slice(index, index + 1 or None)}), g.result.shape)


@op(aten.split.Tensor, aten.split_with_sizes.default)
def split(g: TfliteBuilder, x: Operand, sizes: Any, dim: int) -> list[Any]:
    sizes = [sizes] * len(g.result) if isinstance(sizes, int) else sizes
    return [
        result and g.reshaped(sliced(g, x.value, {dim: slice(end - size, end)}), result.shape)
        for result, size, end in zip(g.result, sizes, itertools.accumulate(sizes), strict=True)
    ]


op(aten.unbind.int)(lambda g, x, dim: split(g, x, 1, dim))


@op(aten.cat.default, integers=INTEGERS)
def cat(g: TfliteBuilder, tensors: Sequence[Operand], dim: int) -> Value:
    return joined(g, [x.value for x in tensors], dim)


@op(aten.stack.default)
def stack(g: TfliteBuilder, tensors: Sequence[Operand], dim: int) -> Value:
    shape = list(g.result.shape)
    shape[dim] = 1
    return joined(g, [g.reshaped(x.value, shape) for x in tensors], dim)


@op(aten.constant_pad_nd.default, integers=INTEGERS)
def constant_pad(g: TfliteBuilder, x: Operand, pad: Sequence[int], number: float) -> Value:
    sides = pad_sides(pad, x.rank)
    cuts = {dim: slice(max(-a, 0), min(b, 0) or None) for dim, (a, b) in enumerate(sides)}
    amounts = [[max(n, 0) for n in sides[dim]] for dim in x.value.order]
    return Value(padded(g, sliced(g, x.value, cuts).tensor, amounts, number), x.value.order)


@op(aten.pad.default, integers=INTEGERS)
def pad(g: TfliteBuilder, x: Operand, amounts: Sequence[int], mode: str, number: Any) -> Value:
    if mode == "constant":
        return constant_pad(g, x, amounts, number or 0)
    if min(amounts) < 0:
        raise Unsupported(f"the padding {amounts} is negative")
    result = x.value
    for dim, before, after in zip(itertools.count(-1, -1), amounts[::2], amounts[1::2]):
        last = x.shape[dim] - 1
        outside = (*range(-before, 0), *range(last + 1, last + 1 + after))
        places = [_SOURCES[mode](i, last) for i in outside]
        rims = [sliced(g, result, {dim: slice(i, i + 1)}) for i in places]
        result = joined(g, [*rims[:before], result, *rims[before:]], dim)
    return result


@op(aten.expand.default)
def expand(g: TfliteBuilder, x: Operand, sizes: Any) -> Value:
    result = g.reshaped(x.value, (1,) * (g.result.rank - x.rank) + x.shape)
    for dim, size in enumerate(g.result.shape):
        if size != result.shape[dim]:
            ones = torch.ones(size, *[1] * (result.rank - dim - 1))
            result = binary(g, "MUL", result, Value.of(Tensor.of(ones)))
    return result


@rules.pattern(aten.unsqueeze.default, aten.expand.default, aten.view.default)
def repeat_heads(g: TfliteBuilder, unsqueeze: Call, expand: Call, view: Call) -> Value:
    """How transformers repeats the heads of keys and values, by way of a fifth dim."""
    shape, dim = list(unsqueeze.result.shape), unsqueeze.args["dim"] % unsqueeze.result.rank
    shape[dim] = count = expand.result.shape[dim]
    if tuple(shape) != expand.result.shape or not count:
        raise Unsupported("it expands other dims")
    before, after = shape[:dim], shape[dim + 1 :]
    sizes = math.prod(before), 1, math.prod(after[:-1]), math.prod(after[-1:])
    copies = [g.reshaped(unsqueeze.args["self"].value, sizes)] * count
    return g.reshaped(joined(g, copies, 1), view.result.shape)


@op(aten.repeat.default)
def repeat(g: TfliteBuilder, x: Operand, counts: Sequence[int]) -> Value:
    if 0 in counts:
        raise Unsupported("its result is empty")
    result = g.reshaped(x.value, (1,) * (len(counts) - x.rank) + x.shape)
    for dim, count in enumerate(counts):
        result = joined(g, [result] * count, dim)
    return result


def _swapped(g: TfliteBuilder, x: Tensor, *sizes: int) -> Tensor:
    """Seen with four sizes, and the middle two exchanged."""
    return g.model.transpose(g.model.reshape(x, sizes), (0, 2, 1, 3))


@op(aten.channel_shuffle.default, integers=INTEGERS)
def channel_shuffle(g: TfliteBuilder, x: Operand, groups: int) -> Value:
    batch, channels, *rest = x.shape
    swapped = _swapped(g, g.in_order(x.value), batch, groups, channels // groups, math.prod(rest))
    return g.reshaped(Value.of(swapped), x.shape)


@op(aten.pixel_shuffle.default, aten.pixel_unshuffle.default, integers=INTEGERS)
def pixel_shuffle(g: TfliteBuilder, x: Operand, factor: int) -> Value:
    grows = g.node.target is aten.pixel_shuffle.default
    *planes, height, width = (x if grows else g.result).shape
    count = math.prod(planes) // factor**2
    # From [factor, factor, height, width] to [height, factor, width, factor], or back.
    tensor = g.in_order(x.value)
    if grows:
        rows = _swapped(g, tensor, count, factor**2, height, width)
        rows = g.model.reshape(rows, (count * height, factor, factor, width))
        tensor = g.model.transpose(rows, (0, 1, 3, 2))
    else:
        rows = g.model.reshape(tensor, (count * height, factor, width, factor))
        tensor = _swapped(g, g.model.transpose(rows, (0, 1, 3, 2)), count, height, factor**2, width)
    return g.reshaped(Value.of(tensor), g.result.shape)

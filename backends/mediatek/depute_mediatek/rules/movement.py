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
from depute_mediatek.rules.table import aten, filled, rule, rules, stored

# For each padding mode, maps an index outside [0, last] to the index that supplies its value.
_SOURCES: dict[str, Any] = {
    "reflect": lambda i, last: last - abs(last - abs(i)),
    "replicate": lambda i, last: min(max(i, 0), last),
    "circular": lambda i, last: i % (last + 1),
}


def sliced(g: TfliteBuilder, x: Value, parts: Mapping[int, slice]) -> Value:
    """Slice a value. `parts` maps each of PyTorch's dims to its slice."""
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
    q = tensors[0].quantization
    for x in tensors:
        if x.dtype != tensors[0].dtype or (q and not q.same_steps(x.quantization or q)):
            raise Unsupported("its inputs differ in type or in scale")
    axis, shape = order.index(dim % len(order)), list(tensors[0].shape)
    shape[axis] = sum(x.shape[axis] for x in tensors)
    return Value(g.model.move("CONCATENATION", tensors, shape, axis=axis), order)


def padded(g: TfliteBuilder, x: Tensor, amounts: Sequence[Any], number: float = 0) -> Tensor:
    """Pad with a constant. `amounts` has a (before, after) pair for each axis."""
    if not any(map(any, amounts)):
        return x
    shape = [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)]
    inputs = [x, list(amounts), filled(x, stored(x, number))]
    return g.model.move("PADV2" if number else "PAD", inputs[: 3 if number else 2], shape)


@rule(*RESHAPES, quantized=True)
def reshape(g: TfliteBuilder, x: Operand, *sizes: Any) -> Value:
    return g.reshaped(x.value, g.result.shape)


@rule("permute transpose.int t", quantized=True)
def permute(g: TfliteBuilder, x: Operand, *dims: Any) -> Any:
    return x.value.permuted(permutation(g.node))


@rule("slice.Tensor", quantized=True)
@rule(derived="split.Tensor split_with_sizes")
def slice_(g: TfliteBuilder, x: Operand, dim: int, start: Any, end: Any, step: int) -> Value:
    return sliced(g, x.value, {dim: slice(start, end, step)})


@rule("select.int", quantized=True)
@rule(derived="unbind.int")
def select(g: TfliteBuilder, x: Operand, dim: int, index: int) -> Value:
    return g.reshaped(sliced(g, x.value, {dim: slice(index, index + 1 or None)}), g.result.shape)


@rule("cat", quantized=True)
def cat(g: TfliteBuilder, tensors: Sequence[Operand], dim: int) -> Value:
    return joined(g, [x.value for x in tensors], dim)


@rule("stack")
def stack(g: TfliteBuilder, tensors: Sequence[Operand], dim: int) -> Value:
    shape = list(g.result.shape)
    shape[dim] = 1
    return joined(g, [g.reshaped(x.value, shape) for x in tensors], dim)


@rule("constant_pad_nd", quantized=True)
def constant_pad(g: TfliteBuilder, x: Operand, pad: Sequence[int], number: float) -> Value:
    sides = pad_sides(pad, x.rank)
    cuts = {dim: slice(max(-a, 0), min(b, 0) or None) for dim, (a, b) in enumerate(sides)}
    amounts = [[max(n, 0) for n in sides[dim]] for dim in x.value.order]
    return Value(padded(g, sliced(g, x.value, cuts).tensor, amounts, number), x.value.order)


@rule("pad", quantized=True)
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
        borders = [sliced(g, result, {dim: slice(i, i + 1)}) for i in places]
        result = joined(g, [*borders[:before], result, *borders[before:]], dim)
    return result


@rule("expand")
def expand(g: TfliteBuilder, x: Operand, sizes: Any) -> Value:
    result = g.reshaped(x.value, (1,) * (g.result.rank - x.rank) + x.shape)
    for dim, size in enumerate(g.result.shape):
        if size != result.shape[dim]:
            ones = torch.ones(size, *[1] * (result.rank - dim - 1))
            result = binary(g, "MUL", result, Value.of(Tensor.of(ones)))
    return result


@rules.pattern(aten.unsqueeze.default, aten.expand.default, aten.view.default)
def repeat_heads(g: TfliteBuilder, unsqueeze: Call, expand: Call, view: Call) -> Value:
    """Lower the transformers library's `repeat_kv`, avoiding its 5-D tensor: the NPU takes 4-D."""
    shape, dim = list(unsqueeze.result.shape), unsqueeze.args["dim"] % unsqueeze.result.rank
    shape[dim] = count = expand.result.shape[dim]
    if tuple(shape) != expand.result.shape or not count:
        raise Unsupported("it expands other dims")
    before, after = shape[:dim], shape[dim + 1 :]
    sizes = math.prod(before), 1, math.prod(after[:-1]), math.prod(after[-1:])
    copies = [g.reshaped(unsqueeze.args["self"].value, sizes)] * count
    return g.reshaped(joined(g, copies, 1), view.result.shape)


@rule("repeat")
def repeat(g: TfliteBuilder, x: Operand, counts: Sequence[int]) -> Value:
    if 0 in counts:
        raise Unsupported("its result is empty")
    result = g.reshaped(x.value, (1,) * (len(counts) - x.rank) + x.shape)
    for dim, count in enumerate(counts):
        result = joined(g, [result] * count, dim)
    return result


def _swapped(g: TfliteBuilder, x: Tensor, *sizes: int) -> Tensor:
    """Reshape to the four given sizes, and swap the middle two dims."""
    return g.model.transpose(g.model.reshape(x, sizes), (0, 2, 1, 3))


@rule("channel_shuffle", quantized=True)
def channel_shuffle(g: TfliteBuilder, x: Operand, groups: int) -> Value:
    batch, channels, *rest = x.shape
    swapped = _swapped(g, g.in_order(x.value), batch, groups, channels // groups, math.prod(rest))
    return g.reshaped(Value.of(swapped), x.shape)


@rule("pixel_shuffle pixel_unshuffle", quantized=True)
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

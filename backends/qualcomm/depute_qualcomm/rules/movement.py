"""Ops that move elements without computing on them, for the HTP, Qualcomm's NPU."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from depute.graph import (
    RESHAPES,
    constant_of,
    is_dequantize,
    is_quantize,
    op_name,
    pad_sides,
    permutation,
)
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import FP32, OnnxBuilder, Value, sizes
from depute_qualcomm.rules.table import as_result, axis_of, rule

_PRODUCTS = tuple(f"aten.{name}" for name in ("linear", "matmul", "mm", "addmm", "bmm"))
_REORDERING = ("aten.permute", "aten.transpose")


@rule(*RESHAPES, quantized=True, booleans=True)
def reshape(g: OnnxBuilder, x: Operand, *_: Any) -> Value:
    source = source_of_values(x.node)
    if op_name(source).startswith(_PRODUCTS):
        check_product_shape(g.result.shape, source.meta["val"].shape[-1])
    return g.reshape(x, g.result.shape)


def source_of_values(node: Node) -> Node:
    """Return the op that computed a tensor's values, before any reshapes and quantization."""
    while _only_relabels(node):
        node = node.all_input_nodes[0]
    return node


def check_product_shape(shape: Sequence[int], columns: int) -> None:
    """Decline a matmul result of rank 5 with square matrices: the HTP is wrong or crashes on it."""
    if len(shape) == 5 and shape[-2] == shape[-1] == columns:
        raise Unsupported(f"the HTP is wrong for a product of the shape {list(shape)}")


@rule("permute transpose.int t", quantized=True)
def permute(g: OnnxBuilder, x: Operand, *_: Any) -> Value:
    order = permutation(g.node)
    if x.rank < 5 or 1 not in x.shape:
        return g.move("Transpose", x, perm=order)
    # Squeeze out the dims of size 1 first. The HTP's compiler can drop a rank-5 transpose that has
    # such a dim and lies between two reshapes.
    kept = [dim for dim, size in enumerate(x.shape) if size > 1] or [0]
    squeezed = g.reshape(x, [x.shape[dim] for dim in kept])
    moved = g.move("Transpose", squeezed, perm=[kept.index(dim) for dim in order if dim in kept])
    return g.reshape(moved, g.result.shape)


def sliced(g: OnnxBuilder, x: Any, axis: int, start: int, end: int, step: int = 1) -> Value:
    return g.move("Slice", x, *(g.ints([n]) for n in (start, end, axis, step)))


@rule("slice.Tensor", quantized=True)
@rule(derived="split.Tensor split_with_sizes")
def slice_(g: OnnxBuilder, x: Operand, dim: int, start: Any, end: Any, step: int) -> Value:
    return sliced(g, x, axis_of(x, dim), *slice(start, end, step).indices(x.shape[dim]))


@rule("select.int", quantized=True)
@rule(derived="unbind.int")
def select(g: OnnxBuilder, x: Operand, dim: int, index: int) -> Value:
    index %= x.shape[dim]
    return g.reshape(sliced(g, x, axis_of(x, dim), index, index + 1), g.result.shape)


def _joined(g: OnnxBuilder, values: list[Value], dim: int) -> Value:
    if g.result.quantization:
        values = [as_result(g, value) for value in values]
    return g.move("Concat", *values, axis=axis_of(g.result, dim))


@rule("cat", quantized=True)
def cat(g: OnnxBuilder, tensors: list[Operand], dim: int) -> Value:
    return _joined(g, list(map(g.read, tensors)), dim)


@rule("stack", quantized=True)
def stack(g: OnnxBuilder, tensors: list[Operand], dim: int) -> Value:
    shape = list(g.result.shape)
    shape[dim] = 1
    return _joined(g, [g.reshape(x, shape) for x in tensors], dim)


@rule("expand repeat", quantized=True)
def tile(g: OnnxBuilder, x: Operand, _: Any) -> Value:
    whole = sizes(g.result.shape)
    shape = [1] * (len(whole) - x.rank) + list(x.shape)
    counts = [new // old for new, old in zip(whole, shape, strict=True)]
    value = g.reshape(x, shape)
    if not _has_other_readers_than_matmuls(g.node):
        return g.move("Tile", value, g.ints(counts))
    # Use Gather: the HTP's compiler can drop a Tile before a Mul, leaving most of the result unset.
    for axis, count in reversed(list(enumerate(counts))):
        if count > 1:
            value = _gathered(g, value, axis, list(range(shape[axis])) * count)
    return value


def _has_other_readers_than_matmuls(node: Node) -> bool:
    return any(
        _has_other_readers_than_matmuls(user)
        if _only_relabels(user) or op_name(user).startswith(_REORDERING)
        else user.op != "output" and not op_name(user).startswith(_PRODUCTS)
        for user in node.users
    )


def _only_relabels(node: Node) -> bool:
    """Whether an op only changes a value's shape or its quantization."""
    return is_dequantize(node) or is_quantize(node) or node.target in RESHAPES


def _gathered(g: OnnxBuilder, x: Any, axis: int, order: Sequence[int]) -> Value:
    return g.move("Gather", x, g.array(torch.tensor(order, dtype=torch.int32)), axis=axis)


@rule("flip", quantized=True)
def flip(g: OnnxBuilder, x: Operand, dims: list[int]) -> Value:
    value = g.read(x)
    for dim in dims:
        # Use Slice, because a reversing Gather after a convolution does not compile for the SM8750.
        value = sliced(g, value, axis_of(x, dim), -1, -sizes(x.shape)[dim] - 1, step=-1)
    return value


@rule("constant_pad_nd", quantized=True)
def constant_pad(g: OnnxBuilder, x: Operand, amounts: list[int], value: float | None) -> Value:
    if min(amounts, default=0) < 0 or x.rank > 4:
        raise Unsupported("the HTP pads by no negative amount, and at most 4 dims")
    if x.quantization and value:
        raise Unsupported("quantized, it pads only with zeros")
    sides = pad_sides(amounts, len(sizes(x.shape)))
    # If rows are padded only at the end, the HTP's Pad can leave that unwritten, so use Concat.
    if sides[-1][1] and not sides[-1][0]:
        return _padded_by_joining(g, x, sides, value or 0)
    before, after = zip(*sides, strict=True)
    filler = g.array(0, FP32) if x.quantization else g.floats(value or 0)
    return g.move("Pad", x, g.ints([*before, *after]), filler)


def _padded_by_joining(g: OnnxBuilder, x: Operand, sides: Sequence[Any], number: float) -> Value:
    padded, shape = g.read(x), sizes(x.shape)
    source = g.move("Slice", x, g.ints([0] * len(shape)), g.ints([1] * len(shape)))
    for axis, counts in reversed(list(enumerate(sides))):
        if any(counts):
            before, after = (
                [_filled(g, source, [*shape[:axis], n, *shape[axis + 1 :]], number)] if n else []
                for n in counts
            )
            padded = g.move("Concat", *before, padded, *after, axis=axis)
            shape[axis] += sum(counts)
    return padded


def _filled(g: OnnxBuilder, source: Value, shape: Sequence[int], number: float) -> Value:
    """Make a tensor filled with `number` (0 if quantized), computed from the one element `source`.

    The result must not be a constant, because the compiler would turn a Concat with a constant back
    into a Pad.
    """
    if source.quantization:
        return g.move("Tile", g.move("Sub", source, source), g.ints(shape))
    bound = g.floats([number])
    return g.move("Tile", g.move("Max", g.move("Min", source, bound), bound), g.ints(shape))


@rule("pad", quantized=True)
def pad(g: OnnxBuilder, x: Operand, amounts: list[int], mode: str, value: Any) -> Value:
    if mode == "constant":
        return constant_pad(g, x, amounts, value)
    if x.quantization and x.dtype.itemsize == 2 and any(amounts[:2]) and g.result.shape[-1] <= 8:
        raise Unsupported("on 16-bit integers, the HTP pads rows of up to 8 elements wrongly")
    padded = g.read(x)
    for back, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        places = torch.arange(x.shape[-back], dtype=torch.float64)[None]
        order = torch.nn.functional.pad(places, pair, mode)[0].long().tolist()
        padded = _gathered(g, padded, x.rank - back, order)
    return padded


def _image(x: Operand) -> list[int]:
    return [math.prod(x.shape[:-3]), *x.shape[-3:]]


@rule("pixel_shuffle", quantized=True)
def pixel_shuffle(g: OnnxBuilder, x: Operand, factor: int) -> Value:
    spread = g.move("DepthToSpace", g.reshape(x, _image(x)), blocksize=factor, mode="CRD")
    return g.reshape(spread, g.result.shape)


@rule("pixel_unshuffle", quantized=True)
def pixel_unshuffle(g: OnnxBuilder, x: Operand, factor: int) -> Value:
    height, width = g.result.shape[-2:]
    blocks = g.reshape(x, [math.prod(x.shape[:-2]), height, factor, width, factor])
    return g.reshape(g.move("Transpose", blocks, perm=[0, 2, 4, 1, 3]), g.result.shape)


@rule("channel_shuffle", quantized=True)
def channel_shuffle(g: OnnxBuilder, x: Operand, groups: int) -> Value:
    return _gathered(g, x, 1, torch.arange(x.shape[1]).view(groups, -1).T.flatten().tolist())


@rule("index_select", derived="embedding")
def index_select(g: OnnxBuilder, x: Operand, dim: int, indices: Operand) -> Value:
    if is_dequantize(x.node) and constant_of(x.node.all_input_nodes[0]) is not None:
        raise Unsupported("its table is quantized, and the HTP would store it in fp16")
    if indices.constant is None and 0 < axis_of(x, dim) < x.rank - 1:
        raise Unsupported("with computed indices, the HTP is right only on the first or last dim")
    places = g.indices(indices, sizes(x.shape)[dim])
    return g.reshape(g.move("Gather", x, places, axis=axis_of(x, dim)), g.result.shape)


@rule("gather")
def gather(g: OnnxBuilder, x: Operand, dim: int, indices: Operand) -> Value:
    axis = axis_of(x, dim)
    if x.rank > 4 or any(x.shape[i] != indices.shape[i] for i in range(x.rank) if i != axis):
        raise Unsupported(f"{x} and its indices, {indices}, differ in other dims, or have over 4")
    return g.move("GatherElements", x, g.indices(indices, sizes(x.shape)[dim]), axis=axis)

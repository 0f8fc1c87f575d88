"""Ops that move elements or create tensors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name, pad_sides, permutation
from depute_mps.builder import MlxBuilder
from depute_mps.rules.table import axis_of, replaced, rule, static
from depute_mps.values import Size, Value, arange, as_value, larger, smaller, where

_END = 2**63 - 1


def _index(index: Any, size: Any) -> Any:
    """Make an index non-negative. A dynamic index is bounds-checked at run time."""
    if Size in (type(index), type(size)):
        return Size("size_index", (), (index, size))
    return index % size


@rule("view")
def view(g: MlxBuilder, x: Value, sizes: Sequence[Any]) -> Value:
    return x.reshape(g.result.shape if g.result.is_static else sizes)


@rule("unsqueeze")
def unsqueeze(g: MlxBuilder, x: Value, dim: int) -> Value:
    axis = dim % (x.rank + 1)
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


@rule("squeeze squeeze.dim squeeze.dims")
def squeeze(g: MlxBuilder, x: Value, dims: Any = None) -> Value:
    dims = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = {axis_of(x, dim) for dim in dims}
    return x.reshape([n for axis, n in enumerate(x.shape) if n != 1 or axis not in axes])


@rule("permute transpose.int t")
def permute(g: MlxBuilder, x: Value, *_: Any) -> Value:
    return x.permute(permutation(g.node))


@rule("expand")
def expand(g: MlxBuilder, x: Value, sizes: Sequence[Any], *, implicit: bool) -> Value:
    return x.broadcast([x.shape[i - len(sizes)] if n == -1 else n for i, n in enumerate(sizes)])


@rule("copy")
def copy(g: MlxBuilder, x: Value, source: Value) -> Value:
    return source.to(x.dtype).broadcast(x.shape)


def repeated(x: Value, counts: Sequence[Any], each_item: bool) -> Value:
    def paired(old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
        pairs = zip(old, new, strict=True) if each_item else zip(new, old, strict=True)
        return list(itertools.chain(*pairs))

    shape = (1,) * (len(counts) - x.rank) + x.shape
    spread = x.reshape(paired(shape, [1] * len(counts))).broadcast(paired(shape, counts))
    return spread.reshape([n * count for n, count in zip(shape, counts, strict=True)])


@rule("repeat")
def repeat(g: MlxBuilder, x: Value, counts: Sequence[Any]) -> Value:
    return repeated(x, counts, each_item=False)


@rule("slice.Tensor", derived="split.Tensor split_with_sizes")
def slice_(g: MlxBuilder, x: Value, dim: int, start: Any, end: Any, step: Any) -> Value:
    return x.slice(axis_of(x, dim), start or 0, _END if end is None else end, step)


@rule("slice_scatter")
def slice_scatter(
    g: MlxBuilder, x: Value, new: Value, dim: int, start: Any, end: Any, step: Any
) -> Value:
    numbers = axis_of(x, dim), start or 0, _END if end is None else end, step
    return Value("slice_update", [x, new.to(x.dtype)], numbers)


@rule("select.int", derived="unbind.int")
def select(g: MlxBuilder, x: Value, dim: int, index: Any) -> Value:
    at = _index(index, x.shape[axis := axis_of(x, dim)])
    return x.slice(axis, at, at + 1).reshape(replaced(x.shape, axis))


@rule("select_scatter")
def select_scatter(g: MlxBuilder, x: Value, new: Value, dim: int, index: Any) -> Any:
    at = _index(index, x.shape[axis := axis_of(x, dim)])
    return slice_scatter(g, x, new.reshape(replaced(x.shape, axis, 1)), axis, at, at + 1, 1)


@rule("cat")
def cat(g: MlxBuilder, parts: Sequence[Value], dim: int) -> Value:
    # PyTorch lets an empty tensor of shape [0] be concatenated with tensors of any rank.
    kept = [x.to(g.dtype) for x in parts if x.rank == g.result.rank]
    return Value("concatenate", kept, [dim % g.result.rank])


@rule("stack")
def stack(g: MlxBuilder, parts: Sequence[Value], dim: int) -> Any:
    return cat(g, [unsqueeze(g, x, dim) for x in parts], dim)


@rule("flip")
def flip(g: MlxBuilder, x: Value, dims: Sequence[int]) -> Value:
    for axis in [axis_of(x, dim) for dim in dims]:
        x = Value("flip", [x], [axis])
    return x


def padded(x: Value, widths: Sequence[tuple[Any, Any]], fill: Any) -> Value:
    """Pad each axis by its (before, after) pair. The widths must not be negative."""
    numbers = list(itertools.chain(*widths))
    return Value("pad", [x, as_value(fill, x.dtype)], numbers) if any(numbers) else x


@rule("constant_pad_nd")
def constant_pad(g: MlxBuilder, x: Value, sizes: Sequence[Any], fill: Any) -> Value:
    widths = pad_sides(sizes, x.rank)
    shape, x = x.shape, padded(x, [(larger(a, 0), larger(b, 0)) for a, b in widths], fill)
    for axis, (before, after) in enumerate(widths):
        if smaller(before, 0) or smaller(after, 0):
            x = x.slice(axis, larger(before * -1, 0), shape[axis] + larger(before, 0) + after)
    return x


@rule(*(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in "123"))
def edge_pad(g: MlxBuilder, x: Value, sizes: Sequence[Any]) -> Value:
    replicates = "replication" in base_name(g.node)
    for i in range(len(sizes) // 2):
        axis, (before, after) = x.rank - 1 - i, sizes[2 * i : 2 * i + 2]
        last, at = x.shape[axis] - 1, arange(x.shape[axis] + before + after) - before
        at = at.max(0).min(last) if replicates else -abs(abs(at) - last) + last
        x = taken(x, axis, at.shaped([x.shape[axis] + before + after]))
    return x


def taken(x: Value, axis: int, at: Value) -> Value:
    """Like index_select, for indices of any rank."""
    picked = Value("gather", [x, at], (False, axis)).reshape((*at.shape, *replaced(x.shape, axis)))
    return picked.permute(in_place_of(axis, at.rank, picked.rank))


def in_place_of(axis: int, count: int, rank: int) -> list[int]:
    """Return the permutation that moves the first `count` axes to position `axis`."""
    return [*range(count, count + axis), *range(count), *range(count + axis, rank)]


@rule("unfold")
def unfold(g: MlxBuilder, x: Value, dim: int, size: int, step: int) -> Value:
    axis = axis_of(x, dim)
    numbers = replaced([(1, 1, 1)] * x.rank, axis, (size, step, 1))
    count = (x.shape[axis] - size) // step + 1
    windows = Value("windows", [x], list(itertools.chain(*numbers)))
    return windows.reshape((*replaced(x.shape, axis, count), size))


@rule("tril triu")
def triangle(g: MlxBuilder, x: Value, diagonal: Any) -> Value:
    rows, columns = x.shape[-2:]
    distance = arange(columns) - arange(rows).reshape((rows, 1))
    kept = distance <= diagonal if base_name(g.node) == "tril" else distance >= diagonal
    return where(kept, x, 0)


@rule("full")
def full(g: MlxBuilder, sizes: Sequence[Any], fill: Any, *, dtype: Any) -> Value:
    return as_value(fill, g.dtype).broadcast(sizes)


@rule("zeros ones")
def zeros_or_ones(g: MlxBuilder, sizes: Sequence[Any], *, dtype: Any) -> Value:
    return as_value("ones" in base_name(g.node), g.dtype).broadcast(sizes)


@rule("full_like fill.Scalar")
def full_like(g: MlxBuilder, x: Value, fill: Any, *, dtype: Any = None) -> Any:
    return full(g, x.shape, fill, dtype=dtype)


@rule("zeros_like ones_like")
def zeros_or_ones_like(g: MlxBuilder, x: Value, *, dtype: Any) -> Any:
    return zeros_or_ones(g, x.shape, dtype=dtype)


@rule("scalar_tensor")
def scalar_tensor(g: MlxBuilder, value: Any, *, dtype: Any) -> Value:
    return as_value(value, g.dtype)


@rule("arange arange.start arange.start_step")
def arange_(g: MlxBuilder, *bounds: Any, dtype: Any) -> Any:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if any(isinstance(x, float) for x in bounds):
        static(bounds, "the bounds of a floating-point arange")
        return arange(math.ceil((end - start) / step)).to(torch.float32) * step + start
    return arange(larger((start - end) // step * -1, 0)).to(torch.int64) * step + start

"""Ops that move elements without changing them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from depute.graph import pad_sides, permutation
from depute.plugins import Unsupported
from depute_arm.builder import TosaBuilder
from depute_arm.rules.arithmetic import element, where
from depute_arm.rules.table import rule
from depute_arm.values import Value, concatenate, gather, literal, take


@rule("view unsqueeze squeeze squeeze.dim squeeze.dims flatten.using_ints unflatten.int")
def reshape(g: TosaBuilder, x: Value, *_: Any) -> Value:
    return x


@rule("permute transpose.int t")
def permute(g: TosaBuilder, x: Value, *_: Any) -> Value:
    return x.permuted(permutation(g.node) or [0])


@rule("expand")
def expand(g: TosaBuilder, x: Value, size: Any, *, implicit: bool = False) -> Value:
    return x.expand(g.shape)


@rule("repeat")
def repeat(g: TosaBuilder, x: Value, repeats: Sequence[int]) -> Value:
    return x.with_rank(len(g.shape)).tile(repeats or [1])


@rule("repeat_interleave.self_int")
def interleave(
    g: TosaBuilder, x: Value, repeats: int, dim: int | None, *, output_size: Any
) -> Value:
    inner = 1 if dim is None else math.prod(x.shape[dim % x.rank + 1 :])
    return x.reshape(-1, 1, inner).tile([1, repeats, 1])


@rule("slice.Tensor")
@rule(derived="split.Tensor split_with_sizes", quantized=False)
def slice_rule(g: TosaBuilder, x: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    dim, taken = dim % x.rank, range(x.shape[dim])[start:end:step]
    if step == 1 or len(taken) < 2:
        return x.narrow(dim, taken.start, len(taken))
    # TOSA's SLICE has no stride, so reshape to rows of `step` and keep the first of each row.
    sides = np.zeros((x.rank, 2), int)
    sides[dim] = -taken.start, taken.start + len(taken) * step - x.shape[dim]
    rows = x.pad(sides.tolist(), 0).reshape(-1, step, math.prod(x.shape[dim + 1 :]))
    return rows.narrow(1, 0, 1)


@rule("select.int")
@rule(derived="unbind.int", quantized=False)
def select(g: TosaBuilder, x: Value, dim: int, index: int) -> Value:
    return x.narrow(dim, index % x.shape[dim], 1)


@rule("cat")
def cat(g: TosaBuilder, tensors: Sequence[Value], dim: int) -> Value:
    return g.as_result(concatenate([element(g, x) for x in tensors], dim))


@rule("stack")
def stack(g: TosaBuilder, tensors: Sequence[Value], dim: int) -> Value:
    shape = [1 if axis == dim % len(g.shape) else size for axis, size in enumerate(g.shape)]
    return cat(g, [x.reshape(*shape) for x in tensors], dim)


@rule("flip")
def flip(g: TosaBuilder, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x = x.then("REVERSE", x.shape, axis=x.axis(dim))
    return x


@rule("roll")
def roll(g: TosaBuilder, x: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    x = x if dims else x.reshape(-1)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        x = take(x, dim, np.roll(range(x.shape[dim]), shift).tolist())
    return x


_BORDERS: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@rule("pad")
def pad(g: TosaBuilder, x: Value, sizes: Sequence[int], mode: str, value: Any) -> Value:
    sides = pad_sides(sizes, x.rank)
    if mode == "constant":
        return g.as_result(element(g, x).pad(sides, element(g, value or 0).data))
    if min(sizes) < 0:
        raise Unsupported(f"it crops in the mode {mode}")
    for dim, side in enumerate(sides):
        x = take(x, dim, np.pad(np.arange(x.shape[dim]), side, _BORDERS[mode]).tolist())
    return x


rule("constant_pad_nd")(lambda g, x, sizes, value: pad(g, x, sizes, "constant", value))


@rule("pixel_shuffle")
def pixel_shuffle(g: TosaBuilder, x: Value, factor: int) -> Value:
    return x.reshape(-1, factor, factor, *x.shape[-2:]).permuted([0, 3, 1, 4, 2])


@rule("pixel_unshuffle")
def pixel_unshuffle(g: TosaBuilder, x: Value, factor: int) -> Value:
    return x.reshape(-1, g.shape[-2], factor, g.shape[-1], factor).permuted([0, 2, 4, 1, 3])


@rule("channel_shuffle")
def channel_shuffle(g: TosaBuilder, x: Value, groups: int) -> Value:
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, -1).permuted([0, 2, 1, 3])


@rule("tril triu")
def triangle(g: TosaBuilder, x: Value, diagonal: int) -> Value:
    keep = np.tril if "tril" in str(g.node.target) else np.triu
    return where(g, literal(keep(np.ones(x.shape[-2:]), diagonal), "bool"), x, 0)


@rule("index_select", derived="embedding")
def index_select(g: TosaBuilder, x: Value, dim: int, indices: Value) -> Value:
    if indices.data is not None:
        if not 0 <= indices.data.min() <= indices.data.max() < x.shape[dim]:
            raise Unsupported("an index is out of range")
        return take(x, dim, indices.data.ravel().tolist())
    return gather(x.cast("int8") if x.dtype == "bool" else x, dim, indices.reshape(-1))

"""Ops that only move, repeat or fill values."""

import functools
from typing import Any

import numpy as np
import torch

from depute.graph import permutation
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_coreml.builder import BOOL, MilBuilder
from depute_coreml.rules.elementwise import promoted
from depute_coreml.rules.table import rule


@rule("view unsqueeze squeeze squeeze.dim squeeze.dims")
def reshape(g: MilBuilder, x: Operand, *_: Any) -> Any:
    return g.reshape(g.get(x), g.result.shape)


@rule("permute transpose.int t")
def permute(g: MilBuilder, x: Operand, *_: Any) -> Any:
    return g.emit("transpose", x=x, perm=permutation(g.node) or [0])


@rule("expand")
def expand(g: MilBuilder, x: Operand, *_: Any, implicit: bool) -> Any:
    return g.broadcast(g.get(x), x.shape, g.result.shape)


@rule("copy")
def copy(g: MilBuilder, _: Operand, x: Operand) -> Any:
    return g.broadcast(promoted(g, x), x.shape[-g.result.rank :], g.result.shape or (1,))


@rule("repeat")
def repeat(g: MilBuilder, x: Operand, counts: Any) -> Any:
    return g.tile(g.get(x), counts)


@rule("full full_like")
def full(g: MilBuilder, _: Any, value: Any, *, dtype: Any) -> Any:
    if not isinstance(value, (int, float)):
        raise Unsupported(f"its value, {value}, is known only at run time")
    return g.emit("fill", shape=g.ints(g.result.shape or (1,)), value=promoted(g, value))


@rule("slice.Tensor", derived="split_with_sizes")
def _part(g: MilBuilder, x: Operand, dim: int, start: Any, end: Any, step: int = 1) -> Any:
    """Slice one dim as Python does. Constant bounds are clamped to the tensor."""
    dim %= x.rank
    size, start = x.shape[dim], 0 if start is None else start
    end = None if end == size or (isinstance(end, int) and end >= x.max_shape[dim]) else end
    if all(n is None or isinstance(n, int) for n in (size, start, end)):
        start, end, _ = slice(start, end).indices(size)

    def only(value: Any, others: Any) -> list[Any]:
        return [value if axis == dim else others for axis in range(x.rank)]

    return g.emit(
        "slice_by_index",
        x=x,
        begin=g.ints(only(start, 0)),
        end=g.ints(only(0 if end is None else end, 0)),
        stride=only(int(step), 1),
        end_mask=only(end is None, True),
    )


@rule("select.int")
def select(g: MilBuilder, x: Operand, dim: int, index: Any) -> Any:
    var = _part(g, x, dim, index, None if int(index) == -1 else index + 1)
    return g.reshape(var, g.result.shape)


@rule("cat")
def cat(g: MilBuilder, tensors: list[Operand], dim: int) -> Any:
    return g.emit("concat", values=[promoted(g, x) for x in tensors], axis=dim % g.result.rank)


def _replaced(g: MilBuilder, x: Operand, var: Any, dim: int, start: int, end: int) -> Any:
    before = [_part(g, x, dim, 0, start)] if start else []
    after = [_part(g, x, dim, end, None)] if end < x.shape[dim] else []
    return g.emit("concat", values=[*before, var, *after], axis=dim % x.rank)


@rule("slice_scatter")
def slice_scatter(g: MilBuilder, x: Operand, y: Operand, dim: int, start: Any, end: Any) -> Any:
    start, end, _ = slice(start, end).indices(x.shape[dim])
    return _replaced(g, x, promoted(g, y), dim, start, end)


@rule("select_scatter")
def select_scatter(g: MilBuilder, x: Operand, y: Operand, dim: int, index: Any) -> Any:
    var = g.emit("expand_dims", x=promoted(g, y), axes=[dim % x.rank]) if y.rank else promoted(g, y)
    start = int(index) % int(x.shape[dim])
    return _replaced(g, x, var, dim, start, start + 1)


@rule("flip")
def flip(g: MilBuilder, x: Operand, dims: Any) -> Any:
    return g.emit("reverse", x=x, axes=[dim % (x.rank or 1) for dim in dims]) if dims else g.get(x)


def _pad(mode: str, g: MilBuilder, x: Operand, sides: Any, value: Any = 0) -> Any:
    if min(sides, default=-1) < 0 or (mode != "constant" and len(sides) > 4):
        raise Unsupported(f"Core ML cannot pad by {sides} in the mode {mode}")
    pad = np.reshape(list(map(int, sides)), (-1, 2))[::-1].flatten().tolist()
    if mode == "replicate" and any(n > x.shape[-1 - i // 2] for i, n in enumerate(sides)):
        raise Unsupported(f"its padding, {sides}, is wider than {x}")
    return g.emit("pad", x=x, pad=pad, mode=mode, constant_val=float(value))


rule("constant_pad_nd")(functools.partial(_pad, "constant"))
rule("reflection_pad1d reflection_pad2d")(functools.partial(_pad, "reflect"))
rule("replication_pad1d replication_pad2d")(functools.partial(_pad, "replicate"))


@rule("tril triu")
def triangle(g: MilBuilder, x: Operand, diagonal: int) -> Any:
    kept = g.node.target(torch.ones(int(x.shape[-2]), int(x.shape[-1])), int(diagonal))
    return g.emit("select", cond=g.const(kept, BOOL), a=x, b=promoted(g, 0))


def _image(x: Operand) -> Operand:
    if x.rank != 4:
        raise Unsupported(f"{x} is no batch of images")
    return x


@rule("pixel_shuffle")
def pixel_shuffle(g: MilBuilder, x: Operand, factor: int) -> Any:
    return g.emit("pixel_shuffle", x=_image(x), upscale_factor=factor)


@rule("pixel_unshuffle")
def pixel_unshuffle(g: MilBuilder, x: Operand, factor: int) -> Any:
    g.needs(16, "pixel_unshuffle")
    return g.emit("pixel_unshuffle", x=_image(x), downscale_factor=np.uint32(factor))

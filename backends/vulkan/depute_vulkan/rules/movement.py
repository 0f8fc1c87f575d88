"""Ops that only move elements. Most become strided views, and need no dispatch."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from depute.graph import SymbolicSize, permutation
from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term, op
from depute_vulkan.emitter import Emitter, Value, scalar
from depute_vulkan.rules.elementwise import positions
from depute_vulkan.rules.table import rule
from depute_vulkan.views import View


@rule("view unsqueeze squeeze squeeze.dim squeeze.dims")
def reshape(g: Emitter, x: Value, *_: Any) -> Value:
    return x


def permuted(g: Emitter, x: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return x
    if isinstance(x.term.source, View):
        return Value.of(g.view(x).picked(order), x.dtype)
    # The value is not in memory yet, so store it directly in the permuted order.
    stored = g.allocate([x.shape[dim] for dim in order], g.stored_dtype(x.dtype))
    g.write(x, stored.picked([order.index(dim) for dim in range(x.rank)]))
    return Value.of(stored, x.dtype)


@rule("permute transpose.int t")
def permute(g: Emitter, x: Value, *_: Any) -> Value:
    return permuted(g, x, permutation(g.node))


@rule("expand")
def expand(g: Emitter, x: Value, size: Any) -> Value:
    return g.expanded(x, g.result.shape)


@rule("repeat")
def repeat(g: Emitter, x: Value, repeats: list[Any]) -> Value:
    view = g.view(x).expanded((*[1] * (len(repeats) - x.rank), *x.shape))
    shape = [size for pair in zip(repeats, view.shape, strict=True) for size in pair]
    strides = [s for stride in view.strides for s in (0, stride)]
    return Value.of(view.strided(shape, strides), x.dtype)


def _from_front(index: Any, size: Any) -> Any:
    """Make an index non-negative. The result may be out of range only for an empty slice."""
    if isinstance(index, SymbolicSize):
        if statically_known_true(index.symint < 0):
            return size + index
        if not statically_known_true(index.symint >= 0):
            raise Unsupported(f"the sign of the index {index} is known only at run time")
        return index
    return (index or 0) + (size if (index or 0) < 0 else 0)


def _sliced(view: View, dim: int, start: Any, size: Any, step: int) -> View:
    start = _from_front(start, view.shape[dim])
    if isinstance(start, int):
        start = max(start, 0)
    elif not statically_known_true(start.symint >= 0):
        start = SymbolicSize(torch.sym_max(start.symint, 0))
    return view.narrowed(dim, start, size, step)


def _selected(view: View, dim: int, index: Any) -> View:
    view = view.narrowed(dim, _from_front(index, view.shape[dim]), 1)
    return view.picked([d for d in range(len(view.shape)) if d != dim % len(view.shape)])


@rule("slice.Tensor")
def slice_(g: Emitter, x: Value, dim: int, start: Any, end: Any, step: Any) -> Value:
    return Value.of(_sliced(g.view(x), dim, start, g.result.shape[dim], step), x.dtype)


@rule("select.int")
def select(g: Emitter, x: Value, dim: int, index: Any) -> Value:
    return Value.of(_selected(g.view(x), dim, index), x.dtype)


@rule("flip")
def flip(g: Emitter, x: Value, dims: list[int]) -> Value:
    view = g.view(x)
    for dim in dims if x.rank else ():
        view = view.narrowed(dim, x.shape[dim] - 1, x.shape[dim], -1)
    return Value.of(view, x.dtype)


@rule("diagonal")
def diagonal(g: Emitter, x: Value, offset: int, first: int, second: int) -> Value:
    view = g.view(x).narrowed(second if offset > 0 else first, abs(offset), 1)
    rest = [s for dim, s in enumerate(view.strides) if dim not in (first % x.rank, second % x.rank)]
    strides = [*rest, view.strides[first] + view.strides[second]]
    return Value.of(view.strided(g.result.shape, strides), x.dtype)


@rule("unfold")
def unfold(g: Emitter, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return x
    view = g.view(x)
    strides = [*view.narrowed(dim, 0, 1, step).strides, view.strides[dim]]
    return Value.of(view.strided(g.result.shape, strides), x.dtype)


def joined(g: Emitter, parts: Sequence[Value], dim: int, dtype: torch.dtype) -> Value:
    """Concatenate by computing each part directly into its place in the current result."""
    whole, start = g.allocate(g.result.shape, g.stored_dtype(dtype)), 0
    for part in parts:
        g.write(part, whole.narrowed(dim, start, part.shape[dim]))
        start += part.shape[dim]
    return Value.of(whole, dtype)


@rule("cat")
def cat(g: Emitter, tensors: list[Value], dim: int) -> Value:
    parts = [g.cast(x, g.result.dtype) for x in tensors if 0 not in x.shape]
    if len(parts) == 2 and dim % g.result.rank == g.result.rank - 1:
        # Two halves of equal shape, as in RoPE, need no copy: a `where` selects between them.
        shape = (math.prod(parts[0].shape[:-1]), 2, parts[0].shape[-1])
        halves = [_twice(x, shape) for x in parts if x.shape == parts[0].shape]
        if len(halves) == 2 and None not in halves:
            return g.map(functools.partial(op, "where"), positions(shape, 1), *halves[::-1])
    return joined(g, parts, dim, g.result.dtype)


def _twice(x: Value, shape: tuple[Any, ...]) -> Any:
    """Return the value with each row repeated, or None if that would need a dispatch."""
    terms: dict[Any, Any] = {}
    for part in x.term.parts():
        source = part.source
        if isinstance(source, View):
            view = source.reshaped((*x.shape[:-1], 1, x.shape[-1]))
            source = view and view.expanded((*x.shape[:-1], 2, x.shape[-1]))
        if source is None or isinstance(source, Kernel) or x.rank >= 8:
            return None
        terms[part] = Term(source, tuple(terms[argument] for argument in part.args))
    return Value(terms[x.term], shape, x.dtype, x.handles)


@rule("constant_pad_nd")
def constant_pad(g: Emitter, x: Value, amounts: list[Any], fill: Any) -> Value:
    inner = whole = g.copy(scalar(fill, x.dtype).reshaped(g.result.shape))
    for dim, before, after in zip(range(-1, -9, -1), amounts[::2], amounts[1::2], strict=False):
        cut = [-n if isinstance(n, int) and n < 0 else 0 for n in (before, after)]
        dynamic = [n for n in (before, after) if not isinstance(n, int)]
        if not all(statically_known_true(n.symint >= 0) for n in dynamic):
            raise Unsupported(f"the sign of the padding {amounts} is known only at run time")
        size = x.shape[dim] - sum(cut)
        if any(cut):
            if size <= 0:
                return Value.of(whole, x.dtype)
            x = Value.of(g.view(x).narrowed(dim, cut[0], size), x.dtype)
        inner = inner.narrowed(dim, before + cut[0], size)
    g.write(x, inner)
    return Value.of(whole, x.dtype)


@rule("slice_scatter")
def slice_scatter(
    g: Emitter, x: Value, source: Value, dim: int, start: Any, end: Any, step: Any
) -> Value:
    whole = g.copy(x)
    g.write(g.cast(source, x.dtype), _sliced(whole, dim, start, source.shape[dim], step))
    return Value.of(whole, x.dtype)


@rule("select_scatter")
def select_scatter(g: Emitter, x: Value, source: Value, dim: int, index: Any) -> Value:
    whole = g.copy(x)
    g.write(g.cast(source, x.dtype), _selected(whole, dim, index))
    return Value.of(whole, x.dtype)

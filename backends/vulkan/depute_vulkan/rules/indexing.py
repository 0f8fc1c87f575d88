"""Gathers and scatters. The shader checks every index, and fails the run if one is invalid."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name, broadcast_shape, max_size, op_name
from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term, op, real
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.elementwise import positions
from depute_vulkan.rules.table import rule
from depute_vulkan.views import View

_MOST_INDICES = 4
# Describes an indexing op. The view has the selection's shape, and points at the elements that
# would be selected if every index were 0. The dict maps each indexed dim to its index tensor.
Picks = tuple[View, dict[int, View]]


def _advanced(g: Emitter, x: View, indices: Sequence[Value | None]) -> Picks:
    """Describe the selection `x[indices]`."""
    used = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype == torch.bool for index in used.values()):
        raise Unsupported("an index is a mask, so the number of elements depends on data")
    if not 0 < len(used) <= _MOST_INDICES:
        raise Unsupported(f"it has {len(used)} index tensors; 1 to {_MOST_INDICES} are supported")
    block = broadcast_shape(*(index.shape for index in used.values()))
    rest = x.picked([dim for dim in range(len(x.shape)) if dim not in used])
    at = min(used) if max(used) - min(used) + 1 == len(used) else 0
    shape = (*rest.shape[:at], *block, *rest.shape[at:])
    first = x.strided(shape, (*rest.strides[:at], *[0] * len(block), *rest.strides[at:]))
    after = (1,) * (len(rest.shape) - at)
    views = {dim: g.view(index.reshaped((*index.shape, *after))) for dim, index in used.items()}
    return first, {dim: view.expanded(shape) for dim, view in views.items()}


def _along(g: Emitter, x: View, dim: int, index: Value) -> Picks:
    """Describe the selection `x.gather(dim, index)`."""
    if not x.shape or index.rank != len(x.shape):
        raise Unsupported("it indexes a tensor with no dims, or with an index that has none")
    return x.strided(index.shape, x.narrowed(dim, 0, 1, 0).strides), {dim: g.view(index)}


def _at_dim(g: Emitter, x: View, dim: int, index: Value) -> Picks:
    if not x.shape:
        raise Unsupported("it indexes a tensor with no dims")
    return _advanced(g, x, [*[None] * (dim % len(x.shape)), index])


def _kernel(g: Emitter, x: View, picks: Picks, scatters: bool, wraps: bool) -> Kernel:
    first, indices = picks
    params = [number for dim in indices for number in (x.shape[dim], x.strides[dim])]
    operands = [*indices.values(), *([] if scatters else [first])]
    options = [len(indices), scatters, wraps]
    return Kernel("index", operands, options, params, math.prod(first.shape), op_name(g.node))


def _gather(g: Emitter, x: Value, pick: Any, *args: Any, wraps: bool = False) -> Value:
    picks = pick(g, view := g.view(x), *args)
    return Value(Term(_kernel(g, view, picks, False, wraps)), picks[0].shape, x.dtype)


def _scatter(
    g: Emitter, x: Value, source: Any, pick: Any, *args: Any, wraps: bool = False
) -> Value:
    picks = pick(g, whole := g.copy(x), *args)
    source = g.expanded(g.cast(source, x.dtype), picks[0].shape)
    g.write(source, picks[0], _kernel(g, whole, picks, True, wraps))
    return Value.of(whole, x.dtype)


@rule("index_select", derived="embedding")
def index_select(g: Emitter, x: Value, dim: int, index: Value) -> Value:
    return _gather(g, x, _at_dim, dim, index)


@rule("index.Tensor")
def index(g: Emitter, x: Value, indices: list[Value | None]) -> Value:
    return _gather(g, x, _advanced, indices, wraps=True)


@rule("gather")
def gather(g: Emitter, x: Value, dim: int, index: Value) -> Value:
    return _gather(g, x, _along, dim, index)


@rule("index_put")
def index_put(g: Emitter, x: Value, indices: list[Value | None], source: Value) -> Value:
    sizes = list(source.shape)
    while sizes and sizes[0] == 1:
        del sizes[0]
    return _scatter(g, x, source.reshaped(sizes), _advanced, indices, wraps=True)


@rule("index_copy")
def index_copy(g: Emitter, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(g, x, source, _at_dim, dim, index.reshaped([math.prod(index.shape)]))


@rule("scatter.src scatter.value")
def scatter(g: Emitter, x: Value, dim: int, index: Value, source: Any) -> Value:
    if isinstance(source, Value) and source.rank == index.rank and source.shape != index.shape:
        view = g.view(source)
        source = Value.of(view.strided(index.shape, view.strides), source.dtype)
    return _scatter(g, x, source, _along, dim, index)


@rule(*(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in "123"))
def edge_pad(g: Emitter, x: Value, amounts: list[Any]) -> Value:
    if any(amount < 0 for amount in amounts):
        raise Unsupported(f"its padding, {amounts}, is negative")
    count, reflects = len(amounts) // 2, "reflection" in base_name(g.node)
    indices: list[Value | None] = [None] * (x.rank - count)
    for dim, before in zip(range(-count, 0), amounts[-2::-2], strict=True):

        def source(at: Term, last: Any = x.shape[dim] - 1, before: int = before) -> Term:
            at, end = op("to_real", at) - before, real(last)
            inside = end - abs(end - abs(at)) if reflects else op("min", op("max", at, 0), end)
            return op("to_integer", inside)

        if max_size(g.result.shape[dim]) > 1 << 24:
            raise Unsupported(f"a padded side of {g.result} is over 2**24")
        indices.append(g.map(source, positions((g.result.shape[dim], *[1] * (-1 - dim)), 0)))
    return index(g, x, indices)

"""Ops that take indices. The runtime checks each index, as MLX does not."""

from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name, broadcast_shape
from depute.plugins import Unsupported
from depute_mps.builder import MlxBuilder
from depute_mps.rules.movement import in_place_of, taken
from depute_mps.rules.table import axis_of, replaced, rule
from depute_mps.values import Value, as_value


def _writable(x: Value) -> Value:
    if x.dtype == torch.int64:
        raise Unsupported("MLX cannot scatter 64-bit items on the GPU; use int32")
    return x


class _Selection:
    """Describes `x[indices]` in terms of MLX's gather.

    In that gather's result, the axes of the index tensors come first. All axes of `x` follow, with
    size 1 for each one that is indexed.
    """

    def __init__(self, x: Value, indices: Sequence[Value | None], wraps: bool) -> None:
        axes = [axis for axis, at in enumerate(indices) if at]
        self.indices = [at for at in indices if at]
        if any(at.dtype not in (torch.int32, torch.int64) for at in self.indices):
            raise Unsupported("it selects with a mask; use torch.where, or integer indices")
        front = broadcast_shape(*(at.shape for at in self.indices))
        self.numbers = wraps, *axes
        self.padded_shape = *front, *(1 if i in axes else n for i, n in enumerate(x.shape))
        self.shape = *front, *(n for i, n in enumerate(x.shape) if i not in axes)
        adjacent = axes[-1] - axes[0] == len(axes) - 1
        self.order = in_place_of(axes[0] if adjacent else 0, len(front), len(self.shape))

    def scatter(self, x: Value, new: Value, adds: bool) -> Value:
        sizes = [self.shape[axis] for axis in self.order]
        new = new.broadcast(sizes).permute([self.order.index(axis) for axis in range(len(sizes))])
        x = _writable(x).wide() if adds else _writable(x)
        tensors = x, new.reshape(self.padded_shape).to(x.dtype), *self.indices
        return Value("scatter_add" if adds else "scatter", tensors, self.numbers)


@rule("index.Tensor _unsafe_index.Tensor")
def index(g: MlxBuilder, x: Value, indices: Sequence[Value | None]) -> Value:
    at = _Selection(x, indices, wraps=True)
    return Value("gather", [x, *at.indices], at.numbers).reshape(at.shape).permute(at.order)


@rule("index_put")
def index_put(g: MlxBuilder, x: Value, indices: Any, new: Value, accumulate: bool) -> Value:
    return _Selection(x, indices, wraps=True).scatter(x, new, accumulate)


@rule("index_copy index_add")
def index_copy(g: MlxBuilder, x: Value, dim: int, at: Value, new: Value) -> Value:
    indices = [*[None] * axis_of(x, dim), at.reshape(at.shape or (1,))]
    return _Selection(x, indices, wraps=False).scatter(x, new, base_name(g.node) == "index_add")


@rule("index_select")
def index_select(g: MlxBuilder, x: Value, dim: int, at: Value) -> Value:
    return taken(x, axis_of(x, dim), at.reshape(at.shape or (1,)))


@rule("embedding")
def embedding(g: MlxBuilder, table: Value, at: Value, *_for_training: Any) -> Value:
    return taken(table, 0, at)


def _cropped(x: Value, shape: Sequence[Any]) -> Value:
    if x.rank != len(shape):
        raise Unsupported(f"{x} and its indices differ in rank")
    for axis, (old, size) in enumerate(zip(x.shape, shape, strict=True)):
        x = x if old == size else x.slice(axis, 0, size)
    return x


@rule("gather")
def gather(g: MlxBuilder, x: Value, dim: int, at: Value, *, sparse_grad: bool) -> Value:
    axis = axis_of(x, dim)
    x = _cropped(x, replaced(at.shape, axis, x.shape[axis]))
    return Value("take_along", [x, at], (False, axis))


@rule("scatter.src scatter.value scatter_add")
def scatter(g: MlxBuilder, x: Value, dim: int, at: Value, new: Any) -> Value:
    axis, adds = axis_of(x, dim), base_name(g.node) == "scatter_add"
    if at.rank != x.rank or replaced(at.shape, axis) != replaced(x.shape, axis):
        raise Unsupported(f"its indices, {at}, cover only a part of {x}")
    x = _writable(x).wide() if adds else _writable(x)
    new = _cropped(new, at.shape) if isinstance(new, Value) else new
    tensors = x, as_value(new, x.dtype).broadcast(at.shape), at
    return Value("add_along" if adds else "put_along", tensors, (False, axis))

"""Reductions and softmax."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name, named_dims
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack import schema
from depute_xnnpack.emitter import Emitter
from depute_xnnpack.layout import (
    Value,
    as_images,
    from_images,
    in_order,
    reshaped,
    resized,
    result_shape,
)
from depute_xnnpack.rules.table import as_in_pytorch, binary, rules, unary, window

# The most terms in a sum. XNNPACK adds them in sequence, so rounding errors grow with the count.
_LONGEST_SUM = 1 << 18
_LONGEST_COLUMN = 1 << 12


def _dims(x: Operand, dims: Sequence[int] | None) -> list[int]:
    if x.rank == 0:
        raise Unsupported("it reduces a 0-d tensor")
    return named_dims(dims, x.rank)


def _check_dtype(x: Operand, dtype: torch.dtype | None) -> None:
    if dtype not in (None, x.dtype, torch.float32):
        raise Unsupported(f"it first rounds {x} to {dtype}")


def _add_up(g: Emitter, kind: str, x: Operand, dims: Any, dtype: torch.dtype | None) -> Value:
    _check_dtype(x, dtype)
    value, dims = x.value, _dims(x, dims)
    if (length := math.prod(x.max_shape[dim] for dim in dims)) > _LONGEST_SUM:
        raise Unsupported(f"XNNPACK loses accuracy over {length} terms; the most is {_LONGEST_SUM}")
    # A global average pool is the only reduction that ExecuTorch's blob format has.
    is_spatial = x.rank in (3, 4) and dims == list(range(2, x.rank))
    if kind == "Mean" and is_spatial and (g.for_executorch or value.axis(1) == x.rank - 1):
        images = as_images(g, value, len(dims))
        pixel = (images.sizes[0], 1, 1, images.sizes[3])
        return from_images(g, g.emit("GlobalAvgPool", pixel, input=images, flags=schema.KEEP_DIMS))
    axes = [value.axis(dim) for dim in dims]
    sizes = tuple(1 if axis in axes else size for axis, size in enumerate(value.buffer.sizes))
    kept = g.emit(kind, sizes, items=axes, input=value.buffer, flags=schema.KEEP_DIMS)
    return reshaped(g, Value(kept, value.order), g.result.shape)


@rules.op("mean.dim mean")
def mean(g: Emitter, x: Operand, dims: Any = None, _: bool = False, *, dtype: Any = None) -> Value:
    return _add_up(g, "Mean", x, dims, dtype)


@rules.op("sum.dim_IntList sum")
def total(g: Emitter, x: Operand, dims: Any = None, _: bool = False, *, dtype: Any) -> Value:
    return _add_up(g, "Sum", x, dims, dtype)


def _largest(g: Emitter, x: Value, dims: Sequence[int]) -> Value:
    """Reduce with a max pool over one column of pixels, with the kept dims as channels."""
    kept = [dim for dim in x.order if dim not in dims]
    height = int(math.prod(x.shape[dim] for dim in dims))
    if height == 1:
        return reshaped(g, x, result_shape(g))
    channels = int(math.prod(x.shape[dim] for dim in kept))
    if channels < 4 and height > _LONGEST_COLUMN:
        raise Unsupported(f"XNNPACK would compare {height} items one at a time")
    order = (*dims, *kept)
    column = resized(g, in_order(g, x, order), (1, height, 1, channels))
    fields: Any = window((0, 0), (0, 0), (height, 1), (1, 1), (1, 1))
    pooled = g.emit("MaxPool", (1, 1, 1, channels), input=column, **fields)
    sizes = [1 if dim in dims else x.shape[dim] for dim in order]
    return reshaped(g, Value(resized(g, pooled, sizes), order), result_shape(g))


@rules.op("amax max")
def amax(g: Emitter, x: Operand, dims: Any = None, _: bool = False) -> Value:
    return _largest(g, x.value, _dims(x, dims))


@rules.op("max.dim min.dim")
def extreme_values(g: Emitter, x: Operand, dim: int, _: bool = False) -> list[Value]:
    if g.result[1] is not None:
        raise Unsupported("its indices are used")
    if g.for_executorch:
        raise Unsupported("ExecuTorch's XNNPACK would lose a NaN")
    return [(amax if base_name(g.node) == "max" else amin)(g, x, [dim])]


@rules.op("amin min")
def amin(g: Emitter, x: Operand, dims: Any = None, _: bool = False) -> Value:
    return unary(g, "Negate", _largest(g, unary(g, "Negate", x), _dims(x, dims)))


@rules.op("softmax.int")
def softmax(g: Emitter, x: Operand, dim: int, dtype: Any = None) -> Value:
    _check_dtype(x, dtype)
    (dim,) = _dims(x, [dim])
    if isinstance(x.shape[dim], int) and x.shape[dim] == 1:
        # XNNPACK's softmax is slow on rows of one element. The result is 1, or NaN if not finite.
        return binary(g, "Add", binary(g, "Subtract", x, x), 1.0)
    order = (*(other for other in x.value.order if other != dim), dim)
    # In fp16, a mask of -65504 swallows the scores, so a fully masked row comes out uniform.
    return unary(g, "Softmax", Value(in_order(g, as_in_pytorch(g, x), order), order))


@rules.op("_softmax")
def softmax_kernel(g: Emitter, x: Operand, dim: int, _: bool) -> Value:
    return softmax(g, x, dim)

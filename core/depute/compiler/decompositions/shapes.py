"""Decomposes view ops into the few that every backend has: view, permute and slice."""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from depute.compiler.decompositions.table import decomposes

aten = torch.ops.aten


@decomposes(aten.transpose.int)
def transpose(x: Tensor, first: int, second: int) -> Any:
    order = list(range(x.dim()))
    order[first], order[second] = order[second], order[first]
    return aten.permute.default(x, order)


@decomposes(aten.t.default)
def t(x: Tensor) -> Any:
    return aten.permute.default(x, [1, 0])


@decomposes(aten.unsqueeze.default)
def unsqueeze(x: Tensor, dim: int) -> Any:
    shape = list(x.shape)
    shape.insert(dim % (x.dim() + 1), 1)
    return aten.view.default(x, shape)


@decomposes(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(x: Tensor, dims: Any = None) -> Any:
    asked = range(x.dim()) if dims is None else [dims] if isinstance(dims, int) else dims
    gone = {dim % x.dim() for dim in asked if statically_known_true(x.shape[dim] == 1)}
    return aten.view.default(x, [size for dim, size in enumerate(x.shape) if dim not in gone])


@decomposes(aten.select.int)
def select(x: Tensor, dim: int, index: Any) -> Any:
    # Decompose only if the index and the size are static. Otherwise the index could be out of range
    # at run time, and a slice would clamp it where select must fail.
    if not isinstance(index, int) or not isinstance(x.shape[dim], int):
        return NotImplemented
    start = index % x.shape[dim]
    return aten.squeeze.dim(aten.slice.Tensor(x, dim, start, start + 1), dim)


@decomposes(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def split_with_sizes(x: Tensor, sizes: list[Any], dim: int) -> Any:
    # Data-dependent sizes might not add up to the dim's size, and only the kernel checks that.
    if not statically_known_true(sum(sizes) == x.shape[dim]):
        return NotImplemented
    starts = [sum(sizes[:i]) for i in range(len(sizes))]
    return [aten.slice.Tensor(x, dim, s, s + n) for s, n in zip(starts, sizes, strict=True)]


@decomposes(aten.split.Tensor, aten.unsafe_split.Tensor)
def split(x: Tensor, size: Any, dim: int) -> Any:
    length = x.shape[dim]
    if not isinstance(size, int) or not isinstance(length, int) or not length:
        return NotImplemented
    return [aten.slice.Tensor(x, dim, start, start + size) for start in range(0, length, size)]


@decomposes(aten.diag_embed.default)
def diag_embed(x: Tensor, offset: int, first: int, second: int) -> Any:
    """For a dynamic size, replace PyTorch's decomposition, whose `contiguous` would add a guard."""
    if isinstance(x.shape[-1], int):
        return NotImplemented
    # Row i of the matrix holds padded[i], in column i + offset.
    padded = aten.constant_pad_nd(x, [max(-offset, 0), max(offset, 0)])
    places = torch.arange(padded.shape[-1])
    matrix = padded[..., None].masked_fill(places[:, None] + offset != places, 0)
    return matrix.movedim((-2, -1), (first, second))


@decomposes(aten.unbind.int)
def unbind(x: Tensor, dim: int) -> Any:
    return [aten.select.int(x, dim, index) for index in range(x.shape[dim])]

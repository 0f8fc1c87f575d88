"""Decompositions of indexing, searching and order statistics."""

import math
from typing import Any

import torch
from torch import Tensor

from depute.compiler.decompositions.table import decomposes

aten = torch.ops.aten

decomposes(aten._unsafe_index.Tensor)(aten.index.Tensor)
decomposes(aten._unsafe_index_put.default)(aten.index_put.default)


@decomposes(aten.take.default)
def take(x: Tensor, index: Tensor) -> Tensor:
    return aten.index(x.reshape(-1), [index])


@decomposes(aten.put.default)
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = x.reshape(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate)
    return flat.view(x.shape)


@decomposes(aten.index_fill.int_Tensor)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    target = torch.atleast_1d(x)
    indices = [None] * (dim % target.dim()) + [index]
    return aten.index_put(target, indices, value.to(x.dtype)).view(x.shape)


@decomposes(aten.index_reduce.default)
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    source = torch.atleast_1d(source)
    along = [size if d == dim % source.dim() else 1 for d, size in enumerate(source.shape)]
    spread = index.reshape(along).expand(source.shape)
    return x.scatter_reduce(dim, spread, source, reduce, include_self=include_self)


@decomposes(aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str) -> Tensor:
    if not isinstance(source, Tensor):
        source = x.new_full(index.shape, source)
    return x.scatter_reduce(dim, index, source, {"add": "sum", "multiply": "prod"}[reduce])


@decomposes(aten.embedding_renorm.default)
def embedding_renorm(weight: Tensor, indices: Tensor, limit: float, order: float) -> Tensor:
    rows = aten.index(weight, [indices])
    norms = aten.linalg_vector_norm(rows, order, [-1], True)
    return weight.index_put(
        (indices,), rows * torch.where(norms > limit, limit / (norms + 1e-7), 1)
    )


@decomposes(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def fractional_max_pool(
    x: Tensor, kernel: list[int], sizes: list[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    rank = len(kernel)
    # Each (batch, channel) has its own random windows. In 2-D, the width's sample comes first.
    samples = (samples.flip(-1) if rank == 2 else samples).reshape(-1, rank)
    planes = x.reshape(-1, math.prod(x.shape[-rank:]))
    flat = torch.zeros((), dtype=torch.int64)
    for dim, (length, width, count) in enumerate(zip(x.shape[-rank:], kernel, sizes, strict=True)):
        steps, shift = torch.arange(count), samples[:, dim, None]
        stride = (length - width) / max(count - 1, 1)
        starts = ((steps + shift) * stride).long() - (shift * stride).long()
        starts = torch.where(steps == count - 1, length - width, starts)
        shape = [-1] + [1] * 2 * rank
        shape[1 + dim], shape[1 + rank + dim] = count, width
        flat = flat * length + (starts[..., None] + torch.arange(width)).view(shape)
    windows = flat.reshape(*x.shape[:-rank], *sizes, math.prod(kernel))
    values, chosen = planes.gather(1, flat.flatten(1)).view(windows.shape).max(-1)
    return values, windows.gather(-1, chosen[..., None]).squeeze(-1)


@decomposes(aten.histogram.bins_tensor)
def histogram(
    x: Tensor, edges: Tensor, *, weight: Tensor | None = None, density: bool = False
) -> tuple[Tensor, Tensor]:
    x, bins = x.reshape(-1), edges.shape[0] - 1
    bin_indices = (torch.searchsorted(edges, x, right=True) - 1).clamp(0, bins - 1)
    inside = (x >= edges[0]) & (x <= edges[-1])
    amounts = torch.where(inside, torch.ones_like(x) if weight is None else weight.reshape(-1), 0)
    counts = x.new_zeros(bins).index_add(0, bin_indices, amounts)
    return counts / counts.sum() / edges.diff() if density else counts, edges.clone()


@decomposes(aten.histogram.bin_ct)
def even_histogram(x: Tensor, bins: int, *, range: Any = None, **options: Any) -> Any:
    limits = range or ((x.min(), x.max()) if x.numel() else (0, 1))
    low, high = (x.new_zeros(()) + limit for limit in limits)
    margin = (low == high) * 0.5
    low, high = low - margin, high + margin
    steps, step = torch.arange(bins + 1), (high - low) / bins
    # PyTorch rounds each edge once, with a fused multiply-add.
    low, high, step, steps = (value.double() for value in (low, high, step, steps))
    edges = torch.where(steps < (bins + 1) // 2, low + step * steps, high - step * (bins - steps))
    return histogram(x, edges.to(x.dtype), **options)


def _promoted(number: Any, other: Tensor) -> Tensor:
    return torch.scalar_tensor(number, dtype=torch.result_type(other, number))


@decomposes(aten.searchsorted.Scalar)
def searchsorted(sequence: Tensor, value: Any, **options: Any) -> Tensor:
    return aten.searchsorted.Tensor(sequence, _promoted(value, sequence), **options)


@decomposes(aten.bucketize.Scalar)
def bucketize(value: Any, boundaries: Tensor, **options: Any) -> Tensor:
    return aten.bucketize.Tensor(_promoted(value, boundaries), boundaries, **options)


@decomposes(aten.isin.Tensor_Tensor, aten.isin.Tensor_Scalar, aten.isin.Scalar_Tensor)
def isin(elements: Any, tested: Any, *, invert: bool = False, **_: Any) -> Tensor:
    if not isinstance(tested, Tensor):
        found = elements == tested
    elif not isinstance(elements, Tensor):
        found = (tested == elements).any()
    else:
        dtype = torch.result_type(elements, tested)
        elements, tested = elements.to(dtype), tested.reshape(-1).to(dtype)
        # NaNs break a binary search, so search with infinity in their place. The comparison below
        # then uses the true values.
        ordered = tested.sort().values
        sought = ordered.nan_to_num(math.inf, math.inf, -math.inf)
        place = torch.searchsorted(sought, elements)
        padded = aten.constant_pad_nd(ordered, [0, 1])
        found = (aten.index(padded, [place]) == elements) & (place < tested.numel())
    return ~found if invert else found


def _middle(x: Tensor, along_dim: Any) -> Tensor:
    if x.numel() == 0:
        return torch.scalar_tensor(math.nan).to(x.dtype)
    return along_dim(x.reshape(-1), 0)[0]


decomposes(aten.median.default)(lambda x: _middle(x, aten.median.dim))
decomposes(aten.nanmedian.default)(lambda x: _middle(x, aten.nanmedian.dim))

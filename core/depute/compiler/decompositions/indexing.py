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
    lanes = torch.atleast_1d(x)
    indices = [None] * (dim % lanes.dim()) + [index]
    return aten.index_put(lanes, indices, value.to(x.dtype)).view(x.shape)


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
        # A search goes astray among NaNs, so they are sought as infinity and then told apart.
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

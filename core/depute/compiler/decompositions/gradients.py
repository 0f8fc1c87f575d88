"""Decompositions of the backward ops for which PyTorch has none."""

import functools
from typing import Any

import torch
from torch import Tensor

from depute.compiler.decompositions.table import decomposes

aten = torch.ops.aten


def _max_pool_backward(dims: int, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    indices, flat = rest[-1].flatten(-dims), torch.zeros_like(x).flatten(-dims)
    return flat.scatter_add(-1, indices, gradient.flatten(-dims)).view(x.shape)


for _op, _dims in (
    (aten.adaptive_max_pool2d_backward, 2),
    (aten.adaptive_max_pool3d_backward, 3),
    (aten.max_pool3d_with_indices_backward, 3),
):
    decomposes(_op.default)(functools.partial(_max_pool_backward, _dims))

"""Decompositions that avoid faults of ExecuTorch's kernels. Backends are never offered these."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from depute._torch import pytree

aten = torch.ops.aten

SIXTEEN_BITS = (torch.float16, torch.bfloat16)
# The ops whose kernels add up values in the input's own dtype.
ACCUMULATING = (
    *(aten.convolution.default, aten.avg_pool2d.default, aten._adaptive_avg_pool2d.default),
    *(aten.native_layer_norm.default, aten._native_batch_norm_legit.no_stats),
    *(aten.var.correction, aten.var.dim, aten.var_mean.correction, aten.cumsum.default),
)


def _in_float32(op: Any, *args: Any, **options: Any) -> Any:
    """Compute an op on 16-bit floats in float32."""
    exact = op(*args, **options)
    wide = pytree.tree_map_only(Tensor, Tensor.float, args)
    options.pop("dtype", None)
    return pytree.tree_map(lambda x, like: x.to(like.dtype), op(*wide, **options), exact)


def _group_norm(
    x: Tensor, weight: Any, bias: Any, batch: Any, channels: Any, area: Any, groups: int, eps: float
) -> Any:
    """Use the kernel of layer norm, which subtracts the mean before it squares."""
    grouped = x.reshape(batch, groups, channels // groups * area)
    y, mean, scale = aten.native_layer_norm(grouped, grouped.shape[-1:], None, None, eps)
    y = y.reshape(batch, channels, area)
    y = y if weight is None else y * weight[:, None]
    y = y if bias is None else y + bias[:, None]
    return y.reshape(x.shape).to(x.dtype), mean.squeeze(-1), scale.squeeze(-1)


def _fmod(x: Tensor, y: Any) -> Tensor:
    return x - torch.div(x, y, rounding_mode="trunc") * y


WORKAROUNDS: dict[Any, Callable[..., Any]] = {
    **{op: functools.partial(_in_float32, op) for op in ACCUMULATING},
    aten.native_group_norm.default: _group_norm,
    aten.fmod.Tensor: _fmod,
    aten.fmod.Scalar: _fmod,
}

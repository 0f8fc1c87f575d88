"""Decompositions of the layers of neural networks.

Most of these ops have a portable kernel. They are decomposed for a backend that supports only the
simpler ops, or for ExecuTorch's runtime. None of these functions branches on a symbolic size.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from depute.compiler.decompositions.table import decomposes, distrust

aten = torch.ops.aten


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


# Matrix multiplications and convolutions


@decomposes(aten.matmul.default)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 1:
        return torch.matmul(a, b.unsqueeze(1)).squeeze(-1)
    if a.ndim == 1:
        return torch.matmul(a.unsqueeze(0), b).squeeze(-2)
    if b.ndim == 2:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return torch.mm(rows, b).view(*a.shape[:-1], b.shape[-1])
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.expand(*batch, -1, -1).reshape(math.prod(batch), *x.shape[-2:]) for x in (a, b))
    return torch.bmm(a, b).view(*batch, a.shape[1], b.shape[2])


@decomposes(aten.mm.default, aten.bmm.default)
def empty_matmul(a: Tensor, b: Tensor) -> Any:
    if not statically_known_true(a.shape[-1] == 0):
        return NotImplemented
    return torch.zeros(*a.shape[:-1], b.shape[-1], dtype=a.dtype)


def _complex_matmul(op: Any, a: Tensor, b: Tensor) -> Any:
    if not a.is_complex():
        return NotImplemented
    (ar, ai), (br, bi) = (torch.view_as_real(x).unbind(-1) for x in (a, b))
    return torch.view_as_complex(
        torch.stack([op(ar, br) - op(ai, bi), op(ar, bi) + op(ai, br)], -1)
    )


for _op in (aten.mm.default, aten.bmm.default):
    decomposes(_op)(functools.partial(_complex_matmul, _op))


@decomposes(aten.addbmm.default)
def addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@decomposes(aten._int_mm.default)
def int_mm(a: Tensor, b: Tensor) -> Tensor:
    return torch.mm(a.int(), b.int())


@decomposes(aten.bilinear.default)
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if a.dtype != torch.float16:
        outer = (a.unsqueeze(-1) * b.unsqueeze(-2)).flatten(-2)
        return aten.linear(outer, weight.flatten(1), bias)
    # The outer product could overflow fp16, so apply the weights first, as PyTorch does.
    weighted = aten.linear(a, weight.transpose(1, 2).flatten(0, 1)).unflatten(-1, (len(weight), -1))
    result = torch.matmul(weighted, b.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias


@decomposes(aten._convolution.default)
def convolution(*arguments: Any) -> Tensor:
    return aten.convolution(*arguments[:9])  # the rest are hints for cuDNN


@decomposes(aten.conv_tbc.default)
def conv_tbc(x: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    y = torch.conv1d(x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad)
    return y.permute(2, 0, 1)


# Norms


@decomposes(aten.batch_norm.default)
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    if mean is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, True, momentum, eps)[0]
    if training:
        return NotImplemented
    op = aten._native_batch_norm_legit_no_training
    return op(x, weight, bias, mean, variance, momentum, eps)[0]


@decomposes(aten.group_norm.default)
def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    batch, channels, *rest = x.shape
    return aten.native_group_norm(x, weight, bias, batch, channels, math.prod(rest), groups, eps)[0]


@decomposes(aten.instance_norm.default)
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    if not use_input_stats:
        return torch.batch_norm(x, weight, bias, mean, variance, False, momentum, eps, False)
    if mean is not None or not isinstance(x.shape[1], int):
        return NotImplemented
    return torch.group_norm(x, x.shape[1], weight, bias, eps)


@decomposes(aten.rms_norm.default)
def rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    wide = _widened(x)
    eps = torch.finfo(wide.dtype).eps if eps is None else eps
    y = wide * torch.rsqrt((wide * wide).mean(tuple(range(-len(shape), 0)), keepdim=True) + eps)
    return (y if weight is None else y * weight).to(x.dtype)


# Attention and activations


@decomposes(aten.scaled_dot_product_attention.default)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    q, k, v = (_widened(x) for x in (query, key, value))
    if enable_gqa:
        k, v = (_repeat_heads(x, q.shape[-3]) for x in (k, v))
    scale = torch.sym_max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = (q * scale) @ k.transpose(-1, -2)
    if is_causal:
        future = torch.arange(k.shape[-2]) > torch.arange(q.shape[-2]).unsqueeze(1)
        scores = scores.masked_fill(future, -math.inf)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, -math.inf)
        # A query whose keys are all masked gives zeros, not NaNs.
        sees = (attn_mask != -math.inf).any(-1, keepdim=True)
        if is_causal:
            sees = ((attn_mask != -math.inf) & ~future).any(-1, keepdim=True)
        weights = torch.where(sees, (scores + attn_mask.to(scores.dtype)).softmax(-1), 0.0)
    if dropout_p:
        weights = torch.dropout(weights, dropout_p, True)
    return (weights @ v).to(query.dtype)


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    if statically_known_true(x.shape[-3] == heads):
        return x
    *batch, groups, length, head_dim = x.shape
    return x.unsqueeze(-3).expand(*batch, groups, heads // groups, length, head_dim).flatten(-4, -3)


@decomposes(aten.silu.default)
def silu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(x)


@decomposes(aten.exp.default)
def complex_exp(z: Tensor) -> Any:
    if not z.is_complex():
        return NotImplemented
    real, imaginary = torch.view_as_real(z).unbind(-1)
    magnitude = real.exp()
    sine = torch.where(imaginary == 0, imaginary, magnitude * imaginary.sin())
    return torch.view_as_complex(torch.stack([magnitude * imaginary.cos(), sine], -1))


# Never use PyTorch's decompositions of these ops. They give only `prims` ops, which we would map
# back to the same ATen ops.
distrust(aten.exp.default, aten.tanh.default, aten.erf.default)


# Interpolation. ExecuTorch's runtime and most backends have only the 2-D `vec` overloads.


def applied_factors(op: Any, x: Tensor, factors: Sequence[float] | None) -> Any:
    """Return the scale factors that eager PyTorch really applies.

    At some sizes it ignores the given factor, and uses the output size divided by the input size.
    """
    if not factors or not all(isinstance(size, int) for size in x.shape[2:]):
        return factors
    axes = [
        (size, int(size * factor), factor)
        for size, factor in zip(x.shape[2:], factors, strict=True)
    ]
    ratios: tuple[int, ...] = (1,)
    if op is aten.upsample_nearest2d.vec:
        ratios = (1, 2) if sum(new for _, new, _ in axes) <= 128 else ()
    return [new / old if new / old in ratios else factor for old, new, factor in axes]


def _with_applied_factors(op: Any, x: Tensor, *rest: Any) -> Any:
    *others, factors = rest
    applied = applied_factors(op, x, factors)
    return NotImplemented if applied == factors else op(x, *others, applied)


for _op in (
    aten.upsample_nearest2d.vec,
    aten.upsample_trilinear3d.vec,
    aten.upsample_bilinear2d.vec,
    aten._upsample_bilinear2d_aa.vec,
):
    decomposes(_op)(functools.partial(_with_applied_factors, _op))


def _in_two_dimensions(op: Any, x: Tensor, size: Any, *rest: Any) -> Any:
    *flags, factors = rest
    if op is aten.upsample_nearest2d.vec and factors and factors[0] % 1:
        return NotImplemented  # the 2-D kernel might ignore this factor
    return op(x.unsqueeze(2), size and [1, *size], *flags, factors and [1.0, *factors]).squeeze(2)


def _by_size(op: Any, x: Tensor, size: Any, *rest: Any) -> Any:
    *flags, height_factor, width_factor = rest
    if height_factor is None and width_factor is None:
        return op(x, size, *flags, None)
    return NotImplemented


for _line, _plane in (
    (aten.upsample_nearest1d, aten.upsample_nearest2d),
    (aten.upsample_linear1d, aten.upsample_bilinear2d),
):
    decomposes(_line.vec)(functools.partial(_in_two_dimensions, _plane.vec))
    decomposes(_plane.default)(functools.partial(_by_size, _plane.vec))

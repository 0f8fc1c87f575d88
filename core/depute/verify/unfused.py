"""Simulates composite ops on hardware that runs them as primitive ops, each rounded to fp16.

PyTorch's fp16 kernels keep such an op's intermediate values in fp32, for 3 to 5 dB more SNR.
Only precision is simulated here, because a backend must keep these values within fp16's range.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from depute.graph.nodes import parameters

aten = torch.ops.aten


def _rounded(x: Tensor) -> Tensor:
    mantissa, exponent = torch.frexp(x)
    nearest = torch.ldexp(mantissa.half().float(), exponent)
    return nearest.where(nearest.isfinite(), x)


def _standardized(x: Tensor, rank: int, eps: float, centered: bool = True) -> Tensor:
    dims = tuple(range(-rank, 0))
    if centered:
        # The second pass removes the error that rounding the first mean leaves.
        for _ in range(2):
            x = _rounded(x - _rounded(x.mean(dims, keepdim=True)))
    power = _rounded(_rounded(x * x).mean(dims, keepdim=True))
    return _rounded(x * _rounded(_rounded(power + eps).rsqrt()))


def _affine(x: Tensor, weight: Any, bias: Any, more_dims: int = 0) -> Tensor:
    index = (..., *[None] * more_dims)
    x = x if weight is None else _rounded(x * weight[index])
    return x if bias is None else x + bias[index]


def _layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, eps: float, _: bool) -> Tensor:
    return _affine(_standardized(x, len(shape), eps), weight, bias)


def _rms_norm(x: Tensor, shape: Any, weight: Any, eps: float | None) -> Tensor:
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    return _affine(_standardized(x, len(shape), eps, centered=False), weight, None)


def _group_norm(x: Tensor, groups: int, weight: Any, bias: Any, eps: float, _: bool) -> Tensor:
    rows = _standardized(x.reshape(len(x), groups, -1), 1, eps)
    return _affine(rows.reshape(x.shape), weight, bias, x.dim() - 2)


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Any, *settings: Any) -> Tensor:
    _, is_causal, scale, enable_gqa = settings
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = _rounded(query @ key.mT) * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.where(torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf)
    if mask is not None and mask.dtype == torch.bool:
        scores = scores.where(mask, -math.inf)
    elif mask is not None:
        # Subtract each mask row's maximum, which does not change the softmax. Keep a huge maximum,
        # since adding it rounds the scores away and so does change the result.
        top = mask.amax(-1, keepdim=True)
        scores = _rounded(scores + (mask - top.where(top.abs() < 2**16, 0)))
    weights = scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
    return _rounded(weights) @ value


def _with_fp16_scalar(op: Any) -> Callable[..., Any]:
    def formula(x: Tensor, y: Any, *alpha: Any) -> Any:
        if isinstance(y, (int, float)):
            y = float(_rounded(torch.tensor(y, dtype=torch.float32)))
        return op(x, y, alpha=alpha[0]) if alpha else op(x, y)

    return formula


_FORMULAS: dict[Any, Callable[..., Any]] = {
    aten.layer_norm.default: _layer_norm,
    aten.rms_norm.default: _rms_norm,
    aten.group_norm.default: _group_norm,
    aten.scaled_dot_product_attention.default: _attention,
    aten.gelu.default: lambda x, _: aten.gelu(x, approximate="tanh"),
    aten.silu.default: lambda x: x * _rounded(x.sigmoid()),
    **{op: _with_fp16_scalar(op) for op in (aten.add.Tensor, aten.sub.Tensor, aten.rsub.Scalar)},
    **{op: _with_fp16_scalar(op) for op in (aten.mul.Tensor, aten.div.Tensor)},
}


def unfused_result(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], unfused: bool | Sequence[Any] = True
) -> Tensor | None:
    """Compute an fp32 op in steps that are each rounded to fp16, except for the last.

    `unfused` lists the ops to treat this way, or is a bool for all ops. Returns None for any other
    op, and for one that has no formula here.
    """
    if not (unfused if isinstance(unfused, bool) else op in unfused):
        return None
    if op not in _FORMULAS or getattr(args[0], "dtype", None) != torch.float32:
        return None
    rest = (kwargs.get(p.name, p.default) for p in parameters(op)[len(args) :])
    result: Tensor = _FORMULAS[op](*args, *rest).contiguous()
    return result

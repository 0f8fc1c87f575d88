"""Matmuls, attention and norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name
from depute.partitioners import Attention, Call, Norm, Operand
from depute.plugins import Unsupported
from depute_mps.builder import MlxBuilder
from depute_mps.rotary import ROPE
from depute_mps.rules.elementwise import rsqrt
from depute_mps.rules.table import finished, floating, rule, rules, static
from depute_mps.values import Value, arange, constant, where


@rule("matmul mm bmm mv dot")
def matmul(g: MlxBuilder, a: Value, b: Value) -> Value:
    return Value("matmul", [floating(a), b])


@rule("addmm baddbmm")
def addmm(g: MlxBuilder, x: Value, a: Value, b: Value, *, beta: Any, alpha: Any) -> Value:
    # With a beta of 0, PyTorch ignores x, even if x holds NaN.
    x = x if beta else constant(torch.zeros((), dtype=a.dtype))
    return Value("addmm", [x, floating(a), b], reals=static((alpha, beta), "alpha and beta"))


@rule("linear")
def linear(g: MlxBuilder, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank != 2 or (bias and bias.rank > 1):
        raise Unsupported(f"its weight is {weight} and its bias {bias}, not a matrix and a vector")
    rows = floating(x).reshape((math.prod(x.shape[:-1]), x.shape[-1]))
    factors = [rows, weight.permute((1, 0))]
    y = Value("addmm", [bias, *factors], reals=(1, 1)) if bias else Value("matmul", factors)
    return y.reshape((*x.shape[:-1], weight.shape[0]))


def _with_heads(x: Value, batch: Sequence[Any]) -> Value:
    """Reshape to [batch, heads, length, head size]."""
    tail = (1, 1, 1, *x.shape)[-3:]
    return x.broadcast((*batch, *tail)).reshape((math.prod(batch), *tail))


@rule("scaled_dot_product_attention")
def attention(g: MlxBuilder, q: Value, k: Value, v: Value, *args: Any, **kwargs: Any) -> Value:
    a = Attention.of(args, kwargs)
    mask, is_causal, scale = a.mask, a.is_causal, a.scale
    batch, (length, head_size), keys = q.shape[:-3], q.shape[-2:], k.shape[-2]
    grouped = a.enable_gqa or q.shape[:-2] == k.shape[:-2]
    if k.shape[:-2] != v.shape[:-2] or k.shape[:-3] != batch or q.rank != k.rank or not grouped:
        raise Unsupported(f"it broadcasts among {q}, {k} and {v}")
    if mask and (mask.dtype not in (torch.bool, q.dtype) or mask.rank > q.rank):
        raise Unsupported(f"its mask, {mask}, has more dims or a wider dtype than its queries")
    if scale is None:
        scale = max(*static([head_size], "the size of its heads"), 1) ** -0.5
    if is_causal and length != keys:
        # MLX aligns a causal mask at the bottom right, but PyTorch aligns it at the top left.
        mask = (arange(keys) <= arange(length).reshape((length, 1))).shaped((length, keys))
        is_causal = False
    tensors = [_with_heads(x, batch) for x in (q, k, v)]
    if mask:
        tensors.append(mask := mask if len(batch) <= 1 else _with_heads(mask, batch))
    y = Value("attention", tensors, [is_causal], static([scale], "its scale"))
    if mask:
        # A query that sees no key gives zeros.
        seen = mask if mask.dtype == torch.bool else mask.ne(-math.inf)
        y = where(seen.reduce("any", range(mask.rank)[-1:]), y, 0)
    return y if q.rank == 4 else y.reshape((*q.shape[:-1], v.shape[-1]))


@rule(ROPE)
def rope(g: MlxBuilder, x: Value, positions: Value, axes: list[int], periods: Any) -> Value:
    """MLX takes one start position per batch item, so make each position its own batch item."""
    heads = [axis for axis in range(x.rank - 1) if axis not in axes]
    order = [*axes, *heads, x.rank - 1]
    count, head_count = (math.prod(x.shape[axis] for axis in group) for group in (axes, heads))
    rows = x.permute(order).reshape((count, head_count, 1, x.shape[-1])).wide()
    offsets = positions.reshape([count]).to(torch.int32)
    y = Value("rope", [rows, offsets, constant(torch.tensor(periods))], [x.shape[-1]])
    back = [order.index(axis) for axis in range(x.rank)]
    return y.reshape([x.shape[axis] for axis in order]).permute(back)


def _fused_norm(op: str, x: Value, dims: int, eps: float, *affine: Value | None) -> Value:
    size = math.prod(x.shape[x.rank - dims :])
    rows = floating(x).wide().reshape((*x.shape[: x.rank - dims], size))
    terms = [term.wide().reshape([size]) for term in affine if term]
    if affine and not affine[0] and terms:
        return (Value(op, [rows], reals=[eps]) + terms[0]).reshape(x.shape)
    return Value(op, [rows, *terms], reals=[eps]).shaped(rows.shape).reshape(x.shape)


@rule("layer_norm rms_norm", derived="native_layer_norm")
def norm(g: MlxBuilder, x: Value, *args: Any) -> Value:
    n = Norm.of(g, x, args)
    op = "layer_norm" if n.centered else "rms_norm"
    return _fused_norm(op, x, len(n.dims), n.eps, n.weight, n.bias)


@rules.pattern("pow.Tensor_Scalar mul.Tensor", "mean.dim", "add.Tensor", "rsqrt", "mul.Tensor")
def spelled_out_rms_norm(g: MlxBuilder, *calls: Call) -> Any:
    """`x * rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)`, as most language models write it."""
    square, average, add, _, multiply = calls
    x, second = square.args.values()
    wanted = x if base_name(square.node) == "mul" else 2
    if not isinstance(x, Operand) or x.rank == 0 or second != wanted:
        raise Unsupported("it is no square")
    is_norm = average.args["dim"] in ([-1], [x.rank - 1]) and average.args["keepdim"]
    is_norm &= isinstance(add.args["other"], float) and add.args["alpha"] == 1
    is_norm &= x in multiply.args.values() and x.dtype == average.result.dtype == g.result.dtype
    if not is_norm:
        raise Unsupported("it is no RMS norm")
    return finished(g, _fused_norm("rms_norm", g.lowered(x), 1, add.args["other"]))


def _by_channel(x: Value, term: Value) -> Value:
    return term.wide().reshape((*term.shape, *(1,) * (x.rank - 2)))


def _affine(x: Value, y: Value, weight: Value | None, bias: Value | None) -> list[Value]:
    y = y * _by_channel(x, weight) if weight else y
    return [y + _by_channel(x, bias) if bias else y]


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    g: MlxBuilder, x: Value, weight: Any, bias: Any, centre: Value, variance: Value, *rest: float
) -> list[Value]:
    _momentum, eps = rest
    y = (x.wide() - _by_channel(x, centre)) * rsqrt(_by_channel(x, variance) + eps)
    return _affine(x, y, weight, bias)


@rule("native_group_norm")
def group_norm(g: MlxBuilder, x: Value, weight: Any, bias: Any, *rest: Any) -> list[Value]:
    *_sizes, groups, eps = rest
    rows = x.reshape((x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    return _affine(x, _fused_norm("layer_norm", rows, 1, eps).reshape(x.shape), weight, bias)

"""Matmuls and norms."""

from typing import Any

import torch

from depute.graph import base_name
from depute.partitioners import Norm, Operand, affine_terms
from depute.plugins import Unsupported
from depute_coreml import compression
from depute_coreml.builder import FP16, MilBuilder
from depute_coreml.rules.elementwise import scaled
from depute_coreml.rules.reduction import reduce
from depute_coreml.rules.table import rule


def _is_stored(var: Any) -> bool:
    return bool(var.op and var.op.op_type.startswith("const"))


def _floats(x: Operand) -> Operand:
    if not x.dtype.is_floating_point:
        raise Unsupported(f"Core ML may compute a matmul of {x} in floating point")
    return x


@rule("linear")
def linear(g: MilBuilder, x: Operand, weight: Operand, bias: Operand | None) -> Any:
    if weight.rank != 2:
        raise Unsupported(f"its weight is {weight}, not a matrix")
    var, matrix = g.get(_floats(x)), compression.weight(g, weight)
    fused = bias if bias and bias.constant is not None and bias.shape == weight.shape[:1] else None
    if not _is_stored(matrix):
        var, fused = g.emit("matmul", x=var, y=matrix, transpose_y=True), None
    elif x.rank <= 3:
        var = g.emit("linear", x=var, weight=matrix, bias=fused)
    else:
        rows = g.reshape(var, [-1, weight.shape[1]])
        var = g.reshape(g.emit("linear", x=rows, weight=matrix, bias=fused), g.result.shape)
    return var if bias is fused else g.emit("add", x=var, y=bias)


@rule("matmul mm bmm mv dot")
def matmul(g: MilBuilder, x: Operand, y: Operand) -> Any:
    left, right = g.get(_floats(x)), compression.weight(g, y)
    left = left if x.rank > 1 else g.emit("expand_dims", x=left, axes=[0])
    right = right if y.rank > 1 else g.emit("expand_dims", x=right, axes=[1])
    result = g.emit("matmul", x=left, y=right)
    return result if min(x.rank, y.rank) > 1 else g.reshape(result, g.result.shape)


@rule("addmm baddbmm")
def addmm(g: MilBuilder, bias: Operand, x: Operand, y: Operand, *, beta: Any, alpha: Any) -> Any:
    result = g.cast(scaled(g, matmul(g, x, y), float(alpha)), g.real)
    term = g.cast(scaled(g, g.get(bias), float(beta)), g.real)
    return g.emit("add", x=result, y=term) if beta else result


def _normalized(g: MilBuilder, var: Any, count: int, eps: float, **affine: Any) -> Any:
    """Normalize the last `count` dims.

    In fp16, eps is raised so that it does not round to 0, which would give NaN for a constant row.
    """
    eps = max(eps, 2.0**-24) if g.real is FP16 else eps
    axes = list(range(var.rank - count, var.rank))
    return g.emit("layer_norm", x=var, axes=axes, epsilon=float(eps), **affine)


def _affine(g: MilBuilder, var: Any, n: Norm, rank: int = 0) -> Any:
    for op, term, shape in affine_terms(n.weight, n.bias, rank):
        var = g.emit(op, x=var, y=g.reshape(g.get(term), shape))
    return var


@rule("layer_norm group_norm instance_norm", derived="native_layer_norm")
def norm(g: MilBuilder, x: Operand, *args: Any) -> Any:
    n, var = Norm.of(g, x, args), g.get(x)
    if n.dims and all(term is None or term.constant is not None for term in (n.weight, n.bias)):
        return _normalized(g, var, len(n.dims), n.eps, gamma=n.weight, beta=n.bias)
    if base_name(g.node) == "group_norm":
        var = _normalized(g, g.reshape(var, (x.shape[0], n.groups, -1)), 1, n.eps)
        var = g.reshape(var, x.shape)
    else:
        var = _normalized(g, var, len(n.dims) or x.rank - 2, n.eps)
    return _affine(g, var, n, 0 if n.dims else x.rank)


@rule("rms_norm", precise=True)
def rms_norm(g: MilBuilder, x: Operand, *args: Any) -> Any:
    n = Norm.of(g, x, args)
    mean = reduce(g, "mean", g.emit("square", x=x), n.dims)
    return _affine(g, g.emit("mul", x=x, y=g.emit("rsqrt", x=mean, epsilon=float(n.eps))), n)


@rule("_native_batch_norm_legit_no_training")
def batch_norm(g: MilBuilder, x: Operand, *rest: Any) -> Any:
    *terms, _, eps = rest
    gain, shift, mean, variance = (x and x.require_constant("statistic").float() for x in terms)
    # A variance may lie outside fp16's range, so fold it into gamma.
    gain = (variance + eps).rsqrt() * (1 if gain is None else gain)
    var = g.emit(
        "batch_norm",
        x=x if x.rank > 2 else g.emit("expand_dims", x=x, axes=[2]),
        mean=g.const(mean),
        variance=g.const(torch.ones_like(mean)),
        gamma=g.const(gain),
        beta=None if shift is None else g.const(shift),
        epsilon=0.0,
    )
    return [var if x.rank > 2 else g.emit("squeeze", x=var, axes=[2])]

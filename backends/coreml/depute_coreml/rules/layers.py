"""Matrix products, attention and normalization."""

import math
from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_coreml import compression
from depute_coreml.builder import BOOL, FP16, MilBuilder
from depute_coreml.rules.elementwise import scaled
from depute_coreml.rules.reduction import inverse_rms, reduce
from depute_coreml.rules.table import rule


def _is_stored(var: Any) -> bool:
    return bool(var.op and var.op.op_type.startswith("const"))


def _floats(x: Operand) -> Operand:
    if not x.dtype.is_floating_point:
        raise Unsupported(f"Core ML may compute a product of {x} in floating point")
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
    product = g.emit("matmul", x=left, y=right)
    return product if min(x.rank, y.rank) > 1 else g.reshape(product, g.result.shape)


@rule("addmm baddbmm")
def addmm(g: MilBuilder, bias: Operand, x: Operand, y: Operand, *, beta: Any, alpha: Any) -> Any:
    product = g.cast(scaled(g, matmul(g, x, y), float(alpha)), g.real)
    term = g.cast(scaled(g, g.get(bias), float(beta)), g.real)
    return g.emit("add", x=product, y=term) if beta else product


@rule("scaled_dot_product_attention")
def attention(
    g: MilBuilder,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None,
    *,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Any:
    g.needs(18, "fused attention")
    if mask and is_causal:
        raise Unsupported("it is both masked and causal")
    query, key, value = g.get(q), _for_heads(g, k, q, enable_gqa), _for_heads(g, v, q, enable_gqa)
    # Core ML's scale is always PyTorch's default.
    if scale is not None and not math.isclose(factor := scale * int(q.shape[-1]) ** 0.5, 1):
        query = g.cast(scaled(g, query, factor), g.real)
    allowed = mask and g.get(mask)
    if is_causal:
        rows, columns = q.shape[-2], k.shape[-2]
        allowed = g.once(("causal", rows, columns), lambda: _causal(g, rows, columns))
    result = g.emit(
        "scaled_dot_product_attention", query=query, key=key, value=value, attn_mask=allowed
    )
    if mask is None:
        return result
    # For a row that is wholly masked, PyTorch gives zeros and Core ML's formula NaN.
    floor = 0.0 if mask.dtype == torch.bool else -math.inf
    highest = g.once(("highest", allowed), lambda: reduce(g, "max", g.cast(allowed, g.real), -1))
    is_masked = g.emit("equal", x=g.cast(highest, g.real), y=floor)
    return g.emit("select", cond=is_masked, a=0.0, b=result)


def _for_heads(g: MilBuilder, x: Operand, q: Operand, grouped: bool) -> Any:
    if x.shape[:-2] == q.shape[:-2]:
        return g.get(x)
    if not grouped or x.shape[:-3] != q.shape[:-3]:
        raise Unsupported(f"Core ML's attention does not broadcast {x} against {q}")
    outer, inner = x.shape[:-2], x.shape[-2:]
    copies = (*outer, int(q.shape[-3]) // int(x.shape[-3]), *inner)
    var = g.broadcast(g.emit("expand_dims", x=x, axes=[x.rank - 2]), (*outer, 1, *inner), copies)
    return g.reshape(var, (*q.shape[:-2], *inner))


def _causal(g: MilBuilder, rows: Any, columns: Any) -> Any:
    if isinstance(rows, int) and isinstance(columns, int):
        return g.const(torch.ones(rows, columns).tril(), BOOL)
    everything = g.emit("fill", shape=g.ints([rows, columns]), value=True)
    return g.emit("band_part", x=everything, lower=-1, upper=0)


def _normalized(g: MilBuilder, var: Any, count: int, eps: float, **affine: Any) -> Any:
    """Over the last dimensions. An epsilon that rounded to 0 would make NaN of a constant row."""
    eps = max(eps, 2.0**-24) if g.real is FP16 else eps
    axes = list(range(var.rank - count, var.rank))
    return g.emit("layer_norm", x=var, axes=axes, epsilon=float(eps), **affine)


def _affine(g: MilBuilder, var: Any, weight: Any, bias: Any, trailing: int = 0) -> Any:
    for op, term in (("mul", weight), ("add", bias)):
        if term is not None:
            var = g.emit(op, x=var, y=g.reshape(g.get(term), (*term.shape, *(1,) * trailing)))
    return var


@rule("layer_norm")
def layer_norm(g: MilBuilder, x: Operand, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    if all(term is None or term.constant is not None for term in (weight, bias)):
        return _normalized(g, g.get(x), len(shape), eps, gamma=weight, beta=bias)
    return _affine(g, _normalized(g, g.get(x), len(shape), eps), weight, bias)


@rule("native_layer_norm")
def native_layer_norm(g: MilBuilder, *args: Any) -> Any:
    return [layer_norm(g, *args)]


@rule("group_norm")
def group_norm(g: MilBuilder, x: Operand, groups: Any, *rest: Any) -> Any:
    weight, bias, eps, _ = rest
    var = _normalized(g, g.reshape(g.get(x), (x.shape[0], groups, -1)), 1, eps)
    return _affine(g, g.reshape(var, x.shape), weight, bias, x.rank - 2)


@rule("instance_norm")
def instance_norm(g: MilBuilder, x: Operand, weight: Any, bias: Any, *rest: Any) -> Any:
    mean, _, uses_input, _, eps, _ = rest
    if mean is not None or not uses_input:
        raise Unsupported("it has running statistics")
    return _affine(g, _normalized(g, g.get(x), x.rank - 2, eps), weight, bias, x.rank - 2)


@rule("rms_norm", precise=True)
def rms_norm(g: MilBuilder, x: Operand, shape: Any, weight: Any, eps: float) -> Any:
    var = g.emit("mul", x=x, y=inverse_rms(g, x, range(-len(shape), 0), True, eps))
    return _affine(g, var, weight, None)


@rule("_native_batch_norm_legit_no_training")
def batch_norm(g: MilBuilder, x: Operand, *rest: Any) -> Any:
    *terms, _, eps = rest
    gain, shift, mean, variance = (x and x.require_constant("statistic").float() for x in terms)
    # A variance may lie outside fp16's range, so it goes into the gain.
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

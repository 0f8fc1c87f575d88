"""Convolutions, linear layers, matmuls and attention."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from depute.graph import Window, window_of
from depute.partitioners import Attention
from depute.plugins import Unsupported
from depute_arm import fixed, maths
from depute_arm.builder import TosaBuilder
from depute_arm.maths import add, matmul, mul, select, sub, wide
from depute_arm.rules.table import rule
from depute_arm.tosa import MAX_KERNEL, Tensor, constant
from depute_arm.values import Value, apply, concatenate, literal

Sizes = Sequence[int]


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def fit_windows(x: Value, w: Window) -> tuple[Value, list[int]]:
    """Return `x` and its padding, cropped so that the last window ends exactly at the edge.

    TOSA does not allow leftover elements after the last window.
    """
    if max(*w.spans, *w.stride, *w.before) > MAX_KERNEL:
        raise Unsupported(f"its kernel, stride or padding is over TOSA's limit of {MAX_KERNEL}")
    pads = []
    for dim, before in enumerate(w.before):
        size = x.shape[2 + dim] + min(w.overhang(dim), 0)
        if size < 1:
            raise Unsupported("it reads only padding")
        x = x.narrow(2 + dim, 0, size)
        pads += [before, max(w.overhang(dim), 0)]
    return x, pads


def convolve(
    op: str, x: Value, weight: Tensor, bias: Any, shape: Sizes, **attributes: Any
) -> Value:
    """Emit a convolution, and return its sums without requantizing them.

    `weight` has TOSA's dim order. `shape` is the result's shape, in PyTorch's dim order.
    """
    order, dtype = channels_last(x.rank), maths.sum_dtype(x)
    bias = bias if isinstance(bias, Tensor) else constant(bias, dtype)
    inputs = [x.stored(order), weight, bias, constant(x.zero, x.dtype), constant(0, weight.dtype)]
    sizes = tuple(shape[dim] for dim in order)
    return Value(Tensor(op, dtype, sizes, inputs, {**attributes, "acc_type": dtype}), tuple(order))


def _layer(g: TosaBuilder, x: Value, weight: Value, bias: Any, op: str, **settings: Any) -> Value:
    """Convolve one group and requantize at once, so that Arm's Vela compiler can fuse the two."""
    channels = weight.shape[0]
    if op == "DEPTHWISE_CONV2D":
        kernel = weight.reshape(x.shape[1], -1, *weight.shape[2:]).stored([2, 3, 0, 1])
    else:
        kernel = weight.stored(channels_last(weight.rank))
    if not maths.is_quantized(x, weight):
        if not x.tensor.is_float:
            raise Unsupported(f"it is on {x.dtype}; floats or quantized tensors work")
        # Convolve in fp32. In fp16, TOSA would round the sum both before and after adding the bias.
        if kernel.dtype == "float16":
            kernel = Tensor("CAST", "float32", kernel.shape, [kernel])
        biases = wide(bias).stored() if bias else np.zeros(channels)
        return g.store(convolve(op, wide(x), kernel, biases, **settings))
    if not x.is_quantized or weight.dtype != "int8" or weight.zero or kernel.data is None:
        raise Unsupported("it needs a quantized input, and constant symmetric weights of 8 bits")
    if bias and bias.data is None:
        raise Unsupported("its bias is not a constant")
    if x.dtype == "int8" and "int4" in g.target.features and weight.absmax <= 7:
        kernel = constant(kernel.data, "int4")
    scale = x.scale * np.broadcast_to(weight.scale, channels)
    bias_scale = 1.0 if not bias or bias.scale is None else bias.scale
    reals = (bias.data.astype(float) - bias.zero) * bias_scale if bias else 0
    integers = np.rint(reals / scale)
    if not (largest := np.abs(integers).max()) < (2**30 if x.dtype == "int8" else 2**39):
        raise Unsupported(f"its quantized bias, {largest:.3g}, is too large for its accumulator")
    absmax = x.absmax * weight.absmax * math.prod(weight.shape[1:]) + largest
    return g.store(maths.summed(convolve(op, x, kernel, integers, **settings), scale, absmax))


def _channels(x: Value, start: int, count: int) -> Value:
    """Slice the output channels of a weight or a bias, with their scales as a vector."""
    scale = x.scale
    if isinstance(scale, np.ndarray):
        if not scale.size == len(scale) == x.shape[0]:
            raise Unsupported("its weights need one scale, or one for each output channel")
        scale = scale.ravel()[start : start + count]
    return replace(x.narrow(0, start, count), scale=scale)


@rule("convolution conv1d conv2d conv3d conv1d.padding conv2d.padding", weighted=True)
@rule("conv3d.padding conv_transpose1d conv_transpose2d.input", weighted=True)
def convolution(g: TosaBuilder, x: Value, weight: Value, bias: Value | None, *_: Any) -> Value:
    w = window_of(g.node)
    x = x.with_rank(weight.rank)
    if w.dims == 1:
        w = w.as_2d()
        x, weight = (v.reshape(*v.shape[:2], 1, -1) for v in (x, weight))
    stride, dilation, spans, before = map(list, (w.stride, w.dilation, w.spans, w.before))
    groups, channels, counts = w.groups, w.result_shape[1], list(w.result_shape[2:])
    settings: dict[str, Any] = {"stride": stride}
    if w.transposed:
        op, weight = "TRANSPOSE_CONV2D", _transposed_weight(weight, groups, dilation, spans)
        full = (np.array(x.shape[2:]) - 1) * stride + spans
        sides = np.stack([np.negative(before), counts - full + before], 1)
        if (sides <= -np.array(spans)[:, None]).any():
            raise Unsupported("its padding is as large as its kernel")
        settings["out_pad"] = sides.ravel().tolist()
    else:
        x, settings["pad"] = fit_windows(x, w)
        op, settings["dilation"] = f"CONV{x.rank - 2}D", dilation
        if op == "CONV2D" and groups == x.shape[1] > 1:
            op, groups = "DEPTHWISE_CONV2D", 1
    inputs, outputs = x.shape[1] // groups, channels // groups
    parts = [
        _layer(
            *(g, x.narrow(1, group * inputs, inputs), _channels(weight, group * outputs, outputs)),
            *(bias and _channels(bias, group * outputs, outputs), op),
            shape=(x.shape[0], outputs, *counts),
            **settings,
        )
        for group in range(groups)
    ]
    return g.as_result(concatenate(parts, 1))


def _transposed_weight(weight: Value, groups: int, dilation: Sizes, spans: Sizes) -> Value:
    """Move the output channels first, and expand any dilation into zeros."""
    if weight.rank != 4 or weight.data is None:
        raise Unsupported("a transposed convolution needs constant weights, and 1 or 2 dims")
    inputs, outputs, *_ = weight.shape
    spread = np.zeros((inputs, outputs, *spans), weight.data.dtype)
    spread[..., :: dilation[0], :: dilation[1]] = weight.data
    turned = spread.reshape(groups, -1, outputs, *spans).swapaxes(1, 2)
    kernel = literal(turned.reshape(groups * outputs, -1, *spans), weight.dtype)
    scale = weight.scale
    if isinstance(scale, np.ndarray):
        scale = np.concatenate([scale.swapaxes(0, 1)] * groups)
    return replace(weight, tensor=kernel.tensor, order=kernel.order, scale=scale)


@rule("linear", weighted=True)
def linear(g: TosaBuilder, x: Value, weight: Value, bias: Value | None) -> Value:
    channels = weight.shape[0]
    if weight.rank != 2 or (bias and bias.shape != (channels,)):
        raise Unsupported("it needs a matrix of weights, and a bias for each output")
    rows = x.reshape(1, 1, -1, x.shape[-1]).permuted([0, 3, 1, 2])
    weight = _channels(weight, 0, channels).reshape(*weight.shape, 1, 1)
    settings = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
    shape = (1, channels, 1, rows.shape[3])
    bias = bias and _channels(bias, 0, channels)
    return _layer(g, rows, weight, bias, "CONV2D", shape=shape, **settings).permuted([0, 2, 3, 1])


@rule("matmul mm bmm mv dot")
def matmul_rule(g: TosaBuilder, x: Value, y: Value) -> Value:
    return matmul(x.with_rank(max(x.rank, 2)), y if y.rank > 1 else y.reshape(-1, 1))


@rule("addmm baddbmm")
def addmm(g: TosaBuilder, z: Value, x: Value, y: Value, *, beta: Any, alpha: Any) -> Value:
    return add(mul(matmul(x, y), alpha), mul(z, beta) if beta else None)


@rule("scaled_dot_product_attention")
def attention(g: TosaBuilder, q: Value, k: Value, v: Value, *args: Any, **kwargs: Any) -> Value:
    a = Attention.of(args, kwargs)
    if a.enable_gqa:
        k, v = (_for_each_head(x, q.shape[-3]) for x in (k, v))
    scores = mul(matmul(q, k.permuted([*range(k.rank - 2), -1, -2])), a.factor(q.shape[-1]))
    mask = literal(np.tri(*scores.shape[-2:]), "bool") if a.is_causal else a.mask
    if mask and mask.dtype != "bool":
        scores = add(scores, mask)
    hides = mask if mask and mask.dtype == "bool" else None
    if scores.is_quantized:
        # An error of this size in the weights changes the result by at most one LSB.
        lsb = g.result.quantization.scale / (v.absmax * v.scale)
        return _weighted_sum(_integer_weights(scores, hides, g.bits, 3 * lsb), v, lsb)
    scores = select(hides, scores, -math.inf) if hides else scores
    weights = maths.softmax(scores, -1, g.bits)
    if a.mask:
        # PyTorch gives zeros for a row that is fully masked.
        weights = select(apply("EQUAL", scores.reduce("MAX", [-1]), -math.inf), 0, weights)
    return matmul(weights, wide(v))


def _for_each_head(x: Value, heads: int) -> Value:
    *batch, kv_heads, length, width = x.shape
    rows = x.reshape(-1, 1, length, width).tile([1, heads // kv_heads, 1, 1])
    return rows.reshape(*batch, heads, length, width)


def _integer_weights(scores: Value, mask: Value | None, bits: int, allowed: float) -> Value:
    """Return the softmax of the visible scores. Decline if its error could exceed `allowed`."""
    keep = mask and fixed.scaled(mask.cast("int32"), 1.0, 1)
    if keep:
        hidden = fixed.scaled(apply("SUB", 1, keep), 2 * scores.absmax * scores.scale + 30, 1)
        scores = sub(scores, hidden)
    # The scores keep about 28 bits of their worst-case bound, which outliers in q and k inflate.
    if (bound := scores.absmax * scores.scale) / 2**28 > allowed:
        raise Unsupported(f"its scores may reach {bound:.3g}, so int32 holds them too coarsely")
    return mul(maths.softmax(scores, -1, bits), keep)


def _weighted_sum(weights: Value, v: Value, total_error: float) -> Value:
    """Multiply attention weights by `v`, keeping each row's rounding errors within `total_error`.

    MATMUL needs both inputs in v's dtype, which is too coarse for the weights. So this splits the
    weights into digits, each holding the rounding error of the one before, and adds their products.
    """
    digit, largest = np.iinfo(v.dtype).max, v.absmax * v.scale
    # The weights of all keys may round the same way, so their errors can add up.
    allowed = total_error / v.shape[-2]
    if allowed < 2**-30:
        raise Unsupported(f"its {v.shape[-2]} keys need weights more precise than int32 can hold")
    # Keep 28 bits, at a scale that divides the first digit's, so that subtracting it is exact.
    rest = fixed.rescale(weights, (digit + 1) / digit / 2**28)
    part = fixed.rescale(rest, 1 / digit, v.dtype)
    result = matmul(part, v)
    # Tighten the bound: the weights sum to 1, and rounding at most doubles each weight.
    result = fixed.scaled(result, result.scale, min(2.1 * largest / result.scale, result.absmax))
    while part.scale / 2 > allowed:
        rest = sub(rest, fixed.rescale(part, rest.scale))
        rest = fixed.scaled(rest, rest.scale, part.scale / rest.scale)
        part = fixed.rescale(rest, part.scale / 2 / digit, v.dtype)
        result = add(result, matmul(part, v))
    return result

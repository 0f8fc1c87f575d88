"""Pooling and resizing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from depute.graph import Window, window_of
from depute.plugins import Unsupported
from depute_arm import fixed, maths
from depute_arm.builder import TosaBuilder
from depute_arm.rules.layers import channels_last, convolve, fit_windows
from depute_arm.rules.table import rule
from depute_arm.tosa import Tensor, constant
from depute_arm.values import Value, literal, take

Sizes = Sequence[int]
# The largest kernel height or width that an Ethos-U can convolve with.
_LONGEST_KERNEL = 64


def _as_image(g: TosaBuilder, x: Value) -> tuple[Value, list[int], int]:
    """Return x with rank 4, the result's height and width, and the op's count of spatial dims."""
    if "1d" in str(g.node.target):
        return x.reshape(-1, x.shape[-2], 1, x.shape[-1]), [1, g.shape[-1]], 1
    return x.with_rank(4), list(g.shape[-2:]), 2


@rule("max_pool1d max_pool2d")
def max_pool(g: TosaBuilder, x: Value, *_: Any) -> Value:
    if x.dtype == "int32":
        raise Unsupported("TOSA's MAX_POOL2D has no int32")
    w = window_of(g.node).without("dilation").as_2d()
    x, pad = fit_windows(x.reshape(*w.input_shape), w)
    settings: Any = {"kernel": list(w.kernel), "stride": list(w.stride), "pad": pad}
    return x.with_order(channels_last(4)).then("MAX_POOL2D", w.result_shape, **settings)


@rule("avg_pool1d avg_pool2d")
def avg_pool(g: TosaBuilder, x: Value, *_: Any) -> Value:
    w = window_of(g.node).as_2d()
    settings = w.kernel, w.stride, w.before, w.ceil_mode, w.count_include_pad
    # Run PyTorch on ones to learn the divisor of each window.
    ones = torch.ones(1, *w.input_shape[2:], dtype=torch.float64)
    means, sums = (F.avg_pool2d(ones, *settings, n) for n in (w.divisor_override, 1))
    return _window_means(x, w, (means / sums).numpy())


@rule("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d")
def adaptive_avg_pool(g: TosaBuilder, x: Value, size: Any) -> Value:
    w = window_of(g.node).as_2d()
    if w.result_shape[2:] == (1, 1) and max(w.kernel) > _LONGEST_KERNEL:
        return maths.mean(x.reshape(*w.input_shape), [2, 3])
    return _window_means(x, w, np.array(1 / math.prod(w.kernel)))


def _window_means(x: Value, w: Window, factors: np.ndarray) -> Value:
    kernel, shape, area = list(w.kernel), w.result_shape, math.prod(w.kernel)
    stride = [s if count > 1 else 1 for s, count in zip(w.stride, shape[2:], strict=True)]
    x, pad = fit_windows(x.reshape(*w.input_shape), replace(w, stride=tuple(stride)))
    if x.is_quantized:
        # Sum with a depthwise convolution by ones. AVG_POOL2D would round to the input's scale,
        # which may be far coarser than the result's.
        ones, zeros = constant(np.ones((*kernel, shape[1], 1)), "int8"), np.zeros(shape[1])
        settings: Any = {"pad": pad, "stride": stride, "dilation": [1, 1]}
        sums = convolve("DEPTHWISE_CONV2D", x, ones, zeros, shape, **settings)
        x = maths.summed(sums, x.scale, x.absmax * area)
        x = fixed.widen(x) if x.dtype == "int48" else x
    elif x.tensor.is_float:
        x = x.with_order(channels_last(4)).pad([(0, 0), (0, 0), pad[:2], pad[2:]], 0)
        zero, factors = constant(0, x.dtype), factors * area
        settings = {"kernel": kernel, "stride": stride, "pad": [0] * 4, "acc_type": "float32"}
        x = x.then("AVG_POOL2D", shape, zero, zero, **settings)
    else:
        raise Unsupported(f"it is on {x.dtype}; floats or quantized tensors work")
    same = np.allclose(factors, first := float(factors.flat[0]), atol=0)
    return maths.mul(x, first if same else literal(factors, "float32"))


@rule("upsample_nearest1d.vec upsample_nearest2d.vec")
def nearest(g: TosaBuilder, x: Value, size: Any, factors: Any) -> Value:
    x, counts, dims = _as_image(g, x)
    # Run PyTorch on the pixels' indices to learn the source of each output pixel.
    places = torch.arange(math.prod(x.shape[2:]), dtype=torch.float64).view(1, 1, *x.shape[-dims:])
    picks = g.node.target(places, size, factors).view(counts).long().numpy()
    rows, columns = picks[:, 0] // x.shape[3], picks[0] % x.shape[3]
    times = [new // old for new, old in zip(counts, x.shape[2:], strict=True)]
    repeats = all(
        np.array_equal(picked, np.arange(length).repeat(count))
        for picked, length, count in zip((rows, columns), x.shape[2:], times, strict=True)
    )
    if not repeats:
        return take(take(x, 2, rows.tolist()), 3, columns.tolist())
    # The Ethos-U55's RESIZE supports only these factors.
    if times in ([2, 2], [4, 4], [8, 8]) and x.shape[0] == 1 and x.dtype not in ("bool", "int32"):
        return _resize(x, counts, [Fraction(times[0])] * 2, "NEAREST", corners=False)
    batch, channels, _, width = x.shape
    x = x.permuted(channels_last(4)).reshape(-1, 1, width, 1, channels)
    return x.tile([1, times[0], 1, times[1], 1]).reshape(batch, *counts, -1).permuted([0, 3, 1, 2])


@rule("upsample_linear1d.vec upsample_bilinear2d.vec")
def bilinear(g: TosaBuilder, x: Value, size: Any, corners: bool, factors: Any) -> Value:
    x, counts, _ = _as_image(g, x)
    ratios = []
    for old, new, factor in zip(x.shape[2:], counts, [0, 0, *(factors or ())][-2:], strict=True):
        if corners and min(old, new) == 1 and old != new:
            raise Unsupported("it aligns corners, and a side is 1")
        ratio = Fraction(new - corners, old - corners) if old != new else Fraction(1)
        ratios.append(Fraction(str(factor)) if factor and not corners and old != new else ratio)
    sums = _resize(maths.wide(x), counts, ratios, "BILINEAR", corners)
    if not x.is_quantized:
        return sums
    # The interpolation weights sum to `whole`. Dividing by `whole` keeps the input's zero point.
    whole = math.prod(sums.tensor.inputs[1].data[::2].tolist())
    sums = maths.summed(sums, 1 / whole, np.iinfo(x.dtype).max * whole)
    q = g.result.quantization
    if (q.scale, q.zero_point) == (x.scale, x.zero):
        return replace(x, tensor=fixed.rescale(sums, 1.0, x.dtype).tensor, order=sums.order)
    return maths.mul(maths.sub(fixed.widen(sums), x.zero), x.scale)


def _resize(x: Value, counts: Sizes, ratios: list[Fraction], mode: str, corners: bool) -> Value:
    scale, offset, border = [], [], []
    for old, new, ratio in zip(x.shape[2:], counts, ratios, strict=True):
        # With half-pixel centers the offset may be 1/2, so double the numerator and denominator.
        halves = 1 if corners or (ratio.denominator - ratio.numerator) % 2 == 0 else 2
        top, bottom = halves * ratio.numerator, halves * ratio.denominator
        scale += [top, bottom]
        offset.append(0 if corners else (bottom - top) // 2)
        border.append((new - 1) * bottom - (old - 1) * top + offset[-1])
        if top > 2048 or not 1 / 16 < ratio <= 256 or max(old, new) >= 16384 or border[-1] >= top:
            raise Unsupported(f"TOSA's RESIZE cannot scale {old} by {ratio}")
    order, settings = channels_last(4), (constant(v, "shape") for v in (scale, offset, border))
    dtype = x.dtype if mode == "NEAREST" else maths.sum_dtype(x)
    shape = (x.shape[0], *counts, x.shape[1])
    resized = Tensor("RESIZE", dtype, shape, [x.stored(order), *settings], {"mode": mode})
    return replace(x, tensor=resized, order=tuple(order))

"""Convolutions, pooling and resizing, which TFLite runs channels last.

The limits on windows are those that MediaTek publishes for its NPU, the MDLA 2.0.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch

from depute.graph import Window, base_name, window_of
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import MAX_SIDE, Tensor
from depute_mediatek.rules.movement import joined, padded, sliced
from depute_mediatek.rules.reduction import reduce
from depute_mediatek.rules.table import rule
from depute_mediatek.rules.weights import Weights

_NHWC = (0, 2, 3, 1)
_SAME, _VALID = 0, 1
_MOST_GROUPS = 64


def _require(what: str, values: Sequence[int], allowed: Collection[int]) -> None:
    if any(value not in allowed for value in values):
        span = f"{min(allowed)} to {max(allowed)}" if isinstance(allowed, range) else list(allowed)
        raise Unsupported(f"its {what} is {list(values)}, and the MDLA takes {span}")


def _images(g: TfliteBuilder, x: Operand, nchw: Sequence[int]) -> Tensor:
    return g.in_order(g.reshaped(x.value, nchw), _NHWC)


def _result(g: TfliteBuilder, images: Tensor) -> Value:
    return g.reshaped(Value(images, _NHWC), g.result.shape)


def _padding_for(w: Window) -> tuple[list[Any], bool]:
    """Return the padding that the windows need, and whether TFLite's SAME padding equals it."""
    pads, same = [], True
    for dim, first in enumerate(w.before):
        size, side = w.input_shape[2 + dim], w.result_shape[2 + dim]
        pads.append((first, max(w.overhang(dim), 0)))
        total = max(first + w.overhang(dim), 0)
        same &= side == -(-size // w.stride[dim]) and first == total // 2 <= 15
    return [(0, 0), *pads, (0, 0)], same and any(map(any, pads))


def _convolve(g: TfliteBuilder, x: Operand, weight: Operand, bias: Any, w: Window) -> Value:
    images, sides = _images(g, x, w.input_shape), w.result_shape[2:]
    kernel, stride, dilation, groups = w.kernel, w.stride, w.dilation, w.groups
    channels, is_depthwise = images.shape[3], groups > 1 and weight.shape[1] == 1
    _require("filter", kernel, range(1, 9 if is_depthwise else 17))
    _require("stride", stride, (1, 2, 3, 4) if is_depthwise else (1, 2, 3, 4, 8))
    _require("dilation", dilation, (1, 2, 4, 8))
    if max(dilation) > 1:
        _require("stride, with a dilation,", stride, (1,))
    most = 8194 if x.dtype == torch.int8 else 4095
    _require("count of input channels", [channels], range(1, most + 1))

    pads, same = _padding_for(w)
    images = images if same else padded(g, images, pads)
    weights = Weights.of(g, x, weight, bias, 0)
    weights.data = weights.data.unsqueeze(2) if weight.rank == 3 else weights.data
    options = {"padding": _SAME if same else _VALID, "strideH": stride[0], "strideW": stride[1]}
    options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    count = weight.shape[0]
    if is_depthwise:
        # LiteRT has no depthwise kernel for 4-bit weights with 16-bit inputs.
        inputs = [images, *weights.tensors(images, (1, 2, 3, 0), packs=x.dtype == torch.int8)]
        shape = (images.shape[0], *sides, count)
        options["depthMultiplier"] = count // groups
        return _result(g, g.compute("DEPTHWISE_CONV_2D", inputs, shape, **options))
    # The MDLA has no grouped convolution, so each group is a separate convolution.
    _require("count of groups", [groups], range(1, _MOST_GROUPS + 1))
    results, width, count = [], channels // groups, count // groups
    for i in range(groups):
        part = sliced(g, Value.of(images), {3: slice(i * width, (i + 1) * width)}).tensor
        inputs = [part, *weights.tensors(part, _NHWC, slice(i * count, (i + 1) * count))]
        shape = (part.shape[0], *sides, count)
        results.append(Value.of(g.compute("CONV_2D", inputs, shape, **options)))
    return _result(g, g.in_order(joined(g, results, 3)))


def _deconvolve(g: TfliteBuilder, x: Operand, weight: Operand, bias: Any, w: Window) -> Value:
    images, sides, stride = _images(g, x, w.input_shape), w.result_shape[2:], w.stride
    _require("filter", w.without("dilation", "groups").kernel, range(1, 17))
    full = [(n - 1) * s + k for n, s, k in zip(images.shape[1:3], stride, w.kernel, strict=True)]
    kept = [slice(p, p + side) for p, side in zip(w.before, sides, strict=True)]
    if any(part.stop > size for part, size in zip(kept, full, strict=True)):
        raise Unsupported("its output padding is larger than its padding")
    weights = Weights.of(g, x, weight, bias, 1)
    weights.data = weights.data.unsqueeze(2) if weight.rank == 3 else weights.data
    filters, biases = weights.tensors(images, _NHWC, packs=False)
    shape = [images.shape[0], *full, weight.shape[1]]
    options = {"padding": _VALID, "strideH": stride[0], "strideW": stride[1]}
    result = g.compute("TRANSPOSE_CONV", [shape, filters, images, biases], shape, **options)
    return _result(g, sliced(g, Value.of(result), dict(enumerate(kept, 1))).tensor)


@rule("convolution conv1d conv1d.padding conv2d conv2d.padding", quantized=True)
@rule("conv_transpose1d conv_transpose2d.input", quantized=True)
def convolution(g: TfliteBuilder, x: Operand, weight: Operand, bias: Any, *_: Any) -> Value:
    w = window_of(g.node).as_2d()
    return (_deconvolve if w.transposed else _convolve)(g, x, weight, bias, w)


def _pool(g: TfliteBuilder, code: str, x: Operand) -> Value:
    w = window_of(g.node).without("dilation", "divisor_override").as_2d()
    images, sides = _images(g, x, w.input_shape), w.result_shape[2:]
    kernel, stride, padding, counts_padding = w.kernel, w.stride, w.before, w.count_include_pad
    pads, same = _padding_for(w)
    _require("window's area", [math.prod(kernel)], range(1, MAX_SIDE + 1))
    if kernel != (1, 1) and (kernel != images.shape[1:3] or any(padding)):
        _require("window", kernel, range(1, 9))
        if any(s > k for s, k in zip(stride, kernel, strict=True)):
            raise Unsupported(f"its stride, {list(stride)}, is over its window, {list(kernel)}")
    # An average excludes TFLite's implicit padding, but includes the zeros of an explicit PAD.
    same &= not (counts_padding and any(padding))
    counted = [(0, 0), *((p, p) if counts_padding else (0, 0) for p in padding), (0, 0)]
    if not same and code == "AVERAGE_POOL_2D":
        if any(max(pad) > max(most) for pad, most in zip(pads, counted, strict=True)):
            raise Unsupported("its windows reach over padding that does not count toward the mean")
        images = padded(g, images, pads)
    elif not same:
        images = padded(g, images, pads, -math.inf)
    options = {"padding": _SAME if same else _VALID, "strideH": stride[0], "strideW": stride[1]}
    options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
    shape = (images.shape[0], *sides, images.shape[3])
    return _result(g, g.model.move(code, [images], shape, **options))


@rule("max_pool1d max_pool2d avg_pool1d avg_pool2d", quantized=True)
def pool(g: TfliteBuilder, x: Operand, *_: Any) -> Value:
    return _pool(g, "MAX_POOL_2D" if "max" in base_name(g.node) else "AVERAGE_POOL_2D", x)


@rule("adaptive_avg_pool1d adaptive_avg_pool2d", quantized=True)
def adaptive_avg_pool(g: TfliteBuilder, x: Operand, sides: Sequence[int]) -> Any:
    if set(sides) == {1}:
        return reduce(g, "MEAN", x.value, range(-len(sides), 0))
    return _pool(g, "AVERAGE_POOL_2D", x)


def _resize(g: TfliteBuilder, code: str, x: Operand, factors: Any, **options: bool) -> Value:
    dims, sides = x.rank - 2, (1, *g.result.shape[2:])[-2:]
    images = _images(g, x, (*x.shape[:2], *(1, *x.shape[2:])[-2:]))
    if factors and tuple(n * f for n, f in zip(x.shape[2:], factors, strict=True)) != sides[-dims:]:
        raise Unsupported(f"the scale factors {factors} do not give whole sizes; give `size`")
    shape = (images.shape[0], *sides, images.shape[3])
    return _result(g, g.model.move(code, [images, list(sides)], shape, **options))


@rule("upsample_nearest1d.vec upsample_nearest2d.vec", quantized=True)
def nearest(g: TfliteBuilder, x: Operand, sides: Any, factors: Any) -> Value:
    return _resize(g, "RESIZE_NEAREST_NEIGHBOR", x, factors)


@rule("upsample_linear1d.vec upsample_bilinear2d.vec")
def bilinear(g: TfliteBuilder, x: Operand, sides: Any, corners: bool, factors: Any) -> Value:
    options = {"alignCorners": corners, "halfPixelCenters": not corners}
    return _resize(g, "RESIZE_BILINEAR", x, None if corners else factors, **options)

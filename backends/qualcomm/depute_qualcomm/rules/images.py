"""Convolutions, pooling and resizing. One spatial dim is run as two, the first of size 1."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from depute.graph import arguments
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import OnnxBuilder, Value
from depute_qualcomm.rules.quantized import weight_and_bias
from depute_qualcomm.rules.table import as_result, aten, rule, rules


def _pair(given: Sequence[int], dims: int, first: int = 1) -> list[int]:
    return [first] * (2 - dims) + list(given) * (dims // len(given))


def _nchw(x: Operand, dims: int) -> list[int]:
    return [math.prod(x.shape[: -dims - 1]), x.shape[-dims - 1], *_pair(x.shape[-dims:], dims)]


def _result(g: OnnxBuilder, image: Value, dims: int) -> Value:
    return image if (dims, g.result.rank) == (2, 4) else g.reshape(image, g.result.shape)


_CONVOLUTIONS = (
    *(aten.conv1d.default, aten.conv1d.padding, aten.conv2d.default, aten.conv2d.padding),
    *(aten.conv_transpose1d.default, aten.conv_transpose2d.input, aten.convolution.default),
)


@rule(*_CONVOLUTIONS)
def convolution(g: OnnxBuilder, x: Operand, weight: Operand, bias: Any, *_: Any) -> Value:
    given: Any = arguments(g.node)
    dims, transposed = weight.rank - 2, given.get("transposed", "output_padding" in given)
    if dims > 2:
        raise Unsupported("it has 3 spatial dims")
    kernel, dilations = _pair(weight.shape[2:], dims), _pair(given["dilation"], dims)
    if isinstance(given["padding"], str):
        same = given["padding"] == "same"
        totals = [d * (k - 1) * same for d, k in zip(dilations, kernel, strict=True)]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = _pair(given["padding"], dims, 0) * 2
    settings = {"strides": _pair(given["stride"], dims), "pads": pads, "group": given["groups"]}
    if given["groups"] > 1 and max(dilations) > 1 and max(settings["strides"]) > 1:
        raise Unsupported("with groups, the HTP takes a stride or a dilation, but not both")
    if transposed:
        if given["groups"] > 1 or max(dilations) > 1:
            raise Unsupported("the HTP's transposed convolution has no groups and no dilation")
        settings["output_padding"] = _pair(given["output_padding"], dims, 0)
    shape = [*weight.shape[:2], *kernel]
    parameters = weight_and_bias(g, x, weight, bias, shape, int(transposed))
    image, kind = g.reshape(x, _nchw(x, dims)), "ConvTranspose" if transposed else "Conv"
    return _result(g, g.op(kind, image, *parameters, dilations=dilations, **settings), dims)


@rules.quantized(*_CONVOLUTIONS)
def quantized_convolution(g: OnnxBuilder, *args: Any) -> Value:
    return as_result(g, convolution(g, *args))


def _dims(g: OnnxBuilder) -> int:
    return 1 if "1d" in str(g.node.target) else 2


def _window(g: OnnxBuilder, x: Operand, kernel: Any, stride: Any, padding: Any) -> dict[str, Any]:
    """What `ceil_mode` adds becomes more padding at the end."""
    dims = _dims(g)
    kernel, stride, before = _pair(kernel, dims), _pair(stride or kernel, dims), padding
    before = _pair(before, dims, 0)
    sides = zip(_nchw(x, dims)[2:], _nchw(g.result, dims)[2:], kernel, stride, before, strict=True)
    after = [max(p, (new - 1) * s + k - old - p) for old, new, k, s, p in sides]
    return {"kernel_shape": kernel, "strides": stride, "pads": before + after}


@rule(aten.max_pool1d.default, aten.max_pool2d.default, quantized=True)
def max_pool(g: OnnxBuilder, x: Operand, kernel: Any, stride: Any, pad: Any, *rest: Any) -> Value:
    if max(rest[0]) > 1:
        raise Unsupported("the HTP's pooling has no dilation")
    image = g.reshape(x, _nchw(x, _dims(g)))
    return _result(g, g.move("MaxPool", image, **_window(g, x, kernel, stride, pad)), _dims(g))


@rule(aten.avg_pool1d.default, aten.avg_pool2d.default, quantized=True)
def avg_pool(
    g: OnnxBuilder, x: Operand, kernel: Any, stride: Any, pad: Any, _: bool, counts_padding: bool
) -> Value:
    window, counted = _window(g, x, kernel, stride, pad), counts_padding and any(pad)
    if counted and window["pads"][:2] != window["pads"][2:]:
        raise Unsupported("it counts its padding, but not what ceil_mode adds")
    image = g.reshape(x, _nchw(x, _dims(g)))
    pooled = g.op("AveragePool", image, count_include_pad=int(counted), **window)
    return _result(g, pooled, _dims(g))


@rule(aten.adaptive_avg_pool1d.default, quantized=True)
@rule(aten.adaptive_avg_pool2d.default, aten._adaptive_avg_pool2d.default, quantized=True)
def adaptive_avg_pool(g: OnnxBuilder, x: Operand, size: list[int]) -> Value:
    sides = list(zip(x.shape[-len(size) :], size, strict=True))
    if any(old % new for old, new in sides):
        raise Unsupported(f"{size} does not divide the sides of {x}")
    return avg_pool(g, x, [old // new for old, new in sides], [], [0], False, False)


def _resize(g: OnnxBuilder, x: Operand, factors: Any, **settings: str) -> Value:
    dims = x.rank - 2
    if any(old * f % 1 for old, f in zip(x.shape[2:], factors or [], strict=False)):
        raise Unsupported(f"its factors, {factors}, do not give whole sizes")
    absent = Value("", 0)
    resize = functools.partial(g.move, "Resize", g.reshape(x, _nchw(x, dims)), absent, absent)
    return _result(g, resize(g.ints(_nchw(g.result, dims)), **settings), dims)


@rule(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, quantized=True)
def nearest(g: OnnxBuilder, x: Operand, _: Any, factors: Any) -> Value:
    settings = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return _resize(g, x, factors, mode="nearest", **settings)


@rule(aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, quantized=True)
def bilinear(g: OnnxBuilder, x: Operand, _: Any, corners: bool, factors: Any) -> Value:
    places = "align_corners" if corners else "half_pixel"
    return _resize(g, x, factors, mode="linear", coordinate_transformation_mode=places)

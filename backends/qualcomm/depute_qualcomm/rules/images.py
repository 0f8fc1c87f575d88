"""Convolutions, pooling and resizing. A 1-D op runs as a 2-D op with a height of 1."""

import copy
import functools
import math
from typing import Any

import torch
from onnx import TensorProto

from depute.graph import Window, window_of
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import OnnxBuilder, Value
from depute_qualcomm.rules.movement import sliced
from depute_qualcomm.rules.quantized import scaled, weight_and_bias
from depute_qualcomm.rules.table import rule


def _nchw(x: Operand) -> list[int]:
    return [*x.shape[:2], *[1] * (4 - x.rank), *x.shape[2:]]


def _result(g: OnnxBuilder, image: Value) -> Value:
    return image if g.result.rank == 4 else g.reshape(image, g.result.shape)


def _needs_dense(w: Window, groups: int) -> bool:
    """The HTP's strided depthwise convolution is wrong on 2 to 4 channels of 8-bit integers."""
    return 1 < groups == w.input_shape[1] <= 4 and max(w.stride) > 1


def _dense(weight: torch.Tensor, groups: int) -> torch.Tensor:
    """Pad a depthwise weight with zeros, so that each output channel reads all input channels."""
    own = torch.eye(groups, dtype=weight.dtype).repeat_interleave(len(weight) // groups, 0)
    return weight * own[:, :, None, None]


@rule("convolution conv1d conv1d.padding conv2d conv2d.padding", quantized=True, weighted=True)
@rule("conv_transpose1d conv_transpose2d.input", quantized=True, weighted=True)
def convolution(g: OnnxBuilder, x: Operand, weight: Operand, bias: Any, *_: Any) -> Value:
    w = window_of(g.node).as_2d()
    settings = {"strides": w.stride, "pads": w.before + w.after, "group": w.groups}
    if w.groups > 1 and max(w.dilation) > 1 and max(w.stride) > 1:
        raise Unsupported("with groups, the HTP takes a stride or a dilation, but not both")
    if w.transposed:
        settings["output_padding"] = w.without("groups", "dilation").output_padding
    shape = [*weight.shape[:2], *w.kernel]
    if x.quantization and not w.transposed and _needs_dense(w, w.groups):
        weight, settings["group"] = copy.copy(weight), 1
        weight.constant = _dense(weight.require_constant("weight").reshape(shape), w.groups)
        shape = list(weight.constant.shape)
    parameters = weight_and_bias(g, x, weight, bias, shape, int(w.transposed))
    image, kind = g.reshape(x, w.input_shape), "ConvTranspose" if w.transposed else "Conv"
    return _result(g, g.op(kind, image, *parameters, dilations=w.dilation, **settings))


def _settings(w: Window) -> dict[str, Any]:
    """Return a pool's ONNX attributes, with `ceil_mode` expressed as extra padding at the end."""
    after = [max(w.after[dim], w.overhang(dim)) for dim in range(2)]
    return {"kernel_shape": w.kernel, "strides": w.stride, "pads": [*w.before, *after]}


@rule("max_pool1d max_pool2d", quantized=True)
def max_pool(g: OnnxBuilder, x: Operand, *_: Any) -> Value:
    w = window_of(g.node).without("dilation").as_2d()
    return _result(g, g.move("MaxPool", g.reshape(x, w.input_shape), **_settings(w)))


@rule("avg_pool1d avg_pool2d", quantized=True)
@rule("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d", quantized=True)
def avg_pool(g: OnnxBuilder, x: Operand, *_: Any) -> Value:
    w = window_of(g.node).without("divisor_override").as_2d()
    settings, counted = _settings(w), w.count_include_pad and any(w.before)
    if counted and settings["pads"][:2] != settings["pads"][2:]:
        raise Unsupported("it counts its padding, but not what ceil_mode adds")
    image = g.reshape(x, w.input_shape)
    if x.quantization:
        return _result(g, _quantized_average(g, image, w, settings))
    return _result(g, g.op("AveragePool", image, count_include_pad=int(counted), **settings))


def _quantized_average(g: OnnxBuilder, image: Value, w: Window, settings: Any) -> Value:
    """Avoids the HTP's quantized AveragePool, which is wrong or crashes for many windows."""
    if any(settings["pads"]) and not (w.count_include_pad and any(w.before)):
        raise Unsupported("quantized, it must count its padding")
    if list(w.kernel) == list(w.input_shape[2:]) and not any(settings["pads"]):
        return g.op("ReduceMean", image, g.ints([2, 3]))
    # The HTP drops the low bits of a 16-bit sum, so the weights are as large as they can be.
    channels, scale = w.input_shape[1], torch.tensor([1 / (127 * math.prod(w.kernel))])
    integers = torch.full((channels, 1, *w.kernel), 127)
    integers = _dense(integers, channels) if _needs_dense(w, channels) else integers
    weight = scaled(g, integers, TensorProto.INT8, scale, 0)
    # The HTP can crash on this convolution if the windows leave some rows or columns unread.
    for dim, size in enumerate(w.input_shape[2:]):
        if w.overhang(dim) < 0:
            image = sliced(g, image, 2 + dim, 0, size + w.overhang(dim))
    return g.op("Conv", image, weight, group=channels // integers.shape[1], **settings)


def _resize(g: OnnxBuilder, x: Operand, factors: Any, **settings: str) -> Value:
    if any(old * f % 1 for old, f in zip(x.shape[2:], factors or [], strict=False)):
        raise Unsupported(f"its factors, {factors}, do not give whole sizes")
    absent = Value("", 0)
    resize = functools.partial(g.move, "Resize", g.reshape(x, _nchw(x)), absent, absent)
    return _result(g, resize(g.ints(_nchw(g.result)), **settings))


@rule("upsample_nearest1d.vec upsample_nearest2d.vec", quantized=True)
def nearest(g: OnnxBuilder, x: Operand, _: Any, factors: Any) -> Value:
    settings = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return _resize(g, x, factors, mode="nearest", **settings)


@rule("upsample_linear1d.vec upsample_bilinear2d.vec", quantized=True)
def bilinear(g: OnnxBuilder, x: Operand, _: Any, corners: bool, factors: Any) -> Value:
    places = "align_corners" if corners else "half_pixel"
    return _resize(g, x, factors, mode="linear", coordinate_transformation_mode=places)

"""Convolutions, pooling and resizing for the HTP, Qualcomm's NPU. A 1-D op runs as a 2-D one."""

import copy
import dataclasses
import math
from typing import Any

import torch
from onnx import TensorProto

from depute.graph import Window, window_of
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import OnnxBuilder, Value
from depute_qualcomm.rules.convolving import (
    MOST_DEPTHWISE_STRIDE,
    check_window,
    convolve,
    dense,
    needs_dense,
)
from depute_qualcomm.rules.movement import sliced
from depute_qualcomm.rules.quantized import scaled, weight_and_bias
from depute_qualcomm.rules.reductions import mean
from depute_qualcomm.rules.table import rule


def _nchw(x: Operand) -> list[int]:
    return [*x.shape[:2], *[1] * (4 - x.rank), *x.shape[2:]]


def _result(g: OnnxBuilder, image: Value) -> Value:
    return image if g.result.rank == 4 else g.reshape(image, g.result.shape)


@rule("convolution conv1d conv1d.padding conv2d conv2d.padding", quantized=True, weighted=True)
@rule("conv_transpose1d conv_transpose2d.input", quantized=True, weighted=True)
def convolution(g: OnnxBuilder, x: Operand, weight: Operand, bias: Any, *_: Any) -> Value:
    w = window_of(g.node).as_2d()
    check_window(w, bool(x.quantization))
    shape = [*weight.shape[:2], *w.kernel]
    if x.quantization and not w.transposed and needs_dense(w):
        weight = copy.copy(weight)
        weight.constant = dense(weight.require_constant("weight").reshape(shape), w.groups)
        w, shape = dataclasses.replace(w, groups=1), list(weight.constant.shape)
    parameters = weight_and_bias(g, x, weight, bias, shape, int(w.transposed))
    return _result(g, convolve(g, w, g.reshape(x, w.input_shape), *parameters))


def _settings(w: Window) -> dict[str, Any]:
    """Return a pool's ONNX attributes, with `ceil_mode` expressed as extra padding at the end."""
    after = [max(w.after[dim], w.overhang(dim)) for dim in range(2)]
    return {"kernel_shape": w.kernel, "strides": w.stride, "pads": [*w.before, *after]}


def _cropped(g: OnnxBuilder, image: Value, w: Window) -> Value:
    """Drop the last rows and columns, if no window reaches them."""
    for dim, size in enumerate(w.input_shape[2:]):
        if w.overhang(dim) < 0:
            image = sliced(g, image, 2 + dim, 0, size + w.overhang(dim))
    return image


@rule("max_pool1d max_pool2d", quantized=True)
def max_pool(g: OnnxBuilder, x: Operand, *_: Any) -> Value:
    w = window_of(g.node).without("dilation").as_2d()
    image = g.reshape(x, w.input_shape)
    # The HTP may treat a single window as global pooling, so crop the image to that window.
    if w.result_shape[2:] == (1, 1):
        image = _cropped(g, image, w)
        sides = tuple(size + min(w.overhang(dim), 0) for dim, size in enumerate(w.input_shape[2:]))
        return _result(g, g.move("MaxPool", image, kernel_shape=sides))
    if x.quantization and w.stride[1] == 8:
        raise Unsupported("quantized, the HTP is wrong for a stride of 8")
    settings = _settings(w)
    is_usual = list(w.kernel) == [3, 3] or (list(w.kernel) == [2, 2] and not any(w.before))
    if x.quantization or list(w.stride) != [2, 2] or is_usual:
        return _result(g, g.move("MaxPool", image, **settings))
    # In fp16, the HTP is wrong or crashes for other windows at a stride of 2, so pool the rows
    # and the columns separately.
    (height, width), (top, left, bottom, right) = w.kernel, settings["pads"]
    rows = {"kernel_shape": [height, 1], "strides": [2, 1], "pads": [top, 0, bottom, 0]}
    columns = {"kernel_shape": [1, width], "strides": [1, 2], "pads": [0, left, 0, right]}
    return _result(g, g.move("MaxPool", g.move("MaxPool", image, **rows), **columns))


@rule("avg_pool1d avg_pool2d", quantized=True)
@rule("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d", quantized=True)
def avg_pool(g: OnnxBuilder, x: Operand, *_: Any) -> Value:
    """Avoids the HTP's AveragePool, which is wrong or crashes for many windows, such as 9 by 9."""
    w = window_of(g.node).without("divisor_override").as_2d()
    image, settings = g.reshape(x, w.input_shape), _settings(w)
    batch, channels, rows, columns = w.result_shape
    is_tiling = not any(settings["pads"]) and (w.kernel == w.stride or rows == columns == 1)
    if is_tiling and (max(w.kernel) > MOST_DEPTHWISE_STRIDE or rows == columns == 1):
        image = _cropped(g, image, w)
        if rows == columns == 1:
            return mean(g, image, [batch, channels, *w.kernel], [2, 3])
        tiles = g.reshape(image, [batch * channels * rows, w.kernel[0], columns, w.kernel[1]])
        return g.reshape(g.op("ReduceMean", tiles, g.ints([1, 3])), g.result.shape)
    area, counts = math.prod(w.kernel), _counts(w)
    w = dataclasses.replace(w, groups=channels, after=tuple(settings["pads"][2:]))
    check_window(w, bool(x.quantization))
    if not x.quantization:
        # Sum each window with a depthwise convolution. Its weight is a power of two, which is exact
        # in fp16, and is small enough to keep the sum from overflowing.
        unit = 2.0 ** -math.ceil(math.log2(area))
        weight = g.floats(torch.full((channels, 1, *w.kernel), unit))
        total = convolve(g, w, image, weight)
        is_exact = bool((counts * unit == 1).all())
        return _result(g, total if is_exact else g.op("Mul", total, g.floats(1 / (counts * unit))))
    if (counts != area).any():
        raise Unsupported("quantized, each window must count all its elements")
    # The HTP drops the low bits of a sum of 16-bit values, so use the largest int8 weight.
    integers = torch.full((channels, 1, *w.kernel), 127)
    if needs_dense(w):
        integers, w = dense(integers, channels), dataclasses.replace(w, groups=1)
    weight = scaled(g, integers, TensorProto.INT8, torch.tensor([1 / (127 * area)]), 0)
    return _result(g, convolve(g, w, image, weight))


def _counts(w: Window) -> torch.Tensor:
    """Return the number by which PyTorch divides each window's sum."""
    ones, pool = torch.ones(1, *w.input_shape[2:]), torch.nn.functional.avg_pool2d
    settings = w.kernel, w.stride, w.before, w.ceil_mode, w.count_include_pad
    return (pool(ones, *settings, divisor_override=1) / pool(ones, *settings)).round()


def _resize(g: OnnxBuilder, x: Operand, factors: Any, **settings: str) -> Value:
    if any(old * f % 1 for old, f in zip(x.shape[2:], factors or [], strict=False)):
        raise Unsupported(f"its factors, {factors}, do not give whole sizes")
    image, absent = g.reshape(x, _nchw(x)), Value("", 0)
    return _result(g, g.move("Resize", image, absent, absent, g.ints(_nchw(g.result)), **settings))


@rule("upsample_nearest1d.vec upsample_nearest2d.vec", quantized=True)
def nearest(g: OnnxBuilder, x: Operand, _: Any, factors: Any) -> Value:
    settings = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return _resize(g, x, factors, mode="nearest", **settings)


@rule("upsample_linear1d.vec upsample_bilinear2d.vec", quantized=True)
def bilinear(g: OnnxBuilder, x: Operand, _: Any, corners: bool, factors: Any) -> Value:
    places = "align_corners" if corners else "half_pixel"
    return _resize(g, x, factors, mode="linear", coordinate_transformation_mode=places)

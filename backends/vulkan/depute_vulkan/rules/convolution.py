"""Convolutions, lowered to a GEMM of the weights with an implicit im2col of the input."""

import math
from typing import Any

from depute.graph import window_of
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules import textures
from depute_vulkan.rules.elementwise import binary
from depute_vulkan.rules.matmul import gemm
from depute_vulkan.rules.table import rule
from depute_vulkan.rules.window import Geometry


def _filters(g: Emitter, weight: Value, groups: int, transposed: bool) -> Value:
    """Arrange the weights as [group, output channel, input channel x kernel position]."""
    outer, inner, *kernel = weight.shape
    shape = (groups, outer // groups, inner, math.prod(kernel))
    if transposed and weight.constant is not None:
        weight = g.weights(weight.constant.reshape(shape).transpose(1, 2))
    elif transposed:
        weight = Value.of(g.reals(weight.reshaped(shape)).picked([0, 2, 1, 3]), weight.dtype)
    rows, channels = shape[2:0:-1] if transposed else shape[1:3]
    return weight.reshaped((groups, rows, channels * shape[3]))


def _on_buffers(g: Emitter, x: Value, weight: Value, groups: int, window: Geometry) -> Value:
    filters = g.reals(_filters(g, weight, groups, window.transposed))
    batch, channels, *sides = x.shape
    split: Any = g.reals(x).reshaped((batch, groups, channels // groups, *sides))
    filters = filters.expanded((batch, *filters.shape))
    shape = (batch, groups, filters.shape[-1], math.prod(window.result))
    is_pointwise = {*window.kernel, *window.stride} == {1} and not any(window.padding)
    if is_pointwise and tuple(window.result) == tuple(sides) and (matrix := split.reshaped(shape)):
        return gemm(filters, matrix)
    windows = split.strided(shape, (*split.strides[:2], 0, 0))
    params = window.parameters(split, start=7)
    return gemm(filters, windows, window_options=window.options(), params=params)


@rule("convolution conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
@rule("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def convolution(g: Emitter, x: Value, weight: Value, bias: Value | None, *_: Any) -> Value:
    w = window_of(g.node)
    x = x.reshaped((1, *x.shape)) if x.rank < weight.rank else x
    window, shape = Geometry.of(w), w.result_shape
    on_textures = g.textures and textures.convolution(g, x, weight, w.groups, window, shape)
    result = (on_textures or _on_buffers(g, x, weight, w.groups, window)).reshaped(shape)
    return binary(g, "add", result, bias.reshaped((*bias.shape, *[1] * w.dims))) if bias else result

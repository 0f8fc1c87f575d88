"""Convolutions: a shader for depthwise ones, and a GEMM with an implicit im2col for others."""

import math
from typing import Any

import torch

from depute.graph import Window, window_of
from depute_vulkan.chains import Kernel, Term
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules import textures
from depute_vulkan.rules.elementwise import binary
from depute_vulkan.rules.gemm import Im2col, Side, gemm
from depute_vulkan.rules.table import rule
from depute_vulkan.rules.window import FIRST_PARAMETER, Geometry
from depute_vulkan.views import View

OPS = (
    "convolution conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding",
    "conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
)
# The depthwise shader's limits for one invocation: the input columns that it holds in registers,
# and the kernel rows that it loops over.
_MOST_SPAN, _MOST_ROWS = 32, 1 << 12


def by_output_channel(weight: torch.Tensor, w: Window) -> torch.Tensor:
    """Arrange weights as [group, output channel, input channel, tap]."""
    outer, inner = weight.shape[:2]
    grouped = weight.reshape(w.groups, outer // w.groups, inner, math.prod(w.kernel))
    return grouped.transpose(1, 2) if w.transposed else grouped


def by_taps(weight: torch.Tensor, w: Window) -> torch.Tensor:
    """Arrange weights as [group, output channel, tap x input channel].

    The channels are padded to a multiple of 4, so each vec4 load along K reads a single pixel.
    """
    taps = by_output_channel(weight, w).transpose(2, 3)
    padding = 0 if _is_pointwise(w) else -taps.shape[-1] % 4
    return torch.nn.functional.pad(taps, (0, padding)).flatten(2)


def is_depthwise(w: Window) -> bool:
    """Whether the convolution is depthwise and within the depthwise shader's limits."""
    fits = 3 * w.stride[-1] + w.spans[-1] <= _MOST_SPAN and math.prod(w.kernel[:-1]) <= _MOST_ROWS
    fits = fits and w.dilation[-1] <= _MOST_SPAN
    return fits and not w.transposed and w.groups == w.input_shape[1] and w.groups > 1


def _is_pointwise(w: Window) -> bool:
    keeps_sides = w.result_shape[2:] == w.input_shape[2:] and not any(w.before)
    return {*w.kernel, *w.stride} == {1} and keeps_sides


def _depthwise(g: Emitter, x: Value, weight: Value, w: Window) -> Value:
    batch, outputs, *sides = w.result_shape
    image, window = g.reals(x.reshaped(w.input_shape)), Geometry.of(w)
    filters = g.reals(weight.reshaped((outputs, math.prod(w.kernel))))
    planes = image.strided((batch, w.groups, outputs // w.groups), (*image.strides[:2], 0))
    operands = [planes, filters.picked([0]).expanded((batch, outputs))]
    options = [w.stride[-1], w.dilation[-1], 0, 0, *window.options()]
    count = batch * outputs * math.prod(sides[:-1]) * ((sides[-1] + 3) // 4)
    params = window.parameters(image, [filters.strides[1]])
    return Value(
        Term(Kernel("depthwise", operands, options, params, count)), w.result_shape, x.dtype
    )


def as_gemm(
    g: Emitter,
    x: Value,
    filters: View,
    w: Window,
    zero_point: int | None = None,
    is_by_taps: bool = True,
) -> Value:
    """Multiply filters, [group, output channel, K], by the image's implicit im2col matrix.

    With a zero point, the image holds integers and the filters are packed int8.
    """
    batch, channels, *sides = w.input_shape
    split: Any = g.reals(x.reshaped(w.input_shape))
    split = split.reshaped((batch, w.groups, channels // w.groups, *sides))
    filters = filters.expanded((batch, *filters.shape))
    shape = (batch, w.groups, filters.shape[-1], math.prod(w.result_shape[2:]))
    int8_weights = Side.NEITHER if zero_point is None else Side.LEFT
    if _is_pointwise(w) and (matrix := split.reshaped(shape)):
        return gemm(filters, matrix, int8_weights=int8_weights).reshaped(w.result_shape)
    window = Geometry.of(w)
    params = window.parameters(split)[FIRST_PARAMETER:]
    im2col = Im2col(window.options(), params, split.shape[2] if is_by_taps else 0, zero_point or 0)
    windows = split.strided(shape, (*split.strides[:2], 0, 0))
    return gemm(filters, windows, im2col=im2col, int8_weights=int8_weights).reshaped(w.result_shape)


def convolved(g: Emitter, x: Value, weight: Value, w: Window) -> Value:
    """Convolve floats, with no bias. The result has a batch dim even if the op's has none."""
    x = x.reshaped(w.input_shape) if x.rank < weight.rank else x
    shape = w.result_shape
    if g.textures and (y := textures.convolution(g, x, weight, w.groups, Geometry.of(w), shape)):
        return y
    if is_depthwise(w):
        return _depthwise(g, x, weight, w)
    if weight.constant is not None and weight.constant.numel():
        return as_gemm(g, x, g.reals(g.weights(by_taps(weight.constant, w))), w)
    outer, inner = weight.shape[:2]
    grouped = weight.reshaped((w.groups, outer // w.groups, inner, math.prod(w.kernel)))
    if w.transposed:
        grouped = Value.of(g.reals(grouped).picked([0, 2, 1, 3]), weight.dtype)
    filters = g.reals(grouped.reshaped((*grouped.shape[:2], math.prod(grouped.shape[2:]))))
    return as_gemm(g, x, filters, w, is_by_taps=False)


@rule(*OPS)
def convolution(g: Emitter, x: Value, weight: Value, bias: Value | None, *_: Any) -> Value:
    w = window_of(g.node)
    result = convolved(g, x, weight, w)
    return binary(g, "add", result, bias.reshaped((*bias.shape, *[1] * w.dims))) if bias else result

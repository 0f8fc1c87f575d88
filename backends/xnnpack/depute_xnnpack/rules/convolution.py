"""Convolutions in one or two dims."""

from functools import partial
from typing import Any

import torch

from depute.graph import Window, window_of
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack import schema
from depute_xnnpack.emitter import Buffer, Emitter
from depute_xnnpack.layout import (
    Value,
    as_images,
    from_images,
    image_sizes,
    in_order,
    is_static,
    resized,
)
from depute_xnnpack.rules.convolution_3d import convolution_3d
from depute_xnnpack.rules.table import aten, clamping, fused_clamp, window
from depute_xnnpack.rules.weights import filter_and_bias

CONVOLUTIONS = (
    *(aten.conv1d.default, aten.conv2d.default, aten.conv1d.padding, aten.conv2d.padding),
    *(aten.conv_transpose1d.default, aten.conv_transpose2d.input, aten.convolution.default),
    *(aten.conv3d.default, aten.conv3d.padding),
)


def _filter(g: Emitter, weight: torch.Tensor, transposed: bool, groups: int) -> torch.Tensor:
    """Permute a PyTorch weight to [outputs, height, width, inputs of one group]."""
    weight = weight.unsqueeze(2) if weight.dim() == 3 else weight
    if transposed:
        weight = weight.to("meta") if g.trial else weight
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return weight.permute(0, 2, 3, 1)


def _has_phases(g: Emitter, w: Window) -> bool:
    """Whether this transposed convolution can run as a plain one and a pixel shuffle."""
    is_plain = w.groups == 1 and w.dilation == (1, 1) and is_static(w.input_shape)
    sides = zip(w.kernel, w.stride, w.output_padding, w.before, strict=True)
    fits = all(kernel % stride == 0 and extra <= before for kernel, stride, extra, before in sides)
    return is_plain and fits and not g.for_executorch


def _by_phases(
    g: Emitter, x: Buffer, weights: torch.Tensor, bias: Any, w: Window, clamp: tuple[float, float]
) -> Buffer:
    """Compute a transposed convolution as a plain one, which is faster, and a pixel shuffle.

    Output pixels at the same offset within the stride form a phase, and use the same subset of the
    kernel's taps. The plain convolution has a set of output channels for each phase.
    """
    (batch, height, width, inputs), outputs, (down, across) = x.sizes, len(weights), w.stride
    taps = w.kernel[0] // down, w.kernel[1] // across
    split = weights.reshape(outputs, taps[0], down, taps[1], across, inputs).flip(1, 3)
    reach, channels = (taps[0] - 1, taps[1] - 1), down * across * outputs
    height, width = height + reach[0], width + reach[1]
    fields: dict[str, Any] = {
        **window(reach, reach, taps, (1, 1), (1, 1)),
        **{"groups": 1, "group_inputs": inputs, "group_outputs": channels},
        **{"adjustment_height": 0, "adjustment_width": 0, "input": x},
        "filter": g.weights(split.permute(2, 4, 0, 1, 3, 5).flatten(0, 2)),
        "bias": g.weights(bias.reals("bias").repeat(down * across)) if bias else schema.NONE,
    }
    phases = g.emit("Conv2d", (batch, height, width, channels), clamp=clamp, **fields)
    rows = Value.of(resized(g, phases, (batch, height, width, down, across * outputs)))
    full = (batch, height * down, width * across, outputs)
    images = resized(g, in_order(g, rows, (0, 1, 3, 2, 4)), full)
    sizes = [batch, *w.result_shape[2:], outputs]
    if sizes == list(full):
        return images
    return g.emit("Slice", sizes, num_dims=4, offsets=[0, *w.before, 0], sizes=sizes, input=images)


@clamping(*CONVOLUTIONS)
def convolution(g: Emitter, x: Operand, weight: Operand, bias: Operand | None, *_: Any) -> Value:
    dims, w = weight.rank - 2, window_of(g.node)
    if dims == 3:
        return convolution_3d(g, x, weight, bias, w)
    w = w.as_2d()
    weights = _filter(g, weight.require_constant("weight"), w.transposed, w.groups)
    stride, extra = w.stride, w.output_padding
    if extra[0] >= stride[0] or extra[1] >= stride[1]:
        raise Unsupported(f"output_padding, {list(extra[-dims:])}, is not below the stride")
    if w.transposed and not (x.quantization or weight.quantization) and _has_phases(g, w):
        plain = partial(_by_phases, g, as_images(g, x.value, dims), weights, bias, w)
        return fused_clamp(g, lambda clamp: from_images(g, plain(clamp)))
    for i, side in enumerate(w.input_shape[2:] if w.transposed else ()):
        gaps = side - 1 if isinstance(side, int) else 0
        shortest = gaps * stride[i] + w.spans[i] + extra[i] - 2 * w.before[i]
        if max(shortest, 1) < stride[i] - 1:
            raise Unsupported(f"a side of its result can be shorter than the stride, {stride[i]}")
    fields: dict[str, Any] = {
        **window(w.before, w.after, w.kernel, stride, w.dilation),
        "group_inputs": weights.shape[3],
        "group_outputs": weights.shape[0] // w.groups,
        "groups": w.groups,
        "adjustment_height": extra[0],
        "adjustment_width": extra[1],
        "input": as_images(g, x.value, dims),
        **filter_and_bias(g, x, weight, weights, bias, axis=int(w.transposed)),
    }
    kind, sizes = "ConvTranspose2d" if w.transposed else "Conv2d", image_sizes(g.result.shape, dims)
    return fused_clamp(g, lambda clamp: from_images(g, g.emit(kind, sizes, clamp=clamp, **fields)))

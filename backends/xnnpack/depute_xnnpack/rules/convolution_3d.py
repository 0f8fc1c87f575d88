"""A 3-D convolution, as a 2-D one whose channels are the frames that its kernel covers."""

import math
from typing import Any

from depute.graph import Window
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack.emitter import Buffer, Emitter
from depute_xnnpack.layout import Value, in_order, is_static, resized
from depute_xnnpack.rules.movement import joined
from depute_xnnpack.rules.table import fused_clamp, window
from depute_xnnpack.rules.weights import filter_and_bias

_CHANNELS_LAST = (0, 2, 3, 4, 1)
# The input is copied once for each frame of the kernel. The core's kernel needs no such memory.
_MOST_COPIED_ELEMENTS = 1 << 24


def _stacked_frames(g: Emitter, x: Value, w: Window) -> Buffer:
    """Return an image for each frame of the result, with its input frames side by side."""
    batch, channels, depth, height, width = w.input_shape
    frames, stride, pixels = w.result_shape[2], w.stride[0], height * width
    padded = math.ceil(max(w.before[0] + depth, (frames - 1) * stride + w.spans[0]) / stride)
    video = resized(g, in_order(g, x, _CHANNELS_LAST), (batch, depth, pixels * channels))
    if (extra := padded * stride - depth) > 0:
        sides: Any = {"before": [0, w.before[0], 0], "after": [0, extra - w.before[0], 0]}
        sizes = (batch, padded * stride, pixels * channels)
        video = g.emit("ConstantPad", sizes, input=video, scalar=0.0, **sides)
    # XNNPACK's slices have no step, so give the position within the stride a dim of its own.
    video = resized(g, video, (batch, padded, stride, pixels, channels))
    part = [batch, frames, 1, pixels, channels]
    starts = (divmod(tap * w.dilation[0], stride) for tap in range(w.kernel[0]))
    parts = [
        g.emit("Slice", part, num_dims=5, offsets=[0, *start, 0, 0], sizes=part, input=video)
        if list(video.sizes) != part
        else video
        for start in starts
    ]
    return resized(g, joined(g, parts, 4), (batch * frames, height, width, w.kernel[0] * channels))


def convolution_3d(
    g: Emitter, x: Operand, weight: Operand, bias: Operand | None, w: Window
) -> Value:
    w.without("transposed", "groups")
    if x.rank != 5 or not is_static(x.shape) or x.quantization or weight.quantization:
        raise Unsupported("a 3-D convolution needs floats, a batch dim and static sizes")
    batch, outputs, frames, height, width = w.result_shape
    is_temporal = (w.kernel[1:], w.stride[1:], w.before[1:]) == ((1, 1), (1, 1), (0, 0))
    copied = math.prod(x.shape) // x.shape[2] * frames * w.kernel[0]
    if copied > _MOST_COPIED_ELEMENTS and not is_temporal and w.kernel[0] > 1:
        raise Unsupported(f"it would copy {copied} elements of its input")
    data = weight.require_constant("weight")
    data = data.to("meta") if g.trial else data
    settings = w.before, w.after, w.kernel, w.stride, w.dilation
    if is_temporal:
        # The kernel spans only frames, so let the frames be the rows of one image.
        flat = (batch, x.shape[2], height * width, x.shape[1])
        images = resized(g, in_order(g, x.value, _CHANNELS_LAST), flat)
        weights, pairs = data[..., 0].permute(0, 2, 3, 1), [setting[:2] for setting in settings]
        sizes = (batch, frames, height * width, outputs)
    else:
        images = _stacked_frames(g, x.value, w)
        weights, pairs = data.permute(0, 3, 4, 2, 1).flatten(3), [s[1:] for s in settings]
        sizes = (batch * frames, height, width, outputs)
    fields: dict[str, Any] = {
        **window(*pairs),
        **{"groups": 1, "group_inputs": weights.shape[3], "group_outputs": outputs},
        **{"adjustment_height": 0, "adjustment_width": 0, "input": images},
        **filter_and_bias(g, x, weight, weights, bias),
    }

    def convolved(clamp: tuple[float, float]) -> Value:
        result = g.emit("Conv2d", sizes, clamp=clamp, **fields)
        return Value(resized(g, result, (batch, frames, height, width, outputs)), _CHANNELS_LAST)

    return fused_clamp(g, convolved)

"""Pools and resizing."""

from collections.abc import Sequence
from typing import Any

from depute.graph import window_of
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack import schema
from depute_xnnpack.emitter import Emitter
from depute_xnnpack.layout import Value, as_images, from_images, image_sizes, resized, result_shape
from depute_xnnpack.rules.movement import joined
from depute_xnnpack.rules.reduction import mean
from depute_xnnpack.rules.table import rules, window

# With fewer channels, upsampling by copying pixels is slower than the runtime's built-in kernel.
_FEWEST_CHANNELS = 8
# The largest nearest-neighbor upsampling factor. Up to it, PyTorch's floating-point scale picks the
# same source pixels as exact division does.
_LARGEST_FACTOR = 8


def _pool(g: Emitter, kind: str, x: Operand) -> Value:
    """XNNPACK excludes padding from a window, so ceil_mode becomes extra padding at the end."""
    given = window_of(g.node).without("divisor_override")
    w, images = given.as_2d(), as_images(g, x.value, given.dims)
    if w.kernel == w.stride == (1, 1):
        return from_images(g, images)
    if w.stride[0] > w.kernel[0] or w.stride[1] > w.kernel[1]:
        raise Unsupported(f"the stride {list(w.stride)} skips past the kernel {list(w.kernel)}")
    before, after = w.before, list(w.after)
    for i in (i for i in range(2) if w.ceil_mode and w.stride[i] > 1):
        after[i] = max(0, int(w.overhang(i)))
    if w.count_include_pad and any(before):
        amounts = [0, *before, 0]
        sizes = [size + 2 * amount for size, amount in zip(images.sizes, amounts, strict=True)]
        images = g.emit("ConstantPad", sizes, before=amounts, after=amounts, scalar=0, input=images)
        before, after = (0, 0), [max(0, after[i] - before[i]) for i in range(2)]
    if any(before[i] + after[i] and w.dilation[i] > 1 for i in range(2)):
        raise Unsupported("XNNPACK reads the wrong pixels for a dilated window that is padded")
    fields: Any = window(before, after, w.kernel, w.stride, w.dilation)
    pooled = g.emit(kind, image_sizes(result_shape(g), given.dims), input=images, **fields)
    return from_images(g, pooled)


@rules.op("max_pool1d max_pool2d")
def max_pool(g: Emitter, x: Operand, *_: Any) -> Value:
    return _pool(g, "MaxPool", x)


@rules.op("max_pool1d_with_indices max_pool2d_with_indices adaptive_max_pool1d adaptive_max_pool2d")
def max_pool_with_indices(g: Emitter, x: Operand, *_: Any) -> list[Value]:
    return [_pool(g, "MaxPool", x)]


@rules.op("avg_pool1d avg_pool2d")
def avg_pool(g: Emitter, x: Operand, *_: Any) -> Value:
    w = window_of(g.node).without("divisor_override")
    if w.kernel == w.input_shape[2:] and not any(w.before) and x.rank == w.dims + 2:
        return mean(g, x, range(-w.dims, 0))
    return _pool(g, "AvgPool", x)


@rules.op("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d")
def adaptive_avg_pool(g: Emitter, x: Operand, sides: Sequence[Any]) -> Value:
    return mean(g, x, range(-len(sides), 0)) if set(sides) == {1} else _pool(g, "AvgPool", x)


@rules.op("upsample_bilinear2d")
def resize(g: Emitter, x: Operand, _: Any, align_corners: bool, *scales: Any) -> Value:
    sizes = image_sizes(g.result.shape, 2)
    height, width = int(sizes[1]), int(sizes[2])
    for old, new, scale in zip(x.shape[2:], (height, width), scales, strict=True):
        # PyTorch samples by the scale that it is given, and XNNPACK by the ratio of the sizes.
        if scale and not align_corners and abs(int(old) * scale - new) > 1e-7 * new:
            raise Unsupported(f"the scale {scale} is not the ratio of the sizes, {new} to {old}")
    images, flags = as_images(g, x.value, 2), schema.ALIGN_CORNERS if align_corners else 0
    result = g.emit("ResizeBilinear", sizes, height=height, width=width, input=images, flags=flags)
    return from_images(g, result)


@rules.op("upsample_bilinear2d.vec")
def resize_by_list(g: Emitter, x: Operand, size: Any, align_corners: bool, scales: Any) -> Value:
    return resize(g, x, size, align_corners, *(scales or (None, None)))


@rules.op("upsample_nearest1d upsample_nearest2d")
def repeat_pixels(g: Emitter, x: Operand, _: Any, *scales: Any) -> Value:
    """Upsample by whole factors, as a concatenation of each pixel and each row with itself."""
    if x.max_shape[1] < _FEWEST_CHANNELS:
        raise Unsupported(f"it has fewer than {_FEWEST_CHANNELS} channels")
    images = as_images(g, x.value, len(scales))
    for axis, scale, new in zip((2, 1), scales[::-1], g.result.shape[::-1], strict=False):
        before, old, after = images.sizes[:axis], images.sizes[axis], images.sizes[axis + 1 :]
        factors = [n for n in range(1, _LARGEST_FACTOR + 1) if new == old * n]
        if not factors or scale not in (None, factors[0]):
            raise Unsupported(f"it does not enlarge by a whole factor of up to {_LARGEST_FACTOR}")
        copies = [resized(g, images, (*before, old, 1, *after))] * factors[0]
        images = resized(g, joined(g, copies, axis + 1), (*before, new, *after))
    return from_images(g, images)


@rules.op("upsample_nearest1d.vec upsample_nearest2d.vec")
def repeat_pixels_by_list(g: Emitter, x: Operand, size: Any, scales: Any) -> Value:
    return repeat_pixels(g, x, size, *(scales or [None] * (x.rank - 2)))

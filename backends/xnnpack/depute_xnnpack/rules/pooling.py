"""Pools and resizing."""

from collections.abc import Sequence
from typing import Any

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack import schema
from depute_xnnpack.emitter import Buffer, Emitter
from depute_xnnpack.layout import Value, as_images, from_images, image_sizes, result_shape
from depute_xnnpack.rules.reduction import mean
from depute_xnnpack.rules.table import aten, per_side, rules, window

Pair = Sequence[int]


def _dims(g: Emitter) -> int:
    return 1 if "1d" in str(g.node.target) else 2


def _pool(
    g: Emitter,
    kind: str,
    images: Buffer,
    kernel: Pair,
    stride: Pair,
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    ceil_mode: bool = False,
) -> Value:
    """XNNPACK leaves padding out of a window, so ceil_mode is just more of it at the end."""
    sizes, after = image_sizes(result_shape(g), _dims(g)), list(padding)
    if tuple(kernel) == tuple(stride) == (1, 1):
        return from_images(g, images)
    if stride[0] > kernel[0] or stride[1] > kernel[1]:
        raise Unsupported(f"the stride {list(stride)} skips past the kernel {list(kernel)}")
    for i in (i for i in range(2) if ceil_mode and stride[i] > 1):
        reach = (int(sizes[1 + i]) - 1) * stride[i] + dilation[i] * (kernel[i] - 1) + 1
        after[i] = max(0, reach - padding[i] - int(images.sizes[1 + i]))
    if any(after[i] + padding[i] and dilation[i] > 1 for i in range(2)):
        raise Unsupported("XNNPACK reads the wrong pixels for a dilated window that is padded")
    fields: Any = window(padding, after, kernel, stride, dilation)
    return from_images(g, g.emit(kind, sizes, input=images, **fields))


@rules.op(aten.max_pool1d.default, aten.max_pool2d.default)
def max_pool(
    g: Emitter, x: Operand, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Value:
    dims = _dims(g)
    kernel, stride, dilation = (per_side(s, dims, 1) for s in (kernel, stride or kernel, dilation))
    images, padding = as_images(g, x.value, dims), per_side(padding, dims, 0)
    return _pool(g, "MaxPool", images, kernel, stride, padding, dilation, ceil_mode)


@rules.op(aten.max_pool1d_with_indices.default, aten.max_pool2d_with_indices.default)
def max_pool_with_indices(g: Emitter, *arguments: Any) -> list[Value]:
    return [max_pool(g, *arguments)]


@rules.op(aten.avg_pool1d.default, aten.avg_pool2d.default)
def avg_pool(
    g: Emitter, x: Operand, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, count_pad: bool
) -> Value:
    dims = _dims(g)
    images, padding = as_images(g, x.value, dims), per_side(padding, dims, 0)
    if count_pad and any(padding):
        amounts = [0, *padding, 0]
        sizes = [size + 2 * amount for size, amount in zip(images.sizes, amounts, strict=True)]
        images = g.emit("ConstantPad", sizes, before=amounts, after=amounts, scalar=0, input=images)
        padding = (0, 0)
    kernel, stride = per_side(kernel, dims, 1), per_side(stride or kernel, dims, 1)
    return _pool(g, "AvgPool", images, kernel, stride, padding, ceil_mode=ceil_mode)


def _adaptive(g: Emitter, kind: str, x: Operand) -> Value:
    """An adaptive pool is a plain one if its windows have one size and one stride."""
    images, sides = as_images(g, x.value, _dims(g)), []
    for old, new in zip(
        images.sizes[1:3], image_sizes(result_shape(g), _dims(g))[1:3], strict=True
    ):
        old, new = int(old), int(new)
        windows = [(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]
        kernel, stride = windows[0][1], windows[1][0] if new > 1 else 1
        if stride == 0 or windows != [(i * stride, i * stride + kernel) for i in range(new)]:
            raise Unsupported(f"its windows, from {old} to {new}, differ in size or stride")
        sides.append((kernel, stride))
    return _pool(g, kind, images, (sides[0][0], sides[1][0]), (sides[0][1], sides[1][1]))


@rules.op(
    aten.adaptive_avg_pool1d.default,
    aten.adaptive_avg_pool2d.default,
    aten._adaptive_avg_pool2d.default,
)
def adaptive_avg_pool(g: Emitter, x: Operand, _: Any) -> Value:
    if all(size == 1 for size in g.result.shape[-_dims(g) :]):
        return mean(g, x, range(-_dims(g), 0))
    return _adaptive(g, "AvgPool", x)


@rules.op(aten.adaptive_max_pool1d.default, aten.adaptive_max_pool2d.default)
def adaptive_max_pool(g: Emitter, x: Operand, _: Any) -> list[Value]:
    return [_adaptive(g, "MaxPool", x)]


@rules.op(aten.upsample_bilinear2d.default)
def resize(g: Emitter, x: Operand, _: Any, align_corners: bool, *scales: Any) -> Value:
    sizes = image_sizes(g.result.shape, 2)
    height, width = int(sizes[1]), int(sizes[2])
    for old, new, scale in zip(x.shape[2:], (height, width), scales, strict=True):
        # PyTorch samples by the scale that it is given, and XNNPACK by the ratio of the sizes.
        if scale and not align_corners and abs(int(old) * scale - new) > 1e-7 * new:
            raise Unsupported(f"the scale {scale} is not the ratio of the sizes, {new} to {old}")
    images, flags = as_images(g, x.value, 2), schema.ALIGN_CORNERS if align_corners else 0
    resized = g.emit("ResizeBilinear", sizes, height=height, width=width, input=images, flags=flags)
    return from_images(g, resized)


@rules.op(aten.upsample_bilinear2d.vec)
def resize_by_list(g: Emitter, x: Operand, size: Any, align_corners: bool, scales: Any) -> Value:
    return resize(g, x, size, align_corners, *(scales or (None, None)))

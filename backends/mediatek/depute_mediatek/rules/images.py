"""Convolutions, pooling and resizing, which TFLite does channels last.

The limits on windows are those that MediaTek publishes for MDLA 2.0.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, Value
from depute_mediatek.model import MAX_SIDE, Tensor
from depute_mediatek.rules.movement import joined, padded, sliced
from depute_mediatek.rules.reduction import reduce
from depute_mediatek.rules.table import INTEGERS, Weights, aten, op

_NHWC = (0, 2, 3, 1)
_SAME, _VALID = 0, 1
_MOST_GROUPS = 64


def _require(what: str, values: Sequence[int], allowed: Collection[int]) -> None:
    if any(value not in allowed for value in values):
        span = f"{min(allowed)} to {max(allowed)}" if isinstance(allowed, range) else list(allowed)
        raise Unsupported(f"its {what} is {list(values)}, and the MDLA takes {span}")


def _pair(values: Any, dims: int, absent: int = 1) -> tuple[int, ...]:
    """A setting for the height and the width. A 1-D op has a height of 1."""
    values = [values] if isinstance(values, int) else list(values)
    return (absent,) * (2 - dims) + tuple(values * dims)[:dims]


def _sizes(shape: Sequence[int], dims: int) -> tuple[int, ...]:
    """NCHW, from a shape with channels, `dims` spatial dims and perhaps a batch."""
    if dims > 2:
        raise Unsupported(f"it has {dims} spatial dims, and the MDLA takes 1 or 2")
    return (math.prod(shape[: -dims - 1]), shape[-dims - 1], *_pair(shape[-dims:], dims))


def _images(g: TfliteBuilder, x: Operand, dims: int) -> Tensor:
    return g.in_order(g.reshaped(x.value, _sizes(x.shape, dims)), _NHWC)


def _result_sides(g: TfliteBuilder, dims: int) -> tuple[int, ...]:
    return _pair(g.result.shape[-dims:], dims)


def _result(g: TfliteBuilder, images: Tensor) -> Value:
    return g.reshaped(Value(images, _NHWC), g.result.shape)


def _rims(x: Tensor, sides: Any, reach: Any, stride: Any, before: Any) -> tuple[list[Any], bool]:
    """The padding that windows need to give these sides, and whether TFLite's SAME is just that."""
    rims, same = [], True
    for size, side, span, step, first in zip(
        x.shape[1:3], sides, reach, stride, before, strict=True
    ):
        total = max((side - 1) * step + span - size, 0)
        rims.append((first, max(total - first, 0)))
        same &= side == -(-size // step) and first == total // 2 <= 15
    return [(0, 0), *rims, (0, 0)], same and any(map(any, rims))


@op(aten.conv1d.default, aten.conv1d.padding, integers=INTEGERS, fuses=True)
@op(aten.conv2d.default, aten.conv2d.padding, integers=INTEGERS, fuses=True)
def convolve(g: TfliteBuilder, x: Operand, weight: Operand, bias: Any, *window: Any) -> Value:
    stride, padding, dilation, groups = window
    dims = weight.rank - 2
    images, sides = _images(g, x, dims), _result_sides(g, dims)
    kernel, stride, dilation = (_pair(v, dims) for v in (weight.shape[2:], stride, dilation))
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    if isinstance(padding, str):
        padding = [(span - 1) // 2 * (padding == "same") for span in reach[-dims:]]
    channels, is_depthwise = images.shape[3], groups > 1 and weight.shape[1] == 1
    _require("filter", kernel, range(1, 9 if is_depthwise else 17))
    _require("stride", stride, (1, 2, 3, 4) if is_depthwise else (1, 2, 3, 4, 8))
    _require("dilation", dilation, (1, 2, 4, 8))
    if max(dilation) > 1:
        _require("stride, with a dilation,", stride, (1,))
    most = 8194 if x.dtype == torch.int8 else 4095
    _require("count of input channels", [channels], range(1, most + 1))

    rims, same = _rims(images, sides, reach, stride, _pair(padding, dims, 0))
    images = images if same else padded(g, images, rims)
    weights = Weights.of(g, x, weight, bias, 0)
    weights.data = weights.data.unsqueeze(2) if dims == 1 else weights.data
    options = {"padding": _SAME if same else _VALID, "strideH": stride[0], "strideW": stride[1]}
    options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    count = weight.shape[0]
    if is_depthwise:
        # LiteRT has no depthwise kernel for 4-bit weights with 16-bit inputs.
        inputs = [images, *weights.tensors(images, (1, 2, 3, 0), packs=x.dtype == torch.int8)]
        shape = (images.shape[0], *sides, count)
        options["depthMultiplier"] = count // groups
        return _result(g, g.compute("DEPTHWISE_CONV_2D", inputs, shape, **options))
    # The MDLA has no groups, so each is a convolution of its own.
    _require("count of groups", [groups], range(1, _MOST_GROUPS + 1))
    results, depth, count = [], channels // groups, count // groups
    for i in range(groups):
        part = sliced(g, Value.of(images), {3: slice(i * depth, (i + 1) * depth)}).tensor
        inputs = [part, *weights.tensors(part, _NHWC, slice(i * count, (i + 1) * count))]
        shape = (part.shape[0], *sides, count)
        results.append(Value.of(g.compute("CONV_2D", inputs, shape, **options)))
    return _result(g, g.in_order(joined(g, results, 3)))


@op(aten.conv_transpose1d.default, aten.conv_transpose2d.input, integers=INTEGERS)
def deconvolve(g: TfliteBuilder, x: Operand, weight: Operand, bias: Any, *window: Any) -> Value:
    stride, padding, _, groups, dilation = window
    dims = weight.rank - 2
    images, sides = _images(g, x, dims), _result_sides(g, dims)
    kernel, stride = _pair(weight.shape[2:], dims), _pair(stride, dims)
    _require("filter", kernel, range(1, 17))
    _require("dilation", dilation, (1,))
    _require("count of groups", [groups], (1,))
    full = [(n - 1) * s + k for n, s, k in zip(images.shape[1:3], stride, kernel, strict=True)]
    kept = [slice(p, p + side) for p, side in zip(_pair(padding, dims, 0), sides, strict=True)]
    if any(part.stop > size for part, size in zip(kept, full, strict=True)):
        raise Unsupported("its output padding is larger than its padding")
    weights = Weights.of(g, x, weight, bias, 1)
    weights.data = weights.data.unsqueeze(2) if dims == 1 else weights.data
    filters, shift = weights.tensors(images, _NHWC, packs=False)
    shape = [images.shape[0], *full, weight.shape[1]]
    options = {"padding": _VALID, "strideH": stride[0], "strideW": stride[1]}
    result = g.compute("TRANSPOSE_CONV", [shape, filters, images, shift], shape, **options)
    return _result(g, sliced(g, Value.of(result), dict(enumerate(kept, 1))).tensor)


@op(aten.convolution.default, integers=INTEGERS, fuses=True)
def convolution(g: TfliteBuilder, x: Operand, weight: Operand, bias: Any, *window: Any) -> Value:
    stride, padding, dilation, transposed, extra, groups = window
    if transposed:
        return deconvolve(g, x, weight, bias, stride, padding, extra, groups, dilation)
    return convolve(g, x, weight, bias, stride, padding, dilation, groups)


def _dims(g: TfliteBuilder) -> int:
    return 1 if "1d" in str(g.node.target) else 2


def _pool(
    g: TfliteBuilder, code: str, x: Operand, window: Any, counts_padding: bool = False
) -> Any:
    dims = _dims(g)
    images, sides = _images(g, x, dims), _result_sides(g, dims)
    kernel, stride = _pair(window[0], dims), _pair(window[1] or window[0], dims)
    padding = _pair(window[2], dims, 0)
    rims, same = _rims(images, sides, kernel, stride, padding)
    _require("window's area", [math.prod(kernel)], range(1, MAX_SIDE + 1))
    if kernel != (1, 1) and (kernel != images.shape[1:3] or any(padding)):
        _require("window", kernel, range(1, 9))
        if any(step > size for step, size in zip(stride, kernel, strict=True)):
            raise Unsupported(f"its stride, {list(stride)}, is over its window, {list(kernel)}")
    # TFLite's own padding never counts toward a mean, and that of a PAD always does.
    same &= not (counts_padding and any(padding))
    counted = [(0, 0), *((p, p) if counts_padding else (0, 0) for p in padding), (0, 0)]
    if not same and code == "AVERAGE_POOL_2D":
        if any(max(rim) > max(most) for rim, most in zip(rims, counted, strict=True)):
            raise Unsupported("its windows reach over padding that does not count toward the mean")
        images = padded(g, images, rims)
    elif not same:
        images = padded(g, images, rims, -math.inf)
    options = {"padding": _SAME if same else _VALID, "strideH": stride[0], "strideW": stride[1]}
    options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
    shape = (images.shape[0], *sides, images.shape[3])
    return _result(g, g.model.move(code, [images], shape, **options))


@op(aten.max_pool1d.default, aten.max_pool2d.default, integers=INTEGERS)
def max_pool(g: TfliteBuilder, x: Operand, *window: Any) -> Any:
    _require("dilation", window[3], (1,))
    return _pool(g, "MAX_POOL_2D", x, window)


@op(aten.avg_pool1d.default, aten.avg_pool2d.default, integers=INTEGERS)
def avg_pool(g: TfliteBuilder, x: Operand, *window: Any) -> Any:
    if any(divisor is not None for divisor in window[5:]):
        raise Unsupported(f"divisor_override is {window[5]}; only None is supported")
    return _pool(g, "AVERAGE_POOL_2D", x, window, counts_padding=window[4])


def _even_window(x: Operand, sides: Sequence[int]) -> Any:
    sizes = x.shape[-len(sides) :]
    if any(not side or size % side for size, side in zip(sizes, sides, strict=True)):
        raise Unsupported(f"the sides {list(sizes)} do not divide evenly into {list(sides)}")
    return [size // side for size, side in zip(sizes, sides, strict=True)], None, 0


@op(aten.adaptive_avg_pool1d.default, aten.adaptive_avg_pool2d.default, integers=INTEGERS)
def adaptive_avg_pool(g: TfliteBuilder, x: Operand, sides: Sequence[int]) -> Any:
    if set(sides) == {1}:
        return reduce(g, "MEAN", x.value, range(-_dims(g), 0))
    return _pool(g, "AVERAGE_POOL_2D", x, _even_window(x, g.result.shape[-_dims(g) :]))


def _resize(g: TfliteBuilder, code: str, x: Operand, factors: Any, **options: bool) -> Value:
    dims = _dims(g)
    images, sides = _images(g, x, dims), _result_sides(g, dims)
    if factors and tuple(n * f for n, f in zip(x.shape[2:], factors, strict=True)) != sides[-dims:]:
        raise Unsupported(f"the scale factors {factors} do not give whole sizes; give `size`")
    shape = (images.shape[0], *sides, images.shape[3])
    return _result(g, g.model.move(code, [images, list(sides)], shape, **options))


@op(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, integers=INTEGERS)
def nearest(g: TfliteBuilder, x: Operand, sides: Any, factors: Any) -> Value:
    return _resize(g, "RESIZE_NEAREST_NEIGHBOR", x, factors)


@op(aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec)
def bilinear(g: TfliteBuilder, x: Operand, sides: Any, corners: bool, factors: Any) -> Value:
    options = {"alignCorners": corners, "halfPixelCenters": not corners}
    return _resize(g, "RESIZE_BILINEAR", x, None if corners else factors, **options)

"""Convolutions, pools and resizing. MLX runs them channels last, so each rule transposes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name, window_of
from depute.plugins import Unsupported
from depute_mps.builder import MlxBuilder
from depute_mps.rules.movement import padded, repeated, taken
from depute_mps.rules.table import floating, replaced, rule, static
from depute_mps.values import Value, as_value, constant, larger, mean, smaller


def _channels_last(x: Value, dims: int) -> Value:
    x = x if x.rank == dims + 2 else x.reshape((1, *x.shape))
    return floating(x).permute((0, *range(2, dims + 2), 1))


def _like(x: Value, y: Value, sizes: Sequence[Any]) -> Value:
    """Give channels-last `y` the layout of `x`. `sizes` is y's channel count and spatial sizes."""
    y = y.permute((0, len(sizes), *range(1, len(sizes))))
    return y if x.rank > len(sizes) else y.reshape(sizes)


def _filter(weight: Value, groups: int, transposed: bool) -> Value:
    shape, spatial = weight.shape, range(2, weight.rank)
    if transposed:
        split = weight.reshape((groups, shape[0] // groups, *shape[1:]))
        weight = _moved(split, (0, 2, 1, *(axis + 1 for axis in spatial)))
        weight = weight.reshape((groups * shape[1], shape[0] // groups, *shape[2:]))
    return _moved(weight, (0, *spatial, 1))


def _moved(x: Value, order: Sequence[int]) -> Value:
    return x.permute(order) if x.data is None else constant(x.data.permute(order), x.dtype)


@rule("convolution", *(f"conv{n}d conv{n}d.padding" for n in "123"))
@rule("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def convolution(g: MlxBuilder, x: Value, weight: Value, bias: Value | None, *_: Any) -> Value:
    w = window_of(g.node)
    dims, extents = w.dims, [span - 1 for span in w.spans]
    static(weight.shape, "the sizes of its weight")
    if dims == 3 and w.groups != 1:
        raise Unsupported(f"it has {w.groups} groups, and MLX has them only in 1-D and 2-D")
    widths = list(zip(w.before, w.after, strict=True))
    stride, input_dilation = w.stride, (1,) * dims
    if w.transposed:
        sides = zip(extents, w.before, w.output_padding, strict=True)
        widths = [(extent - p, extent - p + extra) for extent, p, extra in sides]
        stride, input_dilation = input_dilation, stride
    numbers, sizes = [w.groups, w.transposed], []
    for i, (before, after) in enumerate(widths):
        numbers += stride[i], max(before, 0), max(after, 0), w.dilation[i], input_dilation[i]
        spanned = (x.shape[i - dims] - 1) * input_dilation[i] + before + after - extents[i]
        sizes.append(spanned // stride[i] + 1)
    # MLX's convolution has no bias, so a bias is added separately. Use fp32 in that case, because
    # rounding to 16 bits both before and after the add would cost 3 dB of SNR.
    image = _channels_last(x, dims).wide() if bias else _channels_last(x, dims)
    weight = _filter(weight, w.groups, w.transposed).to(image.dtype)
    y = Value("convolution", [image, weight], numbers)
    for i, (before, after) in enumerate(widths):
        # MLX would apply negative padding before it dilates the input, so crop the result instead.
        if min(before, after) < 0:
            y = y.slice(i + 1, max(-before, 0), sizes[i] + max(-before, 0))
    return _like(x, y + bias.to(y.dtype) if bias else y, (weight.shape[0], *sizes))


class _Pool:
    def __init__(self, g: MlxBuilder, x: Value) -> None:
        self.x, self.window = x, (w := window_of(g.node))
        self.dims = w.dims
        settings = zip(w.kernel, w.stride, w.dilation, strict=True)
        self.numbers = [1, 1, 1, *itertools.chain(*settings)]
        self.padding = list(zip(w.before, w.after, strict=True))
        self.sizes: list[Any] = []
        # How far the last window reaches beyond the padding, as (before, after) in each dim.
        self.overhang: list[tuple[int, Any]] = []
        for n, span, s, p in zip(x.shape[-w.dims :], w.spans, w.stride, w.before, strict=True):
            slack = n + 2 * p - (span - 1) - 1
            last = smaller((slack + s - 1) // s, (n + p - 1) // s) if w.ceil_mode else slack // s
            self.sizes.append(last + 1)
            self.overhang.append((0, larger(last * s - slack, 0) if w.ceil_mode else 0))

    def reduce(self, op: str, values: Value, padding: float, overhang: float) -> Value:
        values = padded(values, [(0, 0), *self.padding, (0, 0)], padding)
        values = padded(values, [(0, 0), *self.overhang, (0, 0)], overhang)
        windows = Value("windows", [values], [*self.numbers, 1, 1, 1])
        return windows.reduce(op, range(self.dims + 2, 2 * self.dims + 4), keep=False)

    def result(self, y: Value) -> Value:
        return _like(self.x, y, (self.x.shape[-self.dims - 1], *self.sizes))


@rule("max_pool1d max_pool2d max_pool3d", derived="max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(g: MlxBuilder, x: Value, *_: Any) -> Value:
    pool = _Pool(g, x)
    return pool.result(pool.reduce("max", _channels_last(x, pool.dims), -math.inf, -math.inf))


@rule("avg_pool1d avg_pool2d avg_pool3d")
def avg_pool(g: MlxBuilder, x: Value, *_: Any) -> Value:
    pool = _Pool(g, x)
    w = pool.window
    divisor: Any = w.divisor_override
    if divisor is None and (w.ceil_mode or (any(w.before) and not w.count_include_pad)):
        ones = as_value(1, torch.float32).broadcast((1, *x.shape[-pool.dims :], 1))
        divisor = pool.reduce("sum", ones, w.count_include_pad, 0)
    total = pool.reduce("sum", _channels_last(x, pool.dims).wide(), 0, 0)
    return pool.result(total / (divisor or math.prod(w.kernel)))


@rule("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(g: MlxBuilder, x: Value, sizes: Sequence[Any]) -> Any:
    if all(n == 1 for n in sizes):
        return mean(x.wide(), range(x.rank - len(sizes), x.rank))
    return avg_pool(g, x)


@rule(*(f"upsample_nearest{n}d.vec" for n in "123"))
@rule("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")
def resize(g: MlxBuilder, x: Value, size: Any, *rest: Any) -> Value:
    nearest, factors = "nearest" in base_name(g.node), rest[-1]
    if nearest and factors and all(factor in (1, 2, 4, 8) for factor in factors):
        return repeated(x, [1, 1, *map(int, factors)], each_item=True)
    old = static([*x.shape[2:], *(size or ())], "the sizes that it resizes")[: x.rank - 2]
    op: Any = g.node.target

    def probe(axis: int, line: torch.Tensor) -> torch.Tensor:
        """Run PyTorch's op on an image that has the values `line` along one axis.

        The result shows which source pixels PyTorch picks, and with what weights.
        """
        image = line.float().view(-1, *(1,) * (x.rank - 1 - axis)).expand(1, 1, *old)
        resized = op(image.contiguous(), size, *rest).movedim(axis, -1)
        return resized[(0,) * (x.rank - 1)]

    y = x if nearest else floating(x).wide()
    for axis, count in enumerate(old, 2):
        at = probe(axis, torch.arange(count))
        if nearest:
            y = taken(y, axis, constant(at.int()))
            continue
        # Each output interpolates between one even and one odd source pixel.
        even, odd = (
            taken(y, axis, constant(pixels.clamp(max=count - 1).int()))
            for pixels in ((at / 2).round() * 2, (at / 2).floor() * 2 + 1)
        )
        share = probe(axis, torch.arange(count) % 2).reshape(-1, *(1,) * (x.rank - 1 - axis))
        shape = replaced(y.shape, axis, len(at))
        y = (even * constant(1 - share) + odd * constant(share)).shaped(shape)
    return y

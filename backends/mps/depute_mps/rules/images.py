"""Convolutions, pools and resizing. MLX wants channels last; see `values.each`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.plugins import Unsupported
from depute_mps.builder import MlxBuilder
from depute_mps.rules.movement import padded, repeated, taken
from depute_mps.rules.table import floating, op_of, replaced, rule, static
from depute_mps.values import Value, as_value, constant, larger, mean, smaller


def _for_each(values: Any, dims: int) -> list[int]:
    values = static([values] if isinstance(values, int) else values, "its strides and paddings")
    return values * dims if len(values) == 1 else values


def _channels_last(x: Value, dims: int) -> Value:
    x = x if x.rank == dims + 2 else x.reshape((1, *x.shape))
    return floating(x).permute((0, *range(2, dims + 2), 1))


def _like(x: Value, y: Value, sizes: Sequence[Any]) -> Value:
    """A result in the layout of its input. `sizes` are its channels, and then its sides."""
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


@rule("convolution")
def convolution(g: MlxBuilder, x: Value, weight: Value, bias: Value | None, *rest: Any) -> Value:
    stride, padding, dilation, transposed, extra, groups = rest
    dims, kernel = weight.rank - 2, static(weight.shape, "the sizes of its weight")[2:]
    if dims == 3 and groups != 1:
        raise Unsupported(f"it has {groups} groups, and MLX has them only in 1-D and 2-D")
    stride, dilation, extra = (_for_each(v, dims) for v in (stride, dilation, extra))
    reach = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
    if isinstance(padding, str):
        widths = [(r // 2, r - r // 2) if padding == "same" else (0, 0) for r in reach]
    else:
        widths = [(p, p) for p in _for_each(padding, dims)]
    spread = [1] * dims
    if transposed:
        widths = [(r - p, r - p + e) for r, (p, _), e in zip(reach, widths, extra, strict=True)]
        stride, spread = spread, stride
    numbers, sizes = [groups, transposed], []
    for i, (before, after) in enumerate(widths):
        numbers += stride[i], max(before, 0), max(after, 0), dilation[i], spread[i]
        spanned = (x.shape[i - dims] - 1) * spread[i] + before + after - reach[i]
        sizes.append(spanned // stride[i] + 1)
    # MLX adds no bias before it rounds, and rounding twice would cost 3 dB.
    image = _channels_last(x, dims).wide() if bias else _channels_last(x, dims)
    weight = _filter(weight, groups, transposed).to(image.dtype)
    y = Value("convolution", [image, weight], numbers)
    for i, (before, after) in enumerate(widths):
        # MLX would cut a negative padding off before it spreads the input.
        if min(before, after) < 0:
            y = y.slice(i + 1, max(-before, 0), sizes[i] + max(-before, 0))
    return _like(x, y + bias.to(y.dtype) if bias else y, (weight.shape[0], *sizes))


@rule(*(f"conv{n}d conv{n}d.padding" for n in "123"))
def conv(g: MlxBuilder, x: Value, weight: Value, bias: Any, *rest: Any) -> Any:
    stride, padding, dilation, groups = rest
    return convolution(g, x, weight, bias, stride, padding, dilation, False, 0, groups)


@rule("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def conv_transpose(g: MlxBuilder, x: Value, weight: Value, bias: Any, *rest: Any) -> Any:
    stride, padding, extra, groups, dilation = rest
    return convolution(g, x, weight, bias, stride, padding, dilation, True, extra, groups)


class _Pool:
    def __init__(self, g: MlxBuilder, x: Value, ceil_mode: bool, kernel: Any, *rest: Any) -> None:
        self.dims = dims = next(n for n in (1, 2, 3) if f"{n}d" in op_of(g))
        stride, padding, dilation = rest
        kernel, stride, padding, dilation = (
            _for_each(v, dims) for v in (kernel, stride or kernel, padding, dilation)
        )
        self.x, self.area = x, math.prod(kernel)
        self.numbers = [1, 1, 1, *itertools.chain(*zip(kernel, stride, dilation, strict=True))]
        self.padding = [(p, p) for p in padding]
        self.sizes: list[Any] = []
        # What the last window reaches beyond the padding.
        self.overhang: list[tuple[int, Any]] = []
        for n, k, s, p, d in zip(x.shape[-dims:], kernel, stride, padding, dilation, strict=True):
            room = n + 2 * p - (k - 1) * d - 1
            steps = smaller((room + s - 1) // s, (n + p - 1) // s) if ceil_mode else room // s
            self.sizes.append(steps + 1)
            self.overhang.append((0, larger(steps * s - room, 0) if ceil_mode else 0))

    def reduce(self, op: str, values: Value, padding: float, overhang: float) -> Value:
        values = padded(values, [(0, 0), *self.padding, (0, 0)], padding)
        values = padded(values, [(0, 0), *self.overhang, (0, 0)], overhang)
        windows = Value("windows", [values], [*self.numbers, 1, 1, 1])
        return windows.reduce(op, range(self.dims + 2, 2 * self.dims + 4), keep=False)

    def result(self, y: Value) -> Value:
        return _like(self.x, y, (self.x.shape[-self.dims - 1], *self.sizes))


@rule("max_pool1d max_pool2d max_pool3d")
def max_pool(g: MlxBuilder, x: Value, *rest: Any) -> Value:
    *window, ceil_mode = rest
    pool = _Pool(g, x, ceil_mode, *window)
    return pool.result(pool.reduce("max", _channels_last(x, pool.dims), -math.inf, -math.inf))


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool_with_indices(g: MlxBuilder, *args: Any) -> list[Value]:
    return [max_pool(g, *args)]


@rule("avg_pool1d avg_pool2d avg_pool3d")
def avg_pool(g: MlxBuilder, x: Value, *rest: Any) -> Value:
    kernel, stride, padding, ceil_mode, counts_padding = rest[:5]
    divisor = rest[5] if len(rest) > 5 else None
    pool = _Pool(g, x, ceil_mode, kernel, stride, padding, 1)
    if divisor is None and (ceil_mode or not counts_padding):
        ones = as_value(1, torch.float32).broadcast((1, *x.shape[-pool.dims :], 1))
        divisor = pool.reduce("sum", ones, counts_padding, 0)
    total = pool.reduce("sum", _channels_last(x, pool.dims).wide(), 0, 0)
    return pool.result(total / (divisor or pool.area))


@rule("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(g: MlxBuilder, x: Value, sizes: Sequence[Any]) -> Any:
    if all(n == 1 for n in sizes):
        return mean(x.wide(), range(x.rank - len(sizes), x.rank), x.shape)
    old = static(x.shape[-len(sizes) :], "the sizes that it pools")
    pairs = list(zip(old, static(sizes, "the sizes of its result"), strict=True))
    if any(not new or n % new for n, new in pairs):
        raise Unsupported(f"the windows that take {old} to {list(sizes)} differ in size")
    return avg_pool(g, x, [n // new for n, new in pairs], [], 0, False, True)


@rule(*(f"upsample_nearest{n}d.vec" for n in "123"))
@rule("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")
def resize(g: MlxBuilder, x: Value, size: Any, *rest: Any) -> Value:
    nearest, factors = "nearest" in op_of(g), rest[-1]
    if nearest and factors and all(factor in (1, 2, 4, 8) for factor in factors):
        return repeated(x, [1, 1, *map(int, factors)], each_item=True)
    old = static([*x.shape[2:], *(size or ())], "the sizes that it resizes")[: x.rank - 2]
    op: Any = g.node.target

    def probe(axis: int, line: torch.Tensor) -> torch.Tensor:
        """What PyTorch makes of an image that varies along one axis: its rounding has quirks."""
        image = line.float().view(-1, *(1,) * (x.rank - 1 - axis)).expand(1, 1, *old)
        resized = op(image.contiguous(), size, *rest).movedim(axis, -1)
        return resized[(0,) * (x.rank - 1)]

    y = x if nearest else floating(x).wide()
    for axis, count in enumerate(old, 2):
        at = probe(axis, torch.arange(count))
        if nearest:
            y = taken(y, y.shape, axis, constant(at.int()))
            continue
        # Of the two pixels that are mixed, one is even and one is odd.
        even, odd = (
            taken(y, y.shape, axis, constant(pixels.clamp(max=count - 1).int()))
            for pixels in ((at / 2).round() * 2, (at / 2).floor() * 2 + 1)
        )
        share = probe(axis, torch.arange(count) % 2).reshape(-1, *(1,) * (x.rank - 1 - axis))
        y = (even * constant(1 - share) + odd * constant(share)).shaped(
            replaced(y.shape, axis, len(at))
        )
    return y

"""Convolutions, pooling and resizing."""

import functools
from collections.abc import Callable
from typing import Any

from depute.graph import arguments
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_coreml import compression
from depute_coreml.builder import MilBuilder
from depute_coreml.rules.reduction import reduce
from depute_coreml.rules.table import rule


def _each_axis(values: Any, count: int) -> list[int]:
    values = [values] if isinstance(values, int) else values
    return [int(n) for n in values] * (count if len(values) == 1 else 1)


def _batched(g: MilBuilder, x: Operand, count: int, make: Callable[[Any], Any]) -> Any:
    """Apply an op with `count` spatial dimensions to a tensor that may have no batch."""
    if x.rank == count + 2:
        return make(g.get(x))
    return g.emit("squeeze", x=make(g.emit("expand_dims", x=x, axes=[0])), axes=[0])


def _padding(before: list[int], after: list[int]) -> dict[str, Any]:
    sides = [n for pair in zip(before, after, strict=True) for n in pair]
    return {"pad_type": "custom", "pad": sides} if any(sides) else {"pad_type": "valid"}


@rule("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding convolution")
@rule("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def convolution(g: MilBuilder, x: Operand, weight: Operand, bias: Any, *_: Any) -> Any:
    given, count = arguments(g.node), weight.rank - 2
    strides, dilations = (_each_axis(given[key], count) for key in ("stride", "dilation"))
    is_transposed = given.get("transposed", "output_padding" in given)
    if isinstance(padding := given["padding"], str):
        spans = zip(weight.shape[2:], dilations, strict=True)
        totals = [(int(n) - 1) * step * (padding == "same") for n, step in spans]
        before, after = [n // 2 for n in totals], [n - n // 2 for n in totals]
    else:
        before = after = _each_axis(padding, count)
    settings = {}
    if is_transposed:
        extra = _each_axis(given["output_padding"], count)
        after = [n - more for n, more in zip(after, extra, strict=True)]
        if min(after) < 0:
            raise Unsupported(f"its output_padding, {extra}, is more than its padding, {before}")
        if g.result.is_static:
            settings["output_shape"] = [1, *g.result.shape][-count - 2 :]
    op = "conv_transpose" if is_transposed else "conv"
    if bias is not None and bias.constant is None:
        g.needs(17, "a bias that is not a constant")

    def make(var: Any) -> Any:
        given_too = _padding(before, after) | settings | {"groups": int(given["groups"])}
        kernel = compression.weight(g, weight)
        return g.emit(
            op, x=var, weight=kernel, bias=bias, strides=strides, dilations=dilations, **given_too
        )

    return _batched(g, x, count, make)


def _pool(g: MilBuilder, op: str, x: Operand, count: int, *window: Any, **more: Any) -> Any:
    kernel, strides, padding, ceil_mode = window
    kernel, strides, padding = (_each_axis(n, count) for n in (kernel, strides or kernel, padding))
    if ceil_mode and not all(isinstance(size, int) for size in x.shape[-count:]):
        raise Unsupported("with ceil_mode, Core ML's size differs from PyTorch's for some inputs")
    more |= _padding(padding, padding) | {"strides": strides, "ceil_mode": ceil_mode}
    return _batched(g, x, count, lambda var: g.emit(op, x=var, kernel_sizes=kernel, **more))


def _max_pool(
    count: int, g: MilBuilder, x: Operand, kernel: Any, strides: Any, padding: Any, *rest: Any
) -> Any:
    dilations, ceil_mode = rest
    if set(_each_axis(dilations, count)) != {1}:
        raise Unsupported(f"its dilation is {dilations}, which Core ML's pooling lacks")
    var = _pool(g, "max_pool", x, count, kernel, strides, padding, ceil_mode)
    return [var] if isinstance(g.result, list) else var


def _avg_pool(
    count: int,
    g: MilBuilder,
    x: Operand,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
) -> Any:
    window = kernel, strides, padding, ceil_mode
    return _pool(g, "avg_pool", x, count, *window, exclude_padding_from_average=not counts_padding)


def _adaptive(op: str, count: int, g: MilBuilder, x: Operand, sizes: Any) -> Any:
    sizes = _each_axis(sizes, count)
    pairs = list(zip(x.shape[-count:], sizes, strict=True))
    if set(sizes) == {1}:
        var = reduce(g, "mean" if op == "avg" else op, g.get(x), range(-count, 0))
    elif any(old % new for old, new in pairs):
        raise Unsupported(f"{x} does not divide into {sizes} equal windows")
    else:
        var = _pool(g, f"{op}_pool", x, count, [old // new for old, new in pairs], None, 0, False)
    return [var] if op == "max" else var


for _n in (1, 2, 3):
    rule(f"max_pool{_n}d max_pool{_n}d_with_indices")(functools.partial(_max_pool, _n))
    rule(f"avg_pool{_n}d")(functools.partial(_avg_pool, _n))
    rule(f"adaptive_avg_pool{_n}d")(functools.partial(_adaptive, "avg", _n))
    rule(f"adaptive_max_pool{_n}d")(functools.partial(_adaptive, "max", _n))
rule("_adaptive_avg_pool2d")(functools.partial(_adaptive, "avg", 2))


def _whole_factors(g: MilBuilder, x: Operand, factors: Any) -> dict[str, int] | None:
    pairs = zip(x.shape[2:], g.result.shape[2:], strict=True)
    factors = factors or [new / old for old, new in pairs]
    keys = "scale_factor_height", "scale_factor_width"
    return None if any(n % 1 for n in factors) else dict(zip(keys, map(int, factors), strict=True))


@rule("upsample_nearest2d.vec")
def upsample_nearest(g: MilBuilder, x: Operand, sizes: Any, factors: Any) -> Any:
    if not (whole := _whole_factors(g, x, factors)):
        raise Unsupported(
            f"{x} to {g.result} is no whole factor, where Core ML may round otherwise"
        )
    return g.emit("upsample_nearest_neighbor", x=x, **whole)


@rule("upsample_bilinear2d.vec")
def upsample_bilinear(g: MilBuilder, x: Operand, sizes: Any, aligned: bool, factors: Any) -> Any:
    if whole := _whole_factors(g, x, factors):
        return g.emit("upsample_bilinear", x=x, align_corners=aligned, **whole)
    height, width = map(int, g.result.shape[2:])
    if factors and not aligned and list(factors) != [height / x.shape[2], width / x.shape[3]]:
        raise Unsupported(f"its scale factors, {factors}, are not the ratios of its sizes")
    mode = "STRICT_ALIGN_CORNERS" if aligned else "UNALIGN_CORNERS"
    target = {"target_size_height": height, "target_size_width": width}
    return g.emit("resize_bilinear", x=x, sampling_mode=mode, **target)

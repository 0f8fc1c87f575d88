"""Convolutions, pooling and resizing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from depute.graph import window_of
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_coreml import compression
from depute_coreml.builder import MilBuilder
from depute_coreml.rules.reduction import reduce
from depute_coreml.rules.table import rule


def _batched(g: MilBuilder, x: Operand, count: int, make: Callable[[Any], Any]) -> Any:
    """Apply an op with `count` spatial dimensions to a tensor that may have no batch."""
    if x.rank == count + 2:
        return make(g.get(x))
    return g.emit("squeeze", x=make(g.emit("expand_dims", x=x, axes=[0])), axes=[0])


def _padding(before: Sequence[int], after: Sequence[int]) -> dict[str, Any]:
    sides = [n for pair in zip(before, after, strict=True) for n in pair]
    return {"pad_type": "custom", "pad": sides} if any(sides) else {"pad_type": "valid"}


@rule("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding convolution")
@rule("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def convolution(g: MilBuilder, x: Operand, weight: Operand, bias: Any, *_: Any) -> Any:
    w = window_of(g.node)
    after = [n - more for n, more in zip(w.after, w.output_padding, strict=True)]
    if min(after) < 0:
        extra, padding = list(w.output_padding), list(w.before)
        raise Unsupported(f"its output_padding, {extra}, is more than its padding, {padding}")
    settings: dict[str, Any] = {"strides": list(w.stride), "dilations": list(w.dilation)}
    settings |= _padding(w.before, after)
    if w.transposed and g.result.is_static:
        settings["output_shape"] = list(w.result_shape)
    if bias is not None and bias.constant is None:
        g.needs(17, "a bias that is not a constant")

    def make(var: Any) -> Any:
        op = "conv_transpose" if w.transposed else "conv"
        kernel = compression.weight(g, weight)
        return g.emit(op, x=var, weight=kernel, bias=bias, **settings, groups=w.groups)

    return _batched(g, x, w.dims, make)


def _pool(op: str, g: MilBuilder, x: Operand, *_: Any) -> Any:
    w = window_of(g.node).without("dilation", "divisor_override")
    if w.ceil_mode and not all(isinstance(size, int) for size in w.input_shape[2:]):
        raise Unsupported("with ceil_mode, Core ML's size differs from PyTorch's for some inputs")
    settings: dict[str, Any] = {"kernel_sizes": list(w.kernel)}
    if op == "avg":
        settings["exclude_padding_from_average"] = not w.count_include_pad
    settings |= _padding(w.before, w.after) | {"strides": list(w.stride), "ceil_mode": w.ceil_mode}
    pooled = _batched(g, x, w.dims, lambda var: g.emit(f"{op}_pool", x=var, **settings))
    return [pooled] if isinstance(g.result, list) else pooled


def _adaptive(op: str, g: MilBuilder, x: Operand, sides: Any) -> Any:
    if set(sides) != {1}:
        return _pool(op, g, x)
    var = reduce(g, "mean" if op == "avg" else op, g.get(x), range(-len(sides), 0))
    return [var] if op == "max" else var


for _n in (1, 2, 3):
    rule(f"max_pool{_n}d max_pool{_n}d_with_indices")(functools.partial(_pool, "max"))
    rule(f"avg_pool{_n}d")(functools.partial(_pool, "avg"))
    rule(f"adaptive_avg_pool{_n}d")(functools.partial(_adaptive, "avg"))
    rule(f"adaptive_max_pool{_n}d")(functools.partial(_adaptive, "max"))
rule("_adaptive_avg_pool2d")(functools.partial(_adaptive, "avg"))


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

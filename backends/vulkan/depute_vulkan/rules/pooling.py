"""Pooling and resizing, which work on each channel of an image separately."""

import enum
import math
from collections.abc import Sequence
from typing import Any

from depute.graph import base_name, max_size, window_of
from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.reduction import Reduction, mean, reduced
from depute_vulkan.rules.table import rule
from depute_vulkan.rules.window import Geometry
from depute_vulkan.schema import SizeOp
from depute_vulkan.sizes import Formula, float_bits

# These modes are numbered as in shaders/pool.comp and shaders/resize.comp.
Pool = enum.IntEnum("Pool", "MAX MAX_INDEX SUM MEAN MEAN_WITH_PADDING", start=0)
Resize = enum.IntEnum("Resize", "NEAREST NEAREST_EXACT LINEAR LINEAR_ALIGNED", start=0)

# A larger window would make an invocation's loop too long for some drivers.
_LARGEST_WINDOW = 1 << 14


def _by_plane(
    g: Emitter, shader: str, x: Value, window: Geometry, options: Sequence[int], *params: Any
) -> Value:
    view = g.reals(x)
    planes = view.picked(range(x.rank - len(window.result)))
    shape = (*planes.shape, *window.result)
    options = [*options, 0, 0, *window.options()]
    kernel = Kernel(shader, [planes], options, window.parameters(view, params), math.prod(shape))
    return Value(Term(kernel), shape, x.dtype)


def _pool(g: Emitter, x: Value, mode: int, sides: Sequence[Any] = ()) -> Value:
    """`sides` is given only for an adaptive pool, and holds the result's spatial sizes."""
    if sides:
        pairs = list(zip(x.shape[-len(sides) :], sides, strict=True))
        if any((max_size(old) + 1) * max_size(new) >= 2**31 for old, new in pairs):
            raise Unsupported("a size times its pooled size overflows the shader's 32-bit integers")
        window = Geometry(sides)
        taps = math.prod(max_size(old) // max(int(new), 1) + 2 for old, new in pairs)
    else:
        window = Geometry.of(window_of(g.node))
        taps = math.prod(window.kernel)
    if taps > _LARGEST_WINDOW:
        raise Unsupported(f"a window may hold {taps} elements, over {_LARGEST_WINDOW}")
    return _by_plane(g, "pool", x, window, [mode, bool(sides)])


def _with_indices(g: Emitter, x: Value, sides: Sequence[Any] = ()) -> list[Any]:
    pairs = zip(g.result, (Pool.MAX, Pool.MAX_INDEX), strict=True)
    return [wanted and _pool(g, x, mode, sides) for wanted, mode in pairs]


@rule("max_pool1d max_pool2d max_pool3d")
def max_pool(g: Emitter, x: Value, *_: Any) -> Value:
    return _pool(g, x, Pool.MAX)


@rule("max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices")
def max_pool_with_indices(g: Emitter, x: Value, *_: Any) -> list[Any]:
    return _with_indices(g, x)


@rule("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(g: Emitter, x: Value, sides: Any) -> list[Any]:
    if set(sides) == {1} and g.result[1] is None:
        return [reduced(g, x, range(-len(sides), 0), Reduction.MAX)]
    return _with_indices(g, x, sides)


@rule("avg_pool1d avg_pool2d avg_pool3d")
def avg_pool(g: Emitter, x: Value, *_: Any) -> Value:
    w = window_of(g.node)
    if w.divisor_override:
        return g.map(lambda total: total / w.divisor_override, _pool(g, x, Pool.SUM))
    return _pool(g, x, Pool.MEAN_WITH_PADDING if w.count_include_pad else Pool.MEAN)


@rule("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(g: Emitter, x: Value, sides: Any) -> Value:
    return mean(g, x, range(-len(sides), 0)) if set(sides) == {1} else _pool(g, x, Pool.MEAN, sides)


def _scale(mode: int, old: Any, new: Any, factor: float | None) -> Any:
    """Return the step in input pixels from one output pixel to the next, as float32 bits."""
    if mode == Resize.LINEAR_ALIGNED:
        return Formula(SizeOp.RATIO, old - 1, new - 1)
    if not factor:
        return Formula(SizeOp.RATIO, old, new)
    if mode == Resize.NEAREST and factor not in (1, 2) and new in (old, old * 2):
        raise Unsupported(f"PyTorch's kernels disagree on a factor of {factor} for {old} pixels")
    # PyTorch ignores a factor that is too near 1 to change the size.
    return float_bits(1 if mode == Resize.LINEAR and new == old else 1 / factor)


def _resize(g: Emitter, x: Value, mode: int, factors: Any) -> Value:
    sides = g.result.shape[2:]
    axes = zip(x.shape[2:], sides, factors or [None] * len(sides), strict=True)
    scales = [0] * (3 - len(sides)) + [_scale(mode, *axis) for axis in axes]
    return _by_plane(g, "resize", x, Geometry(sides), [mode, len(sides)], *scales)


@rule(*(f"upsample_nearest{n}d.vec _upsample_nearest_exact{n}d.vec" for n in "123"))
def nearest(g: Emitter, x: Value, sides: Any, factors: Any) -> Value:
    mode = Resize.NEAREST_EXACT if "exact" in base_name(g.node) else Resize.NEAREST
    return _resize(g, x, mode, factors)


@rule("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")
def linear(g: Emitter, x: Value, sides: Any, align_corners: bool, factors: Any) -> Value:
    return _resize(g, x, Resize.LINEAR_ALIGNED if align_corners else Resize.LINEAR, factors)

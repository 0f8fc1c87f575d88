"""Pools and resizes, which work on each plane of an image."""

import enum
import math
from collections.abc import Sequence
from typing import Any

from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.reduction import How, mean, reduced
from depute_vulkan.rules.table import given, rule
from depute_vulkan.rules.window import Window
from depute_vulkan.schema import SizeOp
from depute_vulkan.sizes import Formula, float_bits, largest

# As in shaders/pool.comp and shaders/resize.comp.
Pool = enum.IntEnum("Pool", "MAX MAX_INDEX SUM MEAN MEAN_WITH_PADDING", start=0)
Resize = enum.IntEnum("Resize", "NEAREST NEAREST_EXACT LINEAR LINEAR_ALIGNED", start=0)

# An invocation's loops must stay short.
_LARGEST_WINDOW = 1 << 14


def _by_plane(
    g: Emitter, shader: str, x: Value, window: Window, options: Sequence[int], *own: Any
) -> Value:
    view = g.reals(x)
    planes = view.picked(range(x.rank - len(window.result)))
    shape = (*planes.shape, *window.result)
    options = [*options, 0, 0, *window.options()]
    kernel = Kernel(shader, [planes], options, window.parameters(view, own), math.prod(shape))
    return Value(Term(kernel), shape, x.dtype)


def _pool(g: Emitter, x: Value, how: int, dims: int, *settings: Any) -> Value:
    """`settings` are the kernel, the stride, the padding and the dilation, or none if adaptive."""
    sides = next(filter(None, given(g.result, 1))).shape[-dims:]
    if settings:
        kernel, stride, padding, dilation = (given(setting, dims) for setting in settings)
        window, taps = Window(sides, kernel, stride or kernel, padding, dilation), math.prod(kernel)
    else:
        pairs = zip(x.shape[-dims:], sides, strict=True)
        window, taps = Window(sides), math.prod(largest(a) // max(int(b), 1) + 2 for a, b in pairs)
    if taps > _LARGEST_WINDOW:
        raise Unsupported(f"a window may hold {taps} elements, over {_LARGEST_WINDOW}")
    return _by_plane(g, "pool", x, window, [how, not settings])


def _pools(dims: int) -> None:
    last = list(range(-dims, 0))

    def with_indices(g: Emitter, x: Value, *settings: Any) -> list[Any]:
        pairs = zip(g.result, (Pool.MAX, Pool.MAX_INDEX), strict=True)
        return [wanted and _pool(g, x, how, dims, *settings) for wanted, how in pairs]

    @rule(f"max_pool{dims}d")
    def max_pool(g: Emitter, x: Value, *settings: Any) -> Value:
        return _pool(g, x, Pool.MAX, dims, *settings[:4])

    @rule(f"max_pool{dims}d_with_indices")
    def max_pool_with_indices(g: Emitter, x: Value, *settings: Any) -> list[Any]:
        return with_indices(g, x, *settings[:4])

    @rule(f"adaptive_max_pool{dims}d")
    def adaptive_max_pool(g: Emitter, x: Value, sides: Any) -> list[Any]:
        if set(sides) == {1} and g.result[1] is None:
            return [reduced(g, x, last, How.MAX)]
        return with_indices(g, x)

    @rule(f"avg_pool{dims}d")
    def avg_pool(g: Emitter, x: Value, *settings: Any) -> Value:
        kernel, stride, padding, _, counts_padding, divisor = (*settings, None)[:6]
        how = Pool.SUM if divisor else Pool.MEAN_WITH_PADDING if counts_padding else Pool.MEAN
        pooled = _pool(g, x, how, dims, kernel, stride, padding, 1)
        return g.map(lambda total: total / divisor, pooled) if divisor else pooled

    @rule(f"adaptive_avg_pool{dims}d" + f" _adaptive_avg_pool{dims}d" * (dims > 1))
    def adaptive_avg_pool(g: Emitter, x: Value, sides: Any) -> Value:
        return mean(g, x, last) if set(sides) == {1} else _pool(g, x, Pool.MEAN, dims)


def _scale(how: int, old: Any, new: Any, factor: float | None) -> Any:
    """The bits of the distance in the input between two pixels of the result."""
    if how == Resize.LINEAR_ALIGNED:
        return Formula(SizeOp.RATIO, old - 1, new - 1)
    if not factor:
        return Formula(SizeOp.RATIO, old, new)
    if how == Resize.NEAREST and factor not in (1, 2) and new in (old, old * 2):
        raise Unsupported(f"PyTorch's kernels disagree on a factor of {factor} for {old} pixels")
    # PyTorch ignores a factor that is too near 1 to change the size.
    return float_bits(1 if how == Resize.LINEAR and new == old else 1 / factor)


def _resize(g: Emitter, x: Value, how: int, factors: Any) -> Value:
    sides = g.result.shape[2:]
    axes = zip(x.shape[2:], sides, factors or [None] * len(sides), strict=True)
    scales = [0] * (3 - len(sides)) + [_scale(how, *axis) for axis in axes]
    return _by_plane(g, "resize", x, Window(sides), [how, len(sides)], *scales)


def _resizes(dims: int, linear_name: str) -> None:
    @rule(f"upsample_nearest{dims}d.vec")
    def nearest(g: Emitter, x: Value, sides: Any, factors: Any) -> Value:
        return _resize(g, x, Resize.NEAREST, factors)

    @rule(f"_upsample_nearest_exact{dims}d.vec")
    def nearest_exact(g: Emitter, x: Value, sides: Any, factors: Any) -> Value:
        return _resize(g, x, Resize.NEAREST_EXACT, factors)

    @rule(f"upsample_{linear_name}{dims}d.vec")
    def linear(g: Emitter, x: Value, sides: Any, align_corners: bool, factors: Any) -> Value:
        return _resize(g, x, Resize.LINEAR_ALIGNED if align_corners else Resize.LINEAR, factors)


for _dims, _name in enumerate(("linear", "bilinear", "trilinear"), 1):
    _pools(_dims)
    _resizes(_dims, _name)

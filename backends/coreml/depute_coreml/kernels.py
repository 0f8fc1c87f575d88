"""NumPy implementations of Core ML's ops, which run a model where Core ML is absent.

Each has the name and the parameters that Apple's reference gives the op in MIL.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# Scalar and boolean arguments arrive as arrays too. Most parameters need no default here, because
# coremltools stores the default values in the model.
Array = Any

KERNELS: dict[str, Callable[..., Any]] = {}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    KERNELS[function.__name__] = function
    return function


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float32, x.size).reshape(x.shape)


def _axes(axes: Array) -> tuple[int, ...] | None:
    return None if axes is None else tuple(axes.ravel())


def _along(vector: Array, axis: Array, rank: int) -> Array:
    return np.reshape(vector, [-1 if dim == axis % rank else 1 for dim in range(rank)])


def _affine(x: Array, gamma: Array, beta: Array, shape: Any) -> Array:
    x = x if gamma is None else x * gamma.reshape(shape)
    return x if beta is None else x + beta.reshape(shape)


def _numpy(names: str) -> Iterator[tuple[str, Any]]:
    """Parse a list of "mil_name=numpy_name" words. A single name serves for both."""
    return ((word.split("=")[0], getattr(np, word.split("=")[-1])) for word in names.split())


for _name, _function in _numpy(
    "abs ceil floor exp exp2 sin cos tan sinh cosh tanh sqrt square logical_not shape "
    "identity=asarray asin=arcsin acos=arccos atan=arctan atanh=arctanh"
):
    KERNELS[_name] = functools.partial(lambda f, x: np.asarray(f(x)), _function)
for _name, _function in _numpy(
    "add sub=subtract mul=multiply real_div=divide floor_div=floor_divide mod pow=power maximum "
    "minimum equal not_equal less less_equal greater greater_equal logical_and logical_or "
    "logical_xor"
):
    KERNELS[_name] = functools.partial(lambda f, x, y: f(x, y), _function)
for _name, _function in _numpy("sum mean max min prod"):
    KERNELS[f"reduce_{_name}"] = functools.partial(
        lambda f, x, keep_dims, axes=None: f(x, _axes(axes), keepdims=bool(keep_dims)), _function
    )
for _name, _function in _numpy("argmax argmin"):
    KERNELS[f"reduce_{_name}"] = functools.partial(
        lambda f, x, axis, keep_dims, output_dtype=None: f(x, axis, keepdims=bool(keep_dims)),
        _function,
    )

KERNELS.update(
    # The interpreter converts every result to its declared type, so a cast does nothing here.
    cast=lambda x, dtype: x,
    erf=_erf,
    log=lambda x, epsilon: np.log(x + epsilon),
    rsqrt=lambda x, epsilon: 1 / np.sqrt(x + epsilon if epsilon else x),
    clip=lambda x, alpha, beta: np.clip(x, alpha, beta),
    relu=lambda x: np.maximum(x, 0),
    relu6=lambda x: np.clip(x, 0, 6),
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    sigmoid_hard=lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    silu=lambda x: x / (1 + np.exp(-x)),
    softplus=lambda x: np.logaddexp(x, 0),
    elu=lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    leaky_relu=lambda x, alpha: np.where(x > 0, x, alpha * x),
    prelu=lambda x, alpha: np.where(x > 0, x, _along(alpha, 1, x.ndim) * x),
    select=lambda cond, a, b: np.where(cond, a, b),
    reduce_l1_norm=lambda x, **given: KERNELS["reduce_sum"](np.abs(x), **given),
    reduce_l2_norm=lambda x, **given: np.sqrt(KERNELS["reduce_sum"](x * x, **given)),
    linear=lambda x, weight, bias: x @ weight.T + bias,
    fill=lambda shape, value: np.full(shape, value),
    reshape=lambda x, shape: x.reshape(shape),
    expand_dims=lambda x, axes: np.expand_dims(x, tuple(axes)),
    squeeze=lambda x, axes=None: x.squeeze(_axes(axes)),
    transpose=lambda x, perm: x.transpose(perm),
    reverse=lambda x, axes=None: np.flip(x, _axes(axes)),
    tile=lambda x, reps: np.tile(x, reps),
    stack=lambda values, axis: np.stack(values, axis),
)


@kernel
def gelu(x: Array, mode: str) -> Array:
    if mode == "EXACT":
        return 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))
    if mode == "TANH_APPROXIMATION":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x / (1 + np.exp(-1.702 * x))


@kernel
def softmax(x: Array, axis: Array) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@kernel
def cumsum(x: Array, axis: Array, exclusive: Array, reverse: Array) -> Array:
    sums = np.flip(np.flip(x, int(axis)).cumsum(axis), int(axis)) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


@kernel
def topk(x: Array, k: Array, axis: Array, ascending: Array, **_: Any) -> Array:
    order = np.argsort(x, axis, "stable")
    if not ascending:  # Ties must keep their original order.
        flipped = np.argsort(np.flip(x, int(axis)), axis, "stable")
        order = x.shape[axis] - 1 - np.flip(flipped, int(axis))
    order = order.take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


@kernel
def matmul(x: Array, y: Array, transpose_x: Array, transpose_y: Array) -> Array:
    return (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)


@kernel
def scaled_dot_product_attention(
    query: Array, key: Array, value: Array, attn_mask: Array = None
) -> Array:
    scores = query @ key.swapaxes(-1, -2) / math.sqrt(query.shape[-1])
    if attn_mask is not None:
        is_flags = attn_mask.dtype == bool
        scores = np.where(attn_mask, scores, -np.inf) if is_flags else scores + attn_mask
    return softmax(scores, -1) @ value


@kernel
def layer_norm(x: Array, axes: Array, epsilon: Array, gamma: Any = None, beta: Any = None) -> Array:
    dims = tuple(axes % x.ndim)
    normal = (x - x.mean(dims, keepdims=True)) / np.sqrt(x.var(dims, keepdims=True) + epsilon)
    return _affine(normal, gamma, beta, [n if d in dims else 1 for d, n in enumerate(x.shape)])


@kernel
def batch_norm(
    x: Array, mean: Array, variance: Array, epsilon: Array, gamma: Any = None, beta: Any = None
) -> Array:
    shape = (-1, *(1,) * (x.ndim - 2))
    normal = (x - mean.reshape(shape)) / np.sqrt(variance.reshape(shape) + epsilon)
    return _affine(normal, gamma, beta, shape)


def _sides(pad_type: str, pad: Array, rank: int) -> Array:
    """Return the padding before and after each spatial dim."""
    if pad_type not in ("valid", "custom"):
        raise NotImplementedError(f"the stand-in lacks the padding {pad_type!r}")
    return pad.reshape(-1, 2) if pad_type == "custom" else np.zeros((rank - 2, 2), int)


def _padded(x: Array, sides: Array, value: float = 0) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *sides], constant_values=value) if sides.any() else x


def _taps(x: Array, kernel: Any, strides: Array, dilations: Any) -> Iterator[tuple[Any, Array]]:
    """Yield each kernel position, with a view of the inputs that it multiplies."""
    for tap in np.ndindex(*kernel):
        axes = zip(tap, x.shape[2:], kernel, strides, dilations, strict=True)
        yield tap, x[(..., *(slice(i * d, n - (k - 1 - i) * d, s) for i, n, k, s, d in axes))]


@kernel
def conv(
    x: Array, weight: Array, strides: Array, dilations: Array, groups: Array, **more: Any
) -> Array:
    x = _padded(x, _sides(more["pad_type"], more["pad"], x.ndim))
    seen = np.stack([view for _, view in _taps(x, weight.shape[2:], strides, dilations)], 2)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    sums = filters @ seen.reshape(len(x), groups, filters.shape[2], -1)
    return sums.reshape(len(x), -1, *seen.shape[3:]) + _along(more.get("bias", 0), 1, x.ndim)


@kernel
def conv_transpose(
    x: Array, weight: Array, strides: Array, dilations: Array, groups: Array, **more: Any
) -> Array:
    sizes = (np.array(x.shape[2:]) - 1) * strides + (np.array(weight.shape[2:]) - 1) * dilations + 1
    sums = np.zeros((len(x), weight.shape[1] * groups, *sizes), x.dtype)
    rows = x.reshape(len(x), groups, x.shape[1] // groups, -1)
    for tap, view in _taps(sums, weight.shape[2:], strides, dilations):
        filters = weight[(..., *tap)].reshape(groups, -1, weight.shape[1])
        view += (filters.swapaxes(1, 2) @ rows).reshape(view.shape)
    sides = _sides(more["pad_type"], more["pad"], x.ndim)
    kept = map(slice, sides[:, 0], sizes - sides[:, 1])
    return sums[(..., *kept)] + _along(more.get("bias", 0), 1, x.ndim)


def _pool(
    combine: Any, fill: float, edge: float, x: Array, kernel_sizes: Array, **more: Any
) -> Array:
    """Pool with `combine`. Padding has the value `edge`, and `ceil_mode`'s extra has `fill`."""
    sides, strides = _sides(more["pad_type"], more["pad"], x.ndim), more["strides"]
    x = _padded(x, sides, edge)
    if more["ceil_mode"]:
        extra = (kernel_sizes - x.shape[2:]) % strides
        # The last window must start before the padding at the end.
        extra *= (x.shape[2:] + extra - kernel_sizes < x.shape[2:] - sides[:, 1]) | ~sides.any(1)
        x = _padded(x, np.stack([0 * extra, extra], 1), fill)
    taps = _taps(x, kernel_sizes, strides, [1] * len(strides))
    return functools.reduce(combine, (view for _, view in taps))


KERNELS["max_pool"] = functools.partial(_pool, np.maximum, -np.inf, -np.inf)


@kernel
def avg_pool(x: Array, exclude_padding_from_average: Array, **more: Any) -> Array:
    counts = _pool(np.add, 0, not exclude_padding_from_average, np.ones_like(x[:1, :1]), **more)
    return _pool(np.add, 0, 0, x, **more) / counts


@kernel
def upsample_nearest_neighbor(x: Array, scale_factor_height: Any, scale_factor_width: Any) -> Array:
    for axis, factor in ((-2, scale_factor_height), (-1, scale_factor_width)):
        x = x.take((np.arange(int(x.shape[axis] * factor)) / factor).astype(int), axis)
    return x


@kernel
def resize_bilinear(
    x: Array, target_size_height: Array, target_size_width: Array, sampling_mode: str
) -> Array:
    for axis, count in ((-2, target_size_height), (-1, target_size_width)):
        last = x.shape[axis] - 1
        points = {
            "STRICT_ALIGN_CORNERS": np.linspace(0, last, count),
            "UNALIGN_CORNERS": (np.arange(count) + 0.5) * (last + 1) / count - 0.5,
        }[sampling_mode].clip(0, last)
        low, part = points.astype(int), _along(points % 1, axis, x.ndim).astype(x.dtype)
        x = x.take(low, axis) * (1 - part) + x.take(np.minimum(low + 1, last), axis) * part
    return x


@kernel
def upsample_bilinear(
    x: Array, scale_factor_height: Any, scale_factor_width: Any, align_corners: Any, **_: Any
) -> Array:
    sizes = int(x.shape[-2] * scale_factor_height), int(x.shape[-1] * scale_factor_width)
    mode = "STRICT_ALIGN_CORNERS" if align_corners else "UNALIGN_CORNERS"
    return resize_bilinear(x, *sizes, mode)


@kernel
def pixel_shuffle(x: Array, upscale_factor: Array) -> Array:
    (batch, _, height, width), n = x.shape, upscale_factor
    blocks = x.reshape(batch, -1, n, n, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, -1, height * n, width * n)


@kernel
def pixel_unshuffle(x: Array, downscale_factor: Array) -> Array:
    n = int(downscale_factor)
    batch, height, width = len(x), x.shape[2] // n, x.shape[3] // n
    blocks = x.reshape(batch, -1, height, n, width, n).transpose(0, 1, 3, 5, 2, 4)
    return blocks.reshape(batch, -1, height, width)


@kernel
def band_part(x: Array, lower: Array, upper: Array) -> Array:
    x = x if lower < 0 else np.triu(x, -lower)
    return x if upper < 0 else np.tril(x, upper)


@kernel
def pad(x: Array, pad: Array, mode: str, constant_val: Array) -> Array:
    sides = [(0, 0)] * (x.ndim - len(pad) // 2) + pad.reshape(-1, 2).tolist()
    if mode == "constant":
        return np.pad(x, sides, constant_values=constant_val)
    return np.pad(x, sides, "edge" if mode == "replicate" else "reflect")


@kernel
def concat(values: list[Array], axis: Array, interleave: Array) -> Array:
    if interleave:
        raise NotImplementedError("the stand-in does not interleave")
    return np.concatenate([np.atleast_1d(value) for value in values], axis)


@kernel
def slice_by_index(x: Array, begin: Array, end: Array, **more: Any) -> Array:
    def part(dim: int) -> Any:
        def given(key: str) -> Any:
            return more[key][dim] if key in more else None

        start = None if given("begin_mask") else begin[dim]
        stop = None if given("end_mask") else end[dim]
        return (start or 0) if given("squeeze_mask") else slice(start, stop, given("stride"))

    return x[tuple(map(part, range(x.ndim)))]


def _checked(indices: Array, size: int) -> Array:
    """Check the indices' bounds, which real Core ML does not do.

    Negative indices are rejected too, as they are invalid since iOS 17.
    """
    if (outside := (indices < 0) | (indices >= size)).any():
        raise IndexError(f"the index {indices[outside].flat[0]} is out of range for size {size}")
    return indices


def _places(x: Array, indices: Array, axis: Array) -> tuple[Array, ...]:
    places = list(np.indices(indices.shape, sparse=True))
    places[axis] = _checked(indices, x.shape[axis])
    return tuple(places)


@kernel
def gather(x: Array, indices: Array, axis: Array, batch_dims: Array = 0, **_: Any) -> Array:
    if batch_dims:
        raise NotImplementedError("the stand-in does not gather in batches")
    return x.take(_checked(indices, x.shape[axis]), axis)


@kernel
def gather_along_axis(x: Array, indices: Array, axis: Array, **_: Any) -> Array:
    return x[_places(x, indices, axis)]


@kernel
def scatter_along_axis(
    data: Array, indices: Array, updates: Array, axis: Array, mode: str, **_: Any
) -> Array:
    data, places = data.copy(), _places(data, indices, axis)
    {"update": np.ndarray.__setitem__, "add": np.add.at}[mode](data, places, updates)
    return data


@kernel
def scatter(data: Array, indices: Array, updates: Array, axis: Array, **more: Any) -> Array:
    spread = np.broadcast_to(_along(indices, axis, data.ndim), updates.shape)
    return scatter_along_axis(data, spread, updates, axis, **more)


@kernel
def quantize(
    input: Array, scale: Array, output_dtype: str, zero_point: Any = 0, axis: Any = 0
) -> Any:
    scale, zero = (_along(x, axis, input.ndim) for x in (scale, zero_point))
    limits = np.iinfo(output_dtype)
    return (np.rint(input / scale) + zero).clip(limits.min, limits.max)


@kernel
def dequantize(input: Array, scale: Array, zero_point: Array = 0, axis: Array = 0) -> Array:
    scale, zero = (_along(x, axis, input.ndim) for x in (scale, zero_point))
    return (input.astype(np.float32) - zero) * scale


@kernel
def constexpr_affine_dequantize(quantized_data: Array, **given: Any) -> Array:
    return dequantize(quantized_data, **given)


@kernel
def constexpr_blockwise_shift_scale(data: Array, scale: Array, offset: Array = 0) -> Array:
    pairs = zip(scale.shape, data.shape, strict=True)
    blocks = data.reshape([n for count, size in pairs for n in (count, size // count)])
    grid = [n for count in scale.shape for n in (count, 1)]
    offset = np.broadcast_to(offset, scale.shape).reshape(grid).astype(np.float32)
    return ((blocks - offset) * scale.reshape(grid)).reshape(data.shape)


@kernel
def constexpr_lut_to_dense(indices: Array, lut: Array, shape: Array = None) -> Array:
    if shape is not None:  # Before iOS 18 the indices are packed into bytes.
        bits = len(lut).bit_length() - 1
        rows = np.unpackbits(indices, bitorder="little")[: shape.prod() * bits].reshape(-1, bits)
        return lut[np.packbits(rows, 1, bitorder="little").reshape(shape)]
    return lut.reshape(lut.shape[-2])[indices]

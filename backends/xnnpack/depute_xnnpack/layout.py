"""Tracks the order of each tensor's dims, and transposes only when a node needs another order."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from depute.graph import broadcast_shape
from depute.partitioners import Reordered
from depute.plugins import Unsupported
from depute_xnnpack import schema
from depute_xnnpack.emitter import Buffer, Emitter


@dataclass(frozen=True)
class Value(Reordered):
    """A tensor of the graph, whose dims may be stored in any order, such as channels last."""

    buffer: Buffer
    order: tuple[int, ...]

    @classmethod
    def of(cls, buffer: Buffer) -> "Value":
        return cls(buffer, tuple(range(len(buffer.sizes))))

    @property
    def stored_shape(self) -> tuple[Any, ...]:
        return self.buffer.sizes


def is_static(sizes: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def resized(g: Emitter, buffer: Buffer, sizes: Sequence[Any]) -> Buffer:
    """Reshape a buffer as it is stored, with no transpose."""
    if tuple(sizes) == buffer.sizes:
        return buffer
    if buffer.data is not None:
        return g.weights(buffer.data.reshape(tuple(sizes)), buffer.quantization)
    varying = [size for size in sizes if not isinstance(size, int)]
    if len(varying) <= 1:
        dims = [size if isinstance(size, int) else 0 for size in sizes]
        return g.emit("Reshape", sizes, num_dims=len(dims), dims=dims, input=buffer)
    copied = {size: schema.COPY_DIM - axis for axis, size in enumerate(buffer.sizes)}
    items = [size if isinstance(size, int) else copied.get(size, schema.INFER) for size in sizes]
    if items.count(schema.INFER) > 1:
        raise Unsupported(f"the shape {list(sizes)} does not follow from {list(buffer.sizes)}")
    return g.emit("View", sizes, items=items, input=buffer)


def in_order(g: Emitter, x: Value, order: Sequence[int] | None = None) -> Buffer:
    """Return a value's buffer with its dims in this order, which defaults to row-major."""
    axes = tuple(x.axis(dim) for dim in (range(x.rank) if order is None else order))
    if (x.buffer, axes) not in g.transposed:
        sizes = [x.buffer.sizes[axis] for axis in axes]
        moved = [axis for axis in axes if x.buffer.sizes[axis] != 1]
        if moved == sorted(moved) and (list(axes) == sorted(axes) or not _needs_view(g, sizes)):
            result = resized(g, x.buffer, sizes)
        elif x.buffer.data is not None:
            result = g.weights(x.buffer.data.permute(axes), x.buffer.quantization)
        else:
            result = g.emit("Transpose", sizes, num_dims=x.rank, dims=list(axes), input=x.buffer)
        g.transposed[x.buffer, axes] = result
    return g.transposed[x.buffer, axes]


def _needs_view(g: Emitter, sizes: Sequence[Any]) -> bool:
    return g.for_executorch and sum(not isinstance(size, int) for size in sizes) > 1


def _regrouped(x: Value, shape: Sequence[Any]) -> tuple[int, ...] | None:
    """The dim order in which `x`, as it is stored, has this shape. None if there is no such order.

    A reshape turns each run of dims into another run, as flattening an image turns (H, W) into one
    dim. No data moves if each run is also a run in memory.
    """
    old, new = ([dim for dim, n in enumerate(sizes) if n != 1] for sizes in (x.shape, shape))
    stored = [dim for dim in x.order if dim in old]
    if x.buffer.data is not None or stored == old:
        return None
    runs, taken = {}, 0
    while old:
        ends = itertools.product(range(1, len(old) + 1), range(taken + 1, len(new) + 1))
        for count, end in ends:
            if math.prod(x.shape[d] for d in old[:count]) == math.prod(
                shape[d] for d in new[taken:end]
            ):
                break
        else:
            return None
        start = stored.index(old[0])
        if stored[start : start + count] != old[:count]:
            return None
        runs[start], old, taken = new[taken:end], old[count:], end
    placed = (dim for start in sorted(runs) for dim in runs[start])
    return tuple(next(placed) if dim in new else dim for dim in range(len(shape)))


def reshaped(g: Emitter, x: Value, shape: Sequence[Any]) -> Value:
    """Reshape a value. It is transposed only if dims that the reshape merges are stored apart."""
    if tuple(shape) == x.shape:
        return x
    if (order := x.order_as(shape)) is None and (order := _regrouped(x, shape)) is None:
        return Value.of(resized(g, in_order(g, x), shape))
    return Value(resized(g, x.buffer, [shape[dim] for dim in order]), order)


def aligned(g: Emitter, values: Sequence[Value]) -> tuple[list[Buffer], tuple[int, ...]]:
    """Give all values the same rank, and the dim order of the one that costs most to transpose."""
    rank = max(x.rank for x in values)

    def cost(x: Value) -> tuple[bool, int, bool]:
        return x.buffer.data is None, sum(size != 1 for size in x.shape), x != Value.of(x.buffer)

    full = [reshaped(g, x, (1,) * (rank - x.rank) + x.shape) for x in values]
    order = max(full, key=cost).order
    return [in_order(g, x, order) for x in full], order


CHANNELS_LAST = (0, 2, 3, 1)


def as_images(g: Emitter, x: Value, dims: int) -> Buffer:
    """Return an NHWC buffer for a tensor with `dims` spatial dims, with or without a batch."""
    batch, height, width, channels = image_sizes(x.shape, dims)
    return in_order(g, reshaped(g, x, (batch, channels, height, width)), CHANNELS_LAST)


def image_sizes(shape: Sequence[Any], dims: int) -> tuple[Any, ...]:
    batch = shape[0] if len(shape) == dims + 2 else 1
    return (batch, *(1,) * (2 - dims), *shape[-dims:], shape[-dims - 1])


def from_images(g: Emitter, images: Buffer) -> Value:
    """Wrap an NHWC buffer as a Value with the shape of the current op's result."""
    result = reshaped(g, Value(images, CHANNELS_LAST), result_shape(g))
    if result.buffer.sizes == (images.sizes[0], *images.sizes[2:]) and not images.quantization:
        g.images[result.buffer] = images
    return result


def elementwise(g: Emitter, kind: str, inputs: Mapping[str, Buffer], **fields: Any) -> Buffer:
    """Emit a node whose result has the shape that its inputs broadcast to.

    After a 1-D convolution, it reads the image itself, since a reshape between would stop fusion.
    """
    sizes = broadcast_shape(*(x.sizes for x in inputs.values()))
    if not all(x in g.images and x.sizes == tuple(sizes) for x in inputs.values()):
        return g.emit(kind, sizes, **inputs, **fields)  # type: ignore[arg-type]
    fields |= {name: g.images[x] for name, x in inputs.items()}
    images = g.emit(kind, (sizes[0], 1, *sizes[1:]), **fields)
    g.images[result := resized(g, images, sizes)] = images
    return result


def result_shape(g: Emitter) -> tuple[Any, ...]:
    first = g.result[0] if isinstance(g.result, list) else g.result
    if first is None:
        raise Unsupported("only its first result is computed, and that is not used")
    return tuple(first.shape)

"""The values that rules compute with: a TOSA tensor, the order of its dims, and its scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from depute.partitioners import Reordered
from depute_arm import tosa
from depute_arm.tosa import Shape, Tensor, constant

_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL")


@dataclass(frozen=True, eq=False)
class Value(Reordered):
    """A tensor as the lowering rules see it. A PyTorch scalar has the shape (1,).

    `order` gives the PyTorch dim that each axis of `tensor` holds.
    """

    tensor: Tensor
    order: Shape
    # If quantized, an integer from `low` to `high` represents `(integer - zero) * scale`. Only
    # weights and convolution accumulators have an array of scales.
    scale: Any = None
    zero: int = 0
    low: float = 0
    high: float = 0

    @staticmethod
    def of(tensor: Tensor) -> "Value":
        return Value(tensor, tuple(range(len(tensor.shape))))

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    @property
    def stored_shape(self) -> Shape:
        return self.tensor.shape

    @property
    def is_quantized(self) -> bool:
        return self.scale is not None

    @property
    def absmax(self) -> float:
        """The largest possible magnitude of `integer - zero`."""
        return max(self.high - self.zero, self.zero - self.low)

    @property
    def data(self) -> Any:
        """A constant's elements, or None."""
        return self.stored().data if self.tensor.data is not None else None

    def bare(self) -> "Value":
        """Drop the scale and zero point. The next op gets them from the graph's dequantize node."""
        return Value(self.tensor, self.order)

    def stored(self, order: Sequence[int] | None = None) -> Tensor:
        """Return the tensor with its dims in this order, which defaults to PyTorch's."""
        return tosa.transpose(self.tensor, list(map(self.axis, order or range(self.rank))))

    def with_order(self, order: Sequence[int]) -> "Value":
        return replace(self, tensor=self.stored(order), order=tuple(order))

    def reshape(self, *shape: int) -> "Value":
        if -1 in shape:
            rest = math.prod(self.shape) // -math.prod(shape)
            shape = tuple(rest if size == -1 else size for size in shape)
        if shape == self.shape:
            return self
        if (order := self.order_as(shape)) is None:
            tensor = tosa.reshape(self.stored(), shape)
            return replace(self, tensor=tensor, order=tuple(range(len(shape))))
        tensor = tosa.reshape(self.tensor, [shape[dim] for dim in order])
        return replace(self, tensor=tensor, order=order)

    def with_rank(self, rank: int) -> "Value":
        return self.reshape(*(1,) * (rank - self.rank), *self.shape)

    def then(self, op: str, shape: Sequence[int], *inputs: Tensor, **attributes: Any) -> "Value":
        """Apply an operator that keeps the dtype and the quantization."""
        tensor = Tensor(op, self.dtype, self.in_order(shape), [self.tensor, *inputs], attributes)
        return replace(self, tensor=tensor)

    def in_order(self, per_dim: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(per_dim[dim] for dim in self.order)

    def sized(self, dim: int, size: int) -> list[int]:
        return [size if other == dim % self.rank else n for other, n in enumerate(self.shape)]

    def narrow(self, dim: int, start: int, size: int) -> "Value":
        if size == self.shape[dim]:
            return self
        starts = [start * (other == dim % self.rank) for other in self.order]
        sizes = self.in_order(shape := self.sized(dim, size))
        if self.tensor.data is not None:
            part = tuple(slice(a, a + n) for a, n in zip(starts, sizes, strict=True))
            return replace(self, tensor=constant(self.tensor.data[part], self.dtype))
        return self.then("SLICE", shape, constant(starts, "shape"), constant(sizes, "shape"))

    def pad(self, sides: Sequence[Sequence[int]], element: float) -> "Value":
        """Pad each dim by its (before, after) pair in `sides`. A negative amount crops."""
        x = self
        for dim, (before, after) in enumerate(sides):
            x = x.narrow(dim, -min(before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
        added = np.maximum(sides, 0)
        if not added.any():
            return x
        padding = constant(np.ravel(x.in_order(added.tolist())), "shape")
        return x.then("PAD", (x.shape + added.sum(1)).tolist(), padding, constant(element, x.dtype))

    def tile(self, multiples: Sequence[int]) -> "Value":
        if max(multiples) == 1:
            return self
        shape = [size * times for size, times in zip(self.shape, multiples, strict=True)]
        return self.then("TILE", shape, constant(self.in_order(multiples), "shape"))

    def expand(self, shape: Sequence[int]) -> "Value":
        x = self.with_rank(len(shape))
        return x.tile([new // old for new, old in zip(shape, x.shape, strict=True)])

    def reduce(self, op: str, dims: Sequence[int]) -> "Value":
        x = self
        for dim in sorted(dims, key=self.axis, reverse=True):
            if x.shape[dim] != 1:
                x = x.then(f"REDUCE_{op}", x.sized(dim, 1), axis=x.axis(dim))
        return x

    def cast(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        if self.tensor.data is not None:
            return replace(self, tensor=constant(self.tensor.data, dtype))
        through_int8 = self.dtype == "bool" and dtype.startswith("float")
        source = (self.cast("int8") if through_int8 else self).tensor
        return replace(self, tensor=Tensor("CAST", dtype, source.shape, [source]))


def literal(values: Any, dtype: str) -> Value:
    return Value.of(constant(values, dtype))


def _shared_order(values: Sequence[Value]) -> Shape:
    """Return the dim order of the largest non-constant value. On a tie, prefer a transposed one."""
    return max(
        values,
        key=lambda x: (x.tensor.data is None, math.prod(x.shape), list(x.order) != sorted(x.order)),
    ).order


def apply(op: str, *operands: Any, shift: int = 0, **attributes: Any) -> Value:
    """Apply an elementwise operator, ignoring scales. A Python number takes the tensors' dtype."""
    dtype = [x.dtype for x in operands[op == "SELECT" :] if isinstance(x, Value)][-1]
    values = [x if isinstance(x, Value) else literal(x, dtype) for x in operands]
    values = [x.with_rank(max(other.rank for other in values)) for x in values]
    order = _shared_order(values)
    inputs = [x.stored(order) for x in values]
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    if op == "MUL":
        inputs.append(constant(shift, "int8"))
    if op == "NEGATE":
        inputs += [constant(0, dtype)] * 2
    dtype = "bool" if op in _COMPARISONS else dtype
    return Value(Tensor(op, dtype, shape, inputs, attributes), order)


def concatenate(values: Sequence[Value], dim: int) -> Value:
    """Concatenate values, which must all have the first value's quantization."""
    if len(values) > tosa.MAX_LIST:
        values = [concatenate(values[: tosa.MAX_LIST], dim), *values[tosa.MAX_LIST :]]
        return concatenate(values, dim)
    first, *rest = (x.with_order(_shared_order(values)) for x in values)
    if not rest:
        return first
    shape = first.sized(dim, sum(x.shape[dim] for x in values))
    return first.then("CONCAT", shape, *(x.tensor for x in rest), axis=first.axis(dim))


def gather(x: Value, dim: int, indices: Value) -> Value:
    """Select slices along `dim`, by a vector of int32 indices."""
    order = [dim % x.rank, *(other for other in range(x.rank) if other != dim % x.rank)]
    rows = x.permuted(order).reshape(1, x.shape[dim], -1).stored()
    shape = (1, *indices.shape, rows.shape[2])
    found = Tensor("GATHER", x.dtype, shape, [rows, indices.reshape(1, -1).stored()])
    sizes = [x.sized(dim, *indices.shape)[other] for other in order]
    return replace(x, tensor=tosa.reshape(found, sizes), order=tuple(order))


def take(x: Value, dim: int, indices: Sequence[int]) -> Value:
    """Gather at constant indices, with slices where possible, since Ethos-U55 has no GATHER."""
    runs = np.split(np.asarray(indices), np.flatnonzero(np.diff(indices) != 1) + 1)
    if len(runs) > tosa.MAX_LIST and x.dtype != "bool":
        return gather(x, dim, literal(indices, "int32"))
    return concatenate([x.narrow(dim, int(run[0]), len(run)) for run in runs], dim)

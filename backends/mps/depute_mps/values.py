"""The MLX graph that rules build: tensors, and the sizes that are known only at run time."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import dtype_name

NARROW = (torch.float16, torch.bfloat16)
# A constant with more elements than this is cast at run time instead of at export, so that the file
# does not hold a second or wider copy.
_FEW = 1 << 14
_serials = itertools.count()


class Expression:
    """A node of the MLX graph, which is later serialized as one instruction.

    `numbers` are the op's integer arguments, whose meaning `runtime/ops.cpp` gives for each op.
    """

    def __init__(
        self,
        op: str,
        tensors: Sequence["Value"] = (),
        numbers: Sequence[Any] = (),
        reals: Sequence[float] = (),
        name: str = "",
    ) -> None:
        self.op, self.tensors, self.numbers, self.reals = op, tensors, numbers, reals
        self.name, self.serial = name, next(_serials)
        self.handle: int | None = None

    @property
    def sources(self) -> list["Expression"]:
        return [*self.tensors, *(n for n in self.numbers if isinstance(n, Size))]


class Size(Expression):
    """An integer that is known only at run time. Sizes compare by identity."""

    def __add__(self, other: Any) -> Any:
        return self if other == 0 else Size("size_add", (), (self, other))

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Value):
            return NotImplemented
        return self if other == 1 else Size("size_multiply", (), (self, other))

    def __floordiv__(self, other: Any) -> Any:
        return self if other == 1 else Size("size_divide", (), (self, other))

    def __rfloordiv__(self, other: int) -> Any:
        return Size("size_divide", (), (other, self))

    def __sub__(self, other: Any) -> Any:
        return self + other * -1

    def __rsub__(self, other: int) -> Any:
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__


def larger(a: Any, b: Any) -> Any:
    return Size("size_max", (), (a, b)) if Size in (type(a), type(b)) else max(a, b)


def smaller(a: Any, b: Any) -> Any:
    return Size("size_min", (), (a, b)) if Size in (type(a), type(b)) else min(a, b)


def _operator(op: str, swapped: bool = False) -> Any:
    return lambda value, other: each(op, other, value) if swapped else each(op, value, other)


class Value(Expression):
    """A tensor. Unless `dtype` is given, it is the dtype of the first input tensor."""

    # None if unknown. It is set on a lowering function's inputs, and by ops such as reshape.
    shape: Any = None
    data: torch.Tensor | None = None

    def __init__(self, *args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dtype: torch.dtype = dtype or self.tensors[0].dtype

    def __repr__(self) -> str:
        sizes = ", ".join("dynamic" if isinstance(n, Size) else str(n) for n in self.shape or ())
        return f"{dtype_name(self.dtype)}[{sizes}]"

    @property
    def rank(self) -> int:
        return len(self.shape)

    def shaped(self, shape: Any) -> "Value":
        self.shape = shape if shape is None else tuple(shape)
        return self

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        floats = dtype.is_floating_point and self.dtype.is_floating_point
        if self.data is not None and floats and self.data.numel() <= _FEW:
            return constant(self.data.to(self.dtype), dtype)
        if self.op == "transpose":
            return self.tensors[0].to(dtype).permute(self.numbers).shaped(self.shape)
        return Value("cast", [self], dtype=dtype).shaped(self.shape)

    def wide(self) -> "Value":
        """Widen 16-bit floats, since PyTorch computes them in fp32 and rounds each result once."""
        return self.to(torch.float32) if self.dtype in NARROW else self

    def reshape(self, shape: Sequence[Any]) -> "Value":
        if self.shape == tuple(shape):
            return self
        if self.data is not None:
            return constant(self.data.reshape(shape), self.dtype)
        return Value("reshape", [self], shape).shaped(None if -1 in shape else shape)

    def permute(self, order: Sequence[int]) -> "Value":
        shape = self.shape and [self.shape[axis] for axis in order]
        source = self
        if self.op == "transpose":
            source, order = self.tensors[0], [self.numbers[axis] for axis in order]
        moves = list(order) != sorted(order)
        result = Value("transpose", [source], tuple(order)) if moves else source
        return result if shape is None else result.shaped(shape)

    def broadcast(self, shape: Sequence[Any]) -> "Value":
        same = self.shape == tuple(shape)
        return self if same else Value("broadcast", [self], shape).shaped(shape)

    def slice(self, axis: int, start: Any, stop: Any, step: Any = 1) -> "Value":
        return Value("slice", [self], (axis, start, stop, step))

    def reduce(self, op: str, axes: Sequence[int], keep: bool = True) -> "Value":
        dtype = torch.bool if op in ("any", "all") else self.dtype
        if not axes:
            return self.to(dtype)
        result = Value(op, [self], (keep, *axes), dtype=dtype)
        # MLX gives sums and products of small integers a wider dtype, so cast them back.
        widened = op in ("sum", "prod") and not dtype.is_floating_point
        return Value("cast", [result]) if widened else result

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    eq, ne = _operator("equal"), _operator("not_equal")
    max, min = _operator("maximum"), _operator("minimum")

    def __neg__(self) -> "Value":
        return each("negative", self)

    def __abs__(self) -> "Value":
        return each("abs", self)

    def __invert__(self) -> "Value":
        return each("logical_not" if self.dtype == torch.bool else "bitwise_invert", self)


def constant(data: torch.Tensor, dtype: torch.dtype | None = None) -> Value:
    """Make a constant. The data is converted to `dtype` only when the blob is written."""
    value = Value("constant", (), tuple(data.shape), dtype=dtype or data.dtype)
    value.data = data
    return value.shaped(data.shape)


def as_value(x: Any, dtype: torch.dtype) -> Value:
    if isinstance(x, Size):
        x = Value("scalar", (), (x,), dtype=torch.int64).shaped(())
    if isinstance(x, Value):
        return x.to(dtype)
    exact = torch.float64 if isinstance(x, float) else torch.int64
    return constant(torch.tensor(x, dtype=exact).to(dtype))


def arange(count: Any) -> Value:
    return Value("arange", (), (count,), dtype=torch.int32).shaped((count,))


_PREDICATES = ("equal", "not_equal", "less", "less_equal", "logical_not")


def each(op: str, *arguments: Any) -> Value:
    """Apply an elementwise op. Numbers take the dtype of the last tensor."""
    dtype = [x for x in arguments if isinstance(x, Value)][-1].dtype
    values = [x if isinstance(x, Value) else as_value(x, dtype) for x in arguments]
    make = functools.partial(Value, op, dtype=torch.bool if op in _PREDICATES else dtype)
    orders = {x.op == "transpose" and x.numbers for x in values if x.shape != ()}
    if len(orders) == 1 and (order := orders.pop()):
        # Move the transpose after this op, where it may cancel another and keep images NHWC.
        return make([x if x.shape == () else x.tensors[0] for x in values]).permute(order)
    return make(values)


def where(condition: Value, a: Any, b: Any) -> Value:
    """Select elementwise. At least one of `a` and `b` must be a tensor."""
    return each("where", condition, a, b)


def mean(x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    return x.reduce("sum", axes, keep) / math.prod(x.shape[axis] for axis in axes)

"""The builder that lowering rules call to emit shader dispatches.

A value stays an unevaluated elementwise formula, or a strided view, until it must be in memory.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from depute.graph import SymbolicSize, broadcast_shape, dtype_name, max_size
from depute.partitioners import Builder
from depute.plugins import CompileSpec, Unsupported
from depute_vulkan import schema
from depute_vulkan.chains import Chain, Kernel, Term, converted, real
from depute_vulkan.sizes import Shape, Sizes
from depute_vulkan.views import Storage, View

# Shaders address elements with signed 32-bit integers.
_MOST_ELEMENTS = 2**31 - 1


@dataclass(eq=False)
class Value:
    term: Term
    shape: tuple[Any, ...]
    dtype: torch.dtype
    # The debug handles of the ops whose work is still pending in the formula.
    handles: frozenset[int] = frozenset()
    # The elements, if the value is a weight.
    constant: torch.Tensor | None = None

    @staticmethod
    def of(view: View, dtype: torch.dtype) -> "Value":
        return Value(Term(view), view.shape, dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_uniform(self) -> bool:
        return not self.term.leaves((View, Kernel))

    def reshaped(self, shape: Shape) -> "Value":
        return Value(self.term, tuple(shape), self.dtype, self.handles)

    def __repr__(self) -> str:
        return f"{dtype_name(self.dtype)}{list(self.shape)}"


@dataclass(eq=False)
class Dispatch:
    kernel: Kernel
    chain: Chain
    result: View
    handles: frozenset[int]
    # A texture to which the dispatch also writes its result.
    texture: Storage | None = None


def scalar(number: Any, dtype: torch.dtype) -> Value:
    if dtype.is_floating_point:
        return Value(real(number), (), dtype)
    if isinstance(number, SymbolicSize) and dtype != torch.bool:
        return Value(Term(number), (), dtype)
    if isinstance(number, complex) or not -(2**63) <= number < 2**63:
        raise Unsupported(f"{number} is not a 64-bit integer")
    return Value(Term(int(bool(number) if dtype == torch.bool else number)), (), dtype)


class Emitter(Builder):
    dynamic_shapes = True

    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        self.fp16, self.textures = (int(self.compile_specs[key]) for key in ("fp16", "textures"))
        self.binding_bytes = int(self.compile_specs["binding"])
        self.sizes = Sizes()
        self.dispatches: list[Dispatch] = []
        # The debug handles of the op that is being lowered.
        self.handles: frozenset[int] = frozenset()
        # Whether the current op's values can exceed fp16's range, and so must be stored in fp32.
        self.needs_fp32 = False

    def stored_dtype(self, dtype: torch.dtype, data: torch.Tensor | None = None) -> torch.dtype:
        if dtype in schema.BYTES:
            return torch.float16 if self.fp16 else torch.float32
        if not self.fp16 or self.needs_fp32 or dtype != torch.float32:
            return dtype
        # Keep fp32 if fp16 would overflow, so that a mask of very negative numbers stays finite.
        if data is not None and not self.trial and (data.half().isinf() != data.isinf()).any():
            return dtype
        return torch.float16

    def allocate(self, shape: Shape, dtype: torch.dtype, data: Any = None) -> View:
        return View.dense(Storage(dtype, math.prod(map(max_size, shape)), data), shape)

    def weights(self, data: torch.Tensor, stored: torch.dtype | None = None) -> Value:
        view = self.allocate(data.shape, stored or self.stored_dtype(data.dtype, data), data)
        return Value(Term(view), view.shape, data.dtype, constant=data)

    def check(self, view: View) -> View:
        """Raise Unsupported for a view that is too large, or whose sizes cannot be computed."""
        if view.storage and (size := view.storage.size_in_bytes) > self.binding_bytes:
            raise Unsupported(
                f"a tensor of {size} bytes is over the {self.binding_bytes} of one binding. If "
                "your devices allow more, raise max_binding_bytes"
            )
        if math.prod(map(max_size, view.shape)) > _MOST_ELEMENTS:
            raise Unsupported(f"the shape {list(view.shape)} has 2**31 elements or more")
        if len(walk := view.walk()) > 2 * schema.RANK:
            raise Unsupported(f"a strided view of {list(view.shape)} needs over {schema.RANK} dims")
        for number in walk:
            self.sizes.compile(number)
        return view

    def write(self, value: Value, target: View, kernel: Kernel | None = None) -> None:
        """Emit the dispatch that evaluates a value into a view, or feeds it to a scatter kernel."""
        if (chain := Chain.of(value.term, kernel)) is None:
            self.view(value)
            return self.write(value, target, kernel)
        for view in (*chain.operands, target):
            self.check(view)
        kernel = chain.kernel or Kernel("elementwise", [], [], [], math.prod(value.shape))
        while kernel:
            for number in (*chain.constants, *kernel.params, kernel.count):
                self.sizes.compile(number)
            copied = dataclasses.replace(chain, operands=list(chain.operands))
            self.dispatches.append(Dispatch(kernel, copied, target, value.handles | self.handles))
            kernel = kernel.alternative

    def copy(self, value: Value, dtype: torch.dtype | None = None) -> View:
        """Evaluate a value into newly allocated dense memory."""
        view = self.allocate(value.shape, dtype or self.stored_dtype(value.dtype))
        self.write(value, view)
        return view

    def view(self, value: Value, dtype: torch.dtype | None = None) -> View:
        """Return a value's memory, first evaluating it (as `dtype`) if it is still a formula."""
        source = value.term.source
        view = source.reshaped(value.shape) if isinstance(source, View) else None
        view = view or self.copy(value, dtype)
        value.term, value.handles = Term(view), frozenset()
        return view

    def reals(self, value: Value, dtype: torch.dtype | None = None) -> View:
        """Like `view`, but decline a value that is not floating point."""
        if not value.dtype.is_floating_point:
            raise Unsupported(f"{value} is not in floating point")
        return self.view(value, dtype)

    def expanded(self, value: Value, shape: Shape) -> Value:
        pairs = zip(reversed(shape), (*reversed(value.shape), *[1] * len(shape)), strict=False)
        if value.is_uniform or not any(old == 1 and new != 1 for new, old in pairs):
            return value.reshaped(shape)
        return Value.of(self.view(value).expanded(shape), value.dtype)

    def cast(self, x: Any, dtype: torch.dtype) -> Value:
        if not isinstance(x, Value):
            return scalar(x, dtype)
        if x.dtype == dtype:
            return x
        return self.map(lambda term: converted(term, x.dtype, dtype), x, dtype=dtype)

    def map(self, formula: Callable[..., Term], *values: Value, dtype: Any = None) -> Value:
        """Apply a formula to broadcast values. `dtype` defaults to that of the last value."""
        shape = broadcast_shape(*(value.shape for value in values))
        while True:
            wide = [self.expanded(value, shape) for value in values]
            term = formula(*(value.term for value in wide))
            if Chain.of(term):
                handles = frozenset().union(*(value.handles for value in wide))
                return Value(term, shape, dtype or values[-1].dtype, handles)
            pending = [v for v in values if v.term.args or isinstance(v.term.source, Kernel)]
            self.view(max(reversed(pending), key=lambda value: len(value.term.parts())))

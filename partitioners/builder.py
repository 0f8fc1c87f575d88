"""What rules read and what they write to."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from depute.graph import Quantization, SymbolicSize, constant_of, state_of, upper_bound
from depute.graph.sizes import size_of
from depute.plugins import CompileSpec, PreprocessResult, Unsupported


class Operand:
    """A tensor, as a rule sees it."""

    def __init__(self, builder: "Builder", node: Node, fake: torch.Tensor) -> None:
        self._builder = builder
        self.node = node
        self.dtype = fake.dtype
        # Ints, and SymbolicSizes if the builder has `dynamic_shapes`.
        self.shape: tuple[Any, ...] = tuple(size_of(size) for size in fake.shape)
        self.rank = len(self.shape)
        self.is_static = all(isinstance(size, int) for size in self.shape)
        # The value of a weight, in any strides; None for a tensor that is computed.
        self.constant = constant_of(node)
        self.state = state_of(node)
        # What its integers stand for, if it is quantized. See `RuleTable.quantized`.
        self.quantization: Quantization | None = None
        if not self.is_static and not builder.dynamic_shapes:
            raise Unsupported(f"the shape {list(self.shape)} is dynamic; only static ones work")

    @property
    def max_shape(self) -> tuple[int, ...]:
        """The largest that each size can be."""
        bounds = [upper_bound(size) for size in self.shape]
        if None in bounds:
            raise Unsupported(f"the shape {list(self.shape)} has no upper bound")
        return tuple(bound or 0 for bound in bounds)

    def require_constant(self, what: str) -> torch.Tensor:
        """Its `constant`, or Unsupported. `what` names it in the reason, as "weight" does."""
        if self.constant is None:
            raise Unsupported(f"its {what} is computed at run time, and must be a constant")
        return self.constant

    def reals(self, what: str) -> torch.Tensor:
        """The same, but dequantized if it has a quantization."""
        data, q = self.require_constant(what), self.quantization
        if q and q.is_dynamic:
            raise Unsupported(f"its {what} is quantized at run time")
        return q.reals(data) if q else data

    @functools.cached_property
    def value(self) -> Any:
        """The backend's own value: what the builder or the producing rule returned for it."""
        return self._builder.constant(self)

    def __repr__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"


class Builder:
    """Collects one partition in a backend's own form. Any method may raise Unsupported.

    It is called with the inputs in order, then by the rules, then with the outputs in order.
    """

    # Unless set, a node with a size that varies is declined before its rule is called.
    dynamic_shapes: bool = False
    # True while one node is tried. `finish` will not be called, so skip heavy work on weights.
    trial: bool = False
    # The node whose rule is running, and its result: an Operand, or a list with None for unused.
    node: Node
    result: Any
    # The tensors among that node's arguments, in order.
    operands: list[Operand]

    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        self.compile_specs = {spec.key: spec.value for spec in compile_specs}

    def input(self, operand: Operand) -> Any:
        """Declare the call's next input, and return the backend's value for it."""
        raise NotImplementedError

    def number(self, size: SymbolicSize, index: int) -> None:
        """The call's input at `index` is this integer, which no input's shape determines."""

    def constant(self, operand: Operand) -> Any:
        """Return a value for a weight. Called when a rule first reads the weight's `value`."""
        raise NotImplementedError

    def output(self, operand: Operand) -> None:
        """Declare the call's next output."""
        raise NotImplementedError

    def state(self, operand: Operand) -> Any:
        """With `holds_state`: return a value for the mutable buffer `operand.state`."""
        raise Unsupported("the backend holds no state")

    def write_state(self, buffer: Operand, new: Operand) -> None:
        """With `holds_state`: `new` is what the buffer holds once the call ends."""
        raise Unsupported("the backend holds no state")

    def finish(self) -> PreprocessResult:
        """Return the blob."""
        raise NotImplementedError

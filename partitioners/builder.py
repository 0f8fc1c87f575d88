"""The operands that a lowering rule reads, and the builder that it emits into."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from depute.graph import Quantization, SymbolicSize, constant_of, dtype_name, max_size, state_of
from depute.graph.nodes import leaves
from depute.graph.sizes import size_of
from depute.plugins import CompileSpec, PreprocessResult, Unsupported


class Operand:
    """A tensor argument or result of the op that a rule is lowering."""

    def __init__(self, builder: "Builder", node: Node, fake: torch.Tensor) -> None:
        self._builder = builder
        self.node = node
        self.dtype = fake.dtype
        # Each size is an int, or may be a SymbolicSize if the builder has `dynamic_shapes`.
        self.shape: tuple[Any, ...] = tuple(size_of(size) for size in fake.shape)
        self.rank = len(self.shape)
        self.is_static = all(isinstance(size, int) for size in self.shape)
        # A weight's tensor, which may not be contiguous. None if it is computed at run time.
        self.constant = constant_of(node)
        self.state = state_of(node)
        # The scale and zero point of a quantized tensor. See `RuleTable.quantized`.
        self.quantization: Quantization | None = None
        if not self.is_static and not builder.dynamic_shapes:
            raise Unsupported(f"the shape {list(self.shape)} is dynamic; only static ones work")

    @property
    def max_shape(self) -> tuple[int, ...]:
        """The upper bound of each size. Raises Unsupported if a size has none."""
        return tuple(map(max_size, self.shape))

    def require_constant(self, what: str) -> torch.Tensor:
        """Return `constant`, or raise Unsupported with `what`, such as "weight", in the reason."""
        if self.constant is None:
            raise Unsupported(f"its {what} is computed at run time, and must be a constant")
        return self.constant

    def reals(self, what: str) -> torch.Tensor:
        """Like `require_constant`, but a quantized constant is returned dequantized."""
        data, q = self.require_constant(what), self.quantization
        if q and q.is_dynamic:
            raise Unsupported(f"its {what} is quantized at run time")
        return q.reals(data) if q else data

    @functools.cached_property
    def value(self) -> Any:
        """The backend's value for this tensor, from the builder or the rule that produced it."""
        return self._builder.constant(self)

    def __repr__(self) -> str:
        return f"{dtype_name(self.dtype)}{list(self.shape)}"


class Builder:
    """Collects one partition in a backend's format. Any method may raise Unsupported.

    depute declares the partition's inputs in order, runs the backend's lowering rule for each op,
    and then declares the outputs in order. "The call" below is the run-time call of the partition.
    """

    # Unless this is set, a node with a dynamic size is declined before its rule is called.
    dynamic_shapes: bool = False
    # True during partitioning. `finish` will not be called, so skip heavy work on weights.
    trial: bool = False
    # The node being lowered, and its result as an Operand. If the node has several results,
    # `result` is a list, with None for each unused one.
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
        """Declare the call's input `index` as an integer.

        The integer is a dynamic size that cannot be read from the shape of any tensor input.
        """

    def constant(self, operand: Operand) -> Any:
        """Return a value for a weight. Called when a rule first reads the weight's `value`."""
        raise NotImplementedError

    def output(self, operand: Operand) -> None:
        """Declare the call's next output."""
        raise NotImplementedError

    def state(self, operand: Operand) -> Any:
        """Return the backend's value for the mutable buffer `operand.state`.

        This and `write_state` are called only if the backend's partitioner sets `holds_state`.
        """
        raise Unsupported("the backend holds no state")

    def write_state(self, buffer: Operand, new: Operand) -> None:
        """Store `new` in a mutable buffer when the call ends."""
        raise Unsupported("the backend holds no state")

    def finish(self) -> PreprocessResult:
        """Return the partition's blob and named data."""
        raise NotImplementedError

    def used_results(self) -> list[Operand]:
        """Return the results of the node being lowered that the graph uses."""
        return [result for result in leaves(self.result) if result is not None]

    def map_results(self, function: Callable[[Any, Operand], Any], values: Any) -> Any:
        """Map `function(value, result)` over the values that a rule returned for used results."""
        if isinstance(self.result, Operand):
            return function(values, self.result)
        pairs = zip(values, self.result, strict=False)
        return [None if x is None else result and function(x, result) for x, result in pairs]

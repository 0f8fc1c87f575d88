"""Dynamic sizes: their bounds, and compiling their expressions to run-time arithmetic."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from depute._torch import ValueRanges, bound_sympy
from depute.errors import Unsupported
from depute.graph.guards import guards_of
from depute.graph.nodes import is_number, placeholders, replace, tensors_of, values_of

aten = torch.ops.aten


def expression(size: Any) -> Any:
    """Return the SymPy expression of a symbolic number, or an int if the number is constant."""
    if not isinstance(size, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return size
    value = size.node.expr
    return int(value) if value.is_Integer else value


def expressions(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Return a tensor's shape in a form that can be compared and hashed without adding a guard."""
    return tuple(expression(size) for size in tensor.shape)


def is_static(tensor: torch.Tensor) -> bool:
    return all(isinstance(size, int) for size in expressions(tensor))


def upper_bound(size: Any) -> int | None:
    """The largest value that a size can take, or None if it has no bound."""
    if isinstance(size, SymbolicSize):
        size = size.symint
    if isinstance(size, int):
        return size
    value, known = size.node.expr, size.node.shape_env.var_to_range
    upper = _interval_bound(value, frozenset((s, known.get(s)) for s in value.free_symbols))
    if isinstance(upper, sympy.Integer):
        return int(upper)
    # Interval arithmetic finds no bound for a size such as `n // (n // 4)`.
    return guards_of(size.node.shape_env).largest(size)


def lower_bound(size: Any) -> int:
    """A value that a size never goes below."""
    if isinstance(size, int):
        return size
    value, known = size.node.expr, size.node.shape_env.var_to_range
    # Tracing assumes that each size is at least 2, even if the exported file accepts 0 and 1. So a
    # lower bound of 2 or less is taken as 0.
    ranges = {
        s: r if r.lower > 2 else ValueRanges(0, r.upper)
        for s in value.free_symbols
        if (r := known.get(s))
    }
    lower = bound_sympy(value, ranges).lower
    return max(int(lower), 0) if isinstance(lower, sympy.Integer) else 0


def example_of(value: Any) -> Any:
    """Make a real input from a traced value, with the sizes that the example input had.

    An integer tensor is filled with zeros, since zero is a valid index.
    """
    if not isinstance(value, torch.Tensor):
        return optimization_hint(value, fallback=1)
    shape = [optimization_hint(size, fallback=1) for size in value.shape]
    return torch.full(shape, 0.5 if value.is_floating_point() else 0, dtype=value.dtype)


def max_size(size: Any) -> int:
    """Like `upper_bound`, but raises Unsupported if the size has no bound."""
    if (bound := upper_bound(size)) is None:
        raise Unsupported(f"the size {size} has no upper bound")
    return bound


@functools.lru_cache(maxsize=4096)
def _interval_bound(value: Any, ranges: frozenset[tuple[Any, Any]]) -> Any:
    """Cached, since many nodes share a size and SymPy is slow on nested divisions."""
    bounds = {symbol: known for symbol, known in ranges if known is not None}
    return bound_sympy(value, bounds).upper


class SymbolicSize:
    """A size that varies from run to run. Two are equal only if their expressions are the same.

    A torch.SymInt would answer `size > 4` from the example input, and the backend's compiled code
    would be wrong for other inputs. A SymbolicSize raises Unsupported instead.
    """

    def __init__(self, symint: torch.SymInt) -> None:
        self.symint = symint

    @property
    def expr(self) -> Any:
        """The size as a SymPy expression."""
        return self.symint.node.expr

    def __repr__(self) -> str:
        return str(self.expr)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolicSize) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def _refuse(self, *_: object) -> NoReturn:
        raise Unsupported(f"the size {self} is known only at run time")

    __index__ = __int__ = __float__ = __bool__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __truediv__ = __rtruediv__ = __mod__ = _refuse

    def _apply(self, op: Callable[[Any, Any], Any], other: Any) -> "int | SymbolicSize":
        return size_of(op(self.symint, other.symint if isinstance(other, SymbolicSize) else other))

    __add__ = __radd__ = functools.partialmethod(_apply, operator.add)
    __mul__ = __rmul__ = functools.partialmethod(_apply, operator.mul)
    __sub__ = functools.partialmethod(_apply, operator.sub)
    __rsub__ = functools.partialmethod(_apply, lambda size, other: other - size)
    __floordiv__ = functools.partialmethod(_apply, operator.floordiv)


def size_of(size: Any) -> int | SymbolicSize:
    value = expression(size)
    return value if isinstance(value, int) else SymbolicSize(size)


def shape_of(node: Node) -> tuple[int | SymbolicSize, ...]:
    """The shape of a node's tensor."""
    return tuple(size_of(size) for size in node.meta["val"].shape)


def linear_in(value: Any) -> tuple[Any, int, int] | None:
    """Return (symbol, scale, offset) if an expression is `scale * symbol + offset`, else None."""
    if len(value.free_symbols) != 1:
        return None
    (symbol,) = value.free_symbols
    offset, rest = value.as_coeff_Add()
    scale, rest = rest.as_coeff_Mul()
    if rest == symbol and scale.is_Integer and offset.is_Integer:
        return symbol, int(scale), int(offset)
    return None


_ARITHMETIC = {"Add": "add", "Mul": "mul", "Max": "max", "Min": "min"}
_ARITHMETIC |= {"FloorDiv": "floor_div", "CleanDiv": "floor_div", "Mod": "mod", "PythonMod": "mod"}


def arithmetic_of(value: Any) -> tuple[str, Sequence[Any]] | None:
    """Return the outermost operator of a size's SymPy expression, and the operands to fold.

    The operator is "add", "mul", "floor_div", "mod", "max" or "min". For others, it returns None.
    """
    if value.is_Pow and value.exp.is_Integer and value.exp > 0:
        return "mul", [value.base] * int(value.exp)
    name = _ARITHMETIC.get(type(value).__name__)
    return (name, value.args) if name else None


class SizeCompiler:
    """Compiles dynamic sizes to a backend's integer arithmetic. Each expression is compiled once.

    A subclass implements `constant`, `read_dim` and `fold`, which return the backend's values.
    """

    def __init__(self) -> None:
        # The backend's value for each expression compiled so far. A subclass adds the sizes that it
        # gets as integer inputs.
        self.known: dict[Any, Any] = {}
        self._dims: dict[Any, tuple[Any, int]] = {}

    def add_tensor(self, tensor: Any, shape: Sequence[int | SymbolicSize]) -> None:
        """Declare a tensor from whose shape sizes can be read at run time."""
        for dim, size in enumerate(shape):
            if isinstance(size, SymbolicSize):
                self._dims.setdefault(size.expr, (tensor, dim))

    def compile(self, size: Any) -> Any:
        """Return the backend's value for an int, a SymbolicSize or a SymPy expression."""
        expr = size.expr if isinstance(size, SymbolicSize) else size
        if expr not in self.known:
            if isinstance(expr, int) or expr.is_Integer:
                self.known[expr] = self.constant(int(expr))
            elif expr in self._dims:
                self.known[expr] = self.read_dim(*self._dims[expr])
            elif arithmetic := arithmetic_of(expr):
                self.known[expr] = self.fold(arithmetic[0], map(self.compile, arithmetic[1]))
            else:
                self.known[expr] = self.solve(expr)
        return self.known[expr]

    def solve(self, expr: Any) -> Any:
        """Recover a symbol `s` from a dim of size `a * s + b`. Unsupported for anything else."""
        for size in self._dims:
            if (linear := linear_in(size)) and linear[0] == expr:
                shifted = self.fold("sub", [self.compile(size), linear[2]])
                return self.fold("floor_div", [shifted, linear[1]])
        raise Unsupported(f"the size {expr} cannot be computed from the inputs' shapes")

    def constant(self, number: int) -> Any:
        """Emit an integer constant."""
        raise NotImplementedError

    def read_dim(self, tensor: Any, dim: int) -> Any:
        """Emit a read of one size of a tensor that was given to `add_tensor`."""
        raise NotImplementedError

    def fold(self, op: str, operands: Iterable[Any]) -> Any:
        """Emit `op` applied to the operands from left to right.

        `op` is "sub" or an operator of `arithmetic_of`. Each operand is a backend value or an int.
        """
        raise NotImplementedError


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_div": operator.floordiv,
    "mod": operator.mod,
    "max": torch.sym_max,
    "min": torch.sym_min,
}


class InputSizes(SizeCompiler):
    """Computes sizes from the shapes of a graph's inputs, in new nodes at the top of the graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        for node in placeholders(graph):
            self.last = node
            if is_number(node) and not isinstance(size := expression(node.meta["val"]), int):
                self.known.setdefault(size, node)
            for tensor in tensors_of(node):
                self.add_tensor(node, list(map(size_of, tensor.shape)))

    def node_for(self, size: Any) -> Any:
        """Return a node or an int for a size, or None if the inputs' shapes do not determine it."""
        return self.compile(expression(size))

    def solve(self, expr: Any) -> Any:
        with contextlib.suppress(Unsupported):
            return super().solve(expr)
        return None

    def constant(self, number: int) -> int:
        return number

    def read_dim(self, tensor: Node, dim: int) -> Node:
        return self._emit(aten.sym_size.int, tensor, dim)

    def fold(self, op: str, operands: Iterable[Any]) -> Any:
        if None in (operands := list(operands)):
            return None
        return functools.reduce(functools.partial(self._emit, _OPERATORS[op]), operands)

    def _emit(self, op: Any, *args: Any) -> Node:
        with self.graph.inserting_after(self.last):
            self.last = self.graph.call_function(op, args)
        values = values_of(args)
        is_size = op is aten.sym_size.int
        self.last.meta["val"] = values[0].shape[values[1]] if is_size else op(*values)
        return self.last


def hoist_sizes(graph: Graph) -> None:
    """Read sizes from the inputs, so that no partition must output a tensor just for its size."""
    readers = [
        node
        for op in (aten.sym_size.int, aten.sym_numel.default)
        for node in graph.find_nodes(op="call_function", target=op)
        if node.all_input_nodes[0].op != "placeholder"
    ]
    sizes = InputSizes(graph) if readers else None
    for node in readers:
        if sizes and (computed := sizes.node_for(node.meta["val"])) is not None:
            replace(node, computed)

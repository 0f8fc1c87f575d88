"""Sizes that are known only at run time."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import sympy
import torch
from torch.fx import Graph, Node

from depute._torch import bound_sympy
from depute.errors import Unsupported
from depute.graph.guards import guards_of
from depute.graph.nodes import is_number, placeholders, replace, tensors_of, values_of

aten = torch.ops.aten


def expression(size: Any) -> Any:
    """An int, or the sympy expression of a symbolic number."""
    if not isinstance(size, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return size
    value = size.node.expr
    return int(value) if value.is_Integer else value


def expressions(tensor: torch.Tensor) -> tuple[Any, ...]:
    """A shape that can be compared and hashed without adding a guard."""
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


@functools.lru_cache(maxsize=4096)
def _interval_bound(value: Any, ranges: frozenset[tuple[Any, Any]]) -> Any:
    """Many nodes ask about the same size, and SymPy is slow on one with nested divisions."""
    return bound_sympy(
        value, {symbol: known for symbol, known in ranges if known is not None}
    ).upper


class SymbolicSize:
    """A size that varies from run to run.

    A torch.SymInt would answer `size > 4` from the example input, and the blob would be wrong for
    other inputs. This raises Unsupported instead. Two sizes are equal only if they always are.
    """

    def __init__(self, symint: torch.SymInt) -> None:
        self.symint = symint

    def __repr__(self) -> str:
        return str(self.symint.node.expr)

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
    __rsub__ = functools.partialmethod(_apply, lambda own, other: other - own)
    __floordiv__ = functools.partialmethod(_apply, operator.floordiv)


def size_of(size: Any) -> int | SymbolicSize:
    value = expression(size)
    return value if isinstance(value, int) else SymbolicSize(size)


def shape_of(node: Node) -> tuple[int | SymbolicSize, ...]:
    """The shape of a node's tensor."""
    return tuple(size_of(size) for size in node.meta["val"].shape)


def linear_in(value: Any) -> tuple[Any, int, int] | None:
    """Write an expression as `scale * symbol + offset`, if it is that."""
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
    """The outermost step of a size's sympy expression, and the terms to fold with it.

    The step is "add", "mul", "floor_div", "mod", "max" or "min". None for any other expression.
    """
    if value.is_Pow and value.exp.is_Integer and value.exp > 0:
        return "mul", [value.base] * int(value.exp)
    name = _ARITHMETIC.get(type(value).__name__)
    return (name, value.args) if name else None


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floor_div": operator.floordiv,
    "mod": operator.mod,
    "max": torch.sym_max,
    "min": torch.sym_min,
}


class InputSizes:
    """Computes sizes from those of a graph's inputs, in nodes at the top of the graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.known: dict[Any, Node] = {}
        self.dims: dict[Any, tuple[Node, int]] = {}
        for node in placeholders(graph):
            self.last = node
            if is_number(node):
                self.known.setdefault(expression(node.meta["val"]), node)
            for tensor in tensors_of(node):
                for dim, size in enumerate(expressions(tensor)):
                    self.dims.setdefault(size, (node, dim))

    def node_for(self, size: Any) -> Node | int | None:
        """None if the inputs' sizes do not determine it."""
        value = expression(size)
        if isinstance(value, int) or value.is_Integer:
            return int(value)
        if value not in self.known:
            node = self._compute(value)
            if node is None:
                return None
            self.known[value] = node
        return self.known[value]

    def _compute(self, value: Any) -> Any:
        if value in self.dims:
            return self._emit(aten.sym_size.int, *self.dims[value])
        if value.is_Symbol:
            for size in self.dims:
                line = None if isinstance(size, int) else linear_in(size)
                if line and line[0] == value:
                    shifted = self._emit(operator.sub, self.node_for(size), line[2])
                    return self._emit(operator.floordiv, shifted, line[1])
            return None
        if not (step := arithmetic_of(value)):
            return None
        op, terms = _OPERATORS[step[0]], step[1]
        operands = [self.node_for(term) for term in terms]
        if any(operand is None for operand in operands):
            return None
        return functools.reduce(functools.partial(self._emit, op), operands)

    def _emit(self, op: Any, *args: Any) -> Node:
        with self.graph.inserting_after(self.last):
            self.last = self.graph.call_function(op, args)
        values = values_of(args)
        is_size = op is aten.sym_size.int
        self.last.meta["val"] = values[0].shape[values[1]] if is_size else op(*values)
        return self.last


def hoist_sizes(graph: Graph) -> None:
    """Read sizes from the inputs, so that no partition must hand a tensor out for its size."""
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

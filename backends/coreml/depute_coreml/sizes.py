"""Dynamic sizes: how Core ML is told of them, and how a program computes them."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import sympy
from torch.fx import Graph

from depute import ExportError
from depute.graph import SymbolicSize, arithmetic_of, shape_of, upper_bound
from depute.plugins import Unsupported
from depute_coreml.mil import ct

if TYPE_CHECKING:
    from depute_coreml.builder import MilBuilder

# The value of each symbol, by name, in one of the enumerated cases.
Choice = Mapping[str, int]

_RENAMED = {"max": "maximum", "min": "minimum"}


def expression(size: int | SymbolicSize) -> Any:
    return sympy.Integer(size) if isinstance(size, int) else size.symint.node.expr


def choices_of(graph: Graph, shapes: Mapping[str, Sequence[Sequence[int]]]) -> list[Choice]:
    """Solve the shapes that the user lists for a method's inputs."""
    inputs = {
        node.name: shape_of(node)
        for node in graph.find_nodes(op="placeholder")
        if hasattr(node.meta["val"], "shape") and "constant" not in node.meta
    }
    varying = {name: shape for name, shape in inputs.items() if _symbols(shape)}
    if not varying or graph.output_node().meta.get("is_body"):
        return []
    # The graph renames an argument that hides a builtin, such as "input".
    renamed = {name: f"{name}_1" for name in shapes.keys() - varying if f"{name}_1" in varying}
    shapes = {renamed.get(name, name): own for name, own in shapes.items()}
    if unknown := [name for name in shapes if name not in varying]:
        raise ExportError(
            f"enumerated_shapes names {unknown}, but the inputs with dynamic sizes are "
            f"{list(varying)}. Say which sizes vary in dynamic_shapes"
        )
    choices: list[Choice] = []
    for case in zip(*shapes.values(), strict=True):
        given = [(varying[name], shape) for name, shape in zip(shapes, case, strict=True)]
        pairs = [pair for both in given for pair in zip(*both, strict=False)]
        solved = sympy.solve([expression(size) - n for size, n in pairs], dict=True)
        if (
            not solved
            or any(len(own) != len(shape) for own, shape in given)
            or any(n > (upper_bound(size) or n) for size, n in pairs)
        ):
            raise ExportError(
                f"enumerated_shapes has {list(case)}, which does not fit "
                f"{[own for own, _ in given]} within the bounds of dynamic_shapes"
            )
        if left := [name for name, shape in varying.items() if _symbols(shape) - solved[0].keys()]:
            raise ExportError(
                f"enumerated_shapes must list {left} too: Core ML cannot mix them with ranges"
            )
        choices.append({str(symbol): int(n) for symbol, n in solved[0].items()})
    return choices


def _symbols(shape: Sequence[Any]) -> set[Any]:
    return {symbol for size in shape for symbol in expression(size).free_symbols}


def input_type(name: str, shape: Sequence[Any], choices: Sequence[Choice]) -> Any:
    if choices and _symbols(shape):
        cases = [{symbol: choice[str(symbol)] for symbol in _symbols(shape)} for choice in choices]
        listed = [[int(expression(size).subs(case)) for size in shape] for case in cases]
        return ct.TensorType(name, ct.EnumeratedShapes(listed))
    return ct.TensorType(name, [n if isinstance(n, int) else _range(n) for n in shape])


def _range(size: SymbolicSize) -> Any:
    node, upper = size.symint.node, upper_bound(size)
    # Tracing takes every size to be at least 2, though the model may allow 1.
    known = all(node.shape_env.bound_sympy(symbol).lower > 2 for symbol in node.expr.free_symbols)
    lower = max(int(node.shape_env.bound_sympy(node.expr).lower), 1) if known else 1
    # Core ML prepares for the default, and is fastest at it.
    return ct.RangeDim(lower, upper, node.hint or upper)


class Sizes:
    """Computes sizes in the program, each as an int32 tensor with one item."""

    def __init__(self, g: "MilBuilder") -> None:
        self._g = g
        self.known: dict[Any, Any] = {}
        # The first tensor and dimension that has each size.
        self._dims: dict[Any, tuple[Any, int]] = {}

    def note(self, var: Any, shape: Sequence[Any]) -> None:
        for dim, size in enumerate(shape):
            if isinstance(size, SymbolicSize):
                self._dims.setdefault(expression(size), (var, dim))

    def of(self, size: Any) -> Any:
        value = expression(size) if isinstance(size, (int, SymbolicSize)) else size
        if value not in self.known:
            self.known[value] = self._compute(value)
        return self.known[value]

    def _compute(self, value: Any) -> Any:
        emit = self._g.emit
        if value.is_Integer:
            return emit("const", val=[int(value)])
        if value in self._dims:
            var, dim = self._dims[value]
            return emit("slice_by_index", x=emit("shape", x=var), begin=[dim], end=[dim + 1])
        for size in self._dims if value.is_Symbol else ():
            offset, rest = size.as_coeff_Add()
            if (scale := rest / value).is_Integer:
                shifted = emit("sub", x=self.of(size), y=int(offset))
                return emit("floor_div", x=shifted, y=int(scale))
        if not (step := arithmetic_of(value)):
            raise Unsupported(f"Core ML cannot compute the size {value}")
        op = _RENAMED.get(step[0], step[0])
        return functools.reduce(lambda x, y: emit(op, x=x, y=y), map(self.of, step[1]))

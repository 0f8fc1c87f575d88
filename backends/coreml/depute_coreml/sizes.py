"""Dynamic sizes: declaring them to Core ML, and computing them inside a program."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
from torch.fx import Graph

from depute import ExportError
from depute.graph import SizeCompiler, SymbolicSize, constant_of, shape_of, upper_bound
from depute_coreml.mil import ct

# Maps each shape symbol's name to its value, for one of the shapes that the user enumerated.
Choice = Mapping[str, int]

_RENAMED = {"max": "maximum", "min": "minimum"}


def expression(size: int | SymbolicSize) -> Any:
    return sympy.Integer(size) if isinstance(size, int) else size.expr


def choices_of(graph: Graph, shapes: Mapping[str, Sequence[Sequence[int]]]) -> list[Choice]:
    """Solve for the symbols' values in each of the shapes that the user enumerated."""
    inputs = {
        node.name: shape_of(node)
        for node in graph.find_nodes(op="placeholder")
        if hasattr(node.meta["val"], "shape") and constant_of(node) is None
    }
    varying = {name: shape for name, shape in inputs.items() if _symbols(shape)}
    if not varying or graph.output_node().meta.get("is_body"):
        return []
    # torch.fx renames an argument that shadows a builtin, so "input" becomes "input_1".
    renamed = {name: f"{name}_1" for name in shapes.keys() - varying if f"{name}_1" in varying}
    shapes = {renamed.get(name, name): listed for name, listed in shapes.items()}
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
            or any(len(symbolic) != len(shape) for symbolic, shape in given)
            or any(n > (upper_bound(size) or n) for size, n in pairs)
        ):
            raise ExportError(
                f"enumerated_shapes has {list(case)}, which does not fit "
                f"{[symbolic for symbolic, _ in given]} within the bounds of dynamic_shapes"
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
    # Trust a traced lower bound only if it is above 2. Tracing assumes that every size is at least
    # 2, although the model may allow 1.
    known = all(node.shape_env.bound_sympy(symbol).lower > 2 for symbol in node.expr.free_symbols)
    lower = max(int(node.shape_env.bound_sympy(node.expr).lower), 1) if known else 1
    # Core ML optimizes for the default size, so use the example input's size.
    return ct.RangeDim(lower, upper, node.hint or upper)


class Sizes(SizeCompiler):
    """Computes sizes in the program, each as an int32 tensor with one element."""

    def __init__(self, emit: Callable[..., Any]) -> None:
        super().__init__()
        self._emit = emit

    def constant(self, number: int) -> Any:
        return self._emit("const", val=[number])

    def read_dim(self, tensor: Any, dim: int) -> Any:
        shape = self._emit("shape", x=tensor)
        return self._emit("slice_by_index", x=shape, begin=[dim], end=[dim + 1])

    def fold(self, op: str, operands: Iterable[Any]) -> Any:
        return functools.reduce(lambda x, y: self._emit(_RENAMED.get(op, op), x=x, y=y), operands)

"""Finds the dynamic dims for which the captured graph is wrong at a size of 0.

A `Dim` allows 0 by default, but tracing assumes that sizes are positive. It therefore drops a
branch such as `if len(boxes) == 0`, and turns `max(count, 1)` into `count`. The runtime refuses a
size of 0 for the dims that are found here.
"""

from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from depute._torch import pytree
from depute.compiler.capture.aliasing import written_memory
from depute.compiler.capture.input_layouts import agree
from depute.compiler.capture.program_inputs import (
    example_inputs,
    fake_inputs,
    graph_inputs,
    weights_of,
)
from depute.compiler.capture.snapshot import preserved
from depute.compiler.ir.interpreter import copies
from depute.graph.sizes import expressions

# Under this key, a graph module's `meta` lists such dims, each as (input index, dim).
NONEMPTY_DIMS = "nonempty_dims"


def dims_wrong_when_empty(program: ExportedProgram, model: nn.Module) -> Iterator[tuple[int, int]]:
    """Compare the graph with the model, with each dynamic size at 0 in turn."""
    shapes = [expressions(x) if isinstance(x, Tensor) else () for x in fake_inputs(program)]
    for symbol, allowed in program.range_constraints.items():
        places = [
            (i, d) for i, shape in enumerate(shapes) for d, n in enumerate(shape) if n == symbol
        ]
        if allowed.lower > 0 or not places or not symbol.is_Symbol:
            continue
        inputs, nesting = example_inputs(program)
        for index, shape in enumerate(shapes):
            for dim, size in enumerate(shape):
                if not isinstance(size, int) and size.free_symbols == {symbol}:
                    inputs[index] = inputs[index].narrow(dim, 0, max(int(size.subs(symbol, 0)), 0))
        if _differs(program, model, inputs, nesting, symbol):
            yield from places


class _WithTracedSizes(torch.fx.Interpreter):
    """Computes each size as the compiler will: from the expression that tracing simplified it to.

    `empty` is the symbol that is 0. The others have the example's values.
    """

    def __init__(self, program: ExportedProgram, empty: Any) -> None:
        super().__init__(program.graph_module)
        self._empty = empty

    def run_node(self, node: torch.fx.Node) -> Any:
        size = node.meta.get("val")
        if node.op == "call_function" and isinstance(size, (int, torch.SymInt)):
            if isinstance(size, int):
                return size
            known = {**size.node.shape_env.backed_var_to_val, self._empty: sympy.Integer(0)}
            if (value := size.node.expr.xreplace(known)).is_Integer:
                return int(value)
        return super().run_node(node)


def _differs(
    program: ExportedProgram, model: nn.Module, inputs: list[Any], nesting: Any, empty: Any
) -> bool:
    weights, specs = weights_of(program), program.graph_signature.input_specs
    changed = {node.name for node in written_memory(program.graph)}
    written = [weights[s.target] for s in specs if s.arg.name in changed and s.target in weights]

    def run(function: Any) -> list[Any]:
        saved = list(zip(written, copies(written), strict=True))
        with preserved([model], saved), torch.no_grad(), torch.random.fork_rng([]):
            return copies(pytree.tree_leaves(function(copies(inputs))))

    def graph(given: list[Any]) -> Any:
        values = graph_inputs(program, given)
        return _WithTracedSizes(program, empty).run(*values, enable_io_processing=False)

    def eager(given: list[Any]) -> Any:
        args, kwargs = pytree.tree_unflatten(given, nesting)
        return model(*args, **kwargs)

    try:
        expected = run(eager)
    except Exception:
        return False  # The model has no answer to compare with.
    try:
        got = run(graph)
    except Exception:
        return True
    pairs = zip(got, expected, strict=False)
    return len(got) != len(expected) or not all(
        agree(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else a == b for a, b in pairs
    )

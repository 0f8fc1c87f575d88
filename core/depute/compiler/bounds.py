"""Memory is planned for the largest sizes, so every size needs a bound."""

import torch
from torch.fx import Graph, Node

from depute.compiler.diagnostics import refusal
from depute.compiler.method import Method
from depute.errors import ExportError
from depute.format import schema
from depute.graph.nodes import all_graphs, fake_mode_of, tensors_of, user_inputs
from depute.graph.sizes import upper_bound


def check_bounds(method: Method) -> None:
    """Refuse early, and at the first place where a size has no bound."""
    if shape_env := fake_mode_of(method.graph).shape_env:
        for symbol, declared in method.ranges.items():
            known = shape_env.var_to_range.get(symbol)
            if known is not None and known.lower <= declared.upper < known.upper:
                shape_env.var_to_range[symbol] = type(known)(known.lower, declared.upper)
    _check_inputs(method.graph)
    for graph in all_graphs(method.graph):
        for node in graph.nodes:
            for tensor in tensors_of(node):
                largest_sizes(node, tensor)


def _check_inputs(graph: Graph) -> None:
    for node in user_inputs(graph):
        for tensor in tensors_of(node):
            for dim, size in enumerate(tensor.shape):
                if upper_bound(size) is None:
                    raise ExportError(
                        f'dimension {dim} of the input "{node.name}" has no upper bound, and memory '
                        "is planned for the largest size. Give it one in dynamic_shapes, such as "
                        f'{{{dim}: torch.export.Dim("{node.name}_{dim}", max=1024)}}'
                    )


def largest_sizes(node: Node, tensor: torch.Tensor) -> list[int]:
    sizes = []
    for dim, size in enumerate(tensor.shape):
        bound = upper_bound(size)
        if bound is None or bound > schema.MAX_SIZE:
            problem = "has no upper bound" if bound is None else f"may be as large as {bound}"
            raise refusal(
                node,
                f"dimension {dim} of its result, {size}, {problem}, and a file must plan for a "
                f"largest size, of at most {schema.MAX_SIZE}",
                "Bound it in the model with `torch._check(size <= N)`, or give the inputs smaller "
                "bounds in dynamic_shapes",
            )
        sizes.append(max(bound, 0))
    return sizes

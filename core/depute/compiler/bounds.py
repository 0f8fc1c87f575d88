"""Memory is planned for the largest sizes, so every size needs a bound."""

from typing import Any

import torch
from torch.fx import Graph, Node

from depute.compiler.diagnostics import refusal
from depute.compiler.method import Method
from depute.errors import ExportError
from depute.format import schema
from depute.graph.nodes import all_graphs, fake_mode_of, placeholders, tensors_of
from depute.graph.sizes import expression, upper_bound


def check_bounds(method: Method) -> None:
    """Refuse early, and at the first place where a size has no bound."""
    if shape_env := fake_mode_of(method.graph).shape_env:
        for symbol, declared in method.ranges.items():
            known = shape_env.var_to_range.get(symbol)
            if known is not None and known.lower <= declared.upper < known.upper:
                shape_env.var_to_range[symbol] = type(known)(known.lower, declared.upper)
    _check_inputs(method)
    for graph in all_graphs(method.graph):
        for node in graph.nodes:
            for tensor in tensors_of(node):
                largest_sizes(node, tensor)


def _check_inputs(method: Method) -> None:
    for node, name in method.input_names().items():
        for tensor in tensors_of(node):
            for dim, size in enumerate(tensor.shape):
                if upper_bound(size) is None:
                    raise ExportError(
                        f'dimension {dim} of the input "{name}" has no upper bound, and memory '
                        "is planned for the largest size. Give it one in dynamic_shapes, such as "
                        f'{{{dim}: torch.export.Dim("{name}_{dim}", max=1024)}}'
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


def dynamic_sizes(graph: Graph) -> dict[str, Any]:
    """The inputs' sizes that vary, by description."""
    return {
        f'dimension {dim} of the input "{node.name}"': size
        for node in placeholders(graph)
        for tensor in tensors_of(node)
        for dim, size in enumerate(tensor.shape)
        if not isinstance(expression(size), int)
    }


def check_still_dynamic(sizes: dict[str, Any], step: str) -> None:
    """Tracing through some of PyTorch's code fixes a size to the example's, without a word."""
    for name, size in sizes.items():
        if isinstance(fixed := expression(size), int):
            raise ExportError(
                f"{name} is dynamic, but one step works only if it is {fixed}. Make it static, or "
                f"write that step with other ops. The step is {step}"
            )

"""A partition in the form that whole-graph compilers take: a module, with example inputs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from depute.graph.nodes import (
    State,
    constant_of,
    placeholders,
    state_of,
    user_inputs,
    user_outputs,
    writes,
)
from depute.graph.sizes import example_of, expressions, lower_bound, max_size


@dataclass(frozen=True)
class Port:
    """An input or an output of a subgraph.

    A dynamic size is None in `shape`, and its bounds are in `min_shape` and `max_shape`.
    `is_number` marks a scalar: a size that the partition cannot compute from its tensors, or a
    float or a bool that is computed from sizes. The `dtype` tells which kind of scalar it is.
    """

    name: str
    dtype: torch.dtype
    shape: tuple[int | None, ...]
    min_shape: tuple[int, ...]
    max_shape: tuple[int, ...]
    is_number: bool = False


def _port(node: Node) -> Port:
    if not isinstance(value := node.meta["val"], torch.Tensor):
        dtypes = {torch.SymFloat: torch.float64, torch.SymBool: torch.bool}
        return Port(node.name, dtypes.get(type(value), torch.int64), (), (), (), is_number=True)
    low, high = (tuple(map(bound, value.shape)) for bound in (lower_bound, max_size))
    shape = tuple(size if isinstance(size, int) else None for size in expressions(value))
    return Port(node.name, value.dtype, shape, low, high)


class Subgraph:
    """Part of a model, as a pure `torch.fx.GraphModule` that holds its weights as buffers.

    `module` takes the `inputs` and then the value of each of the `states`. It returns a tuple of
    the `outputs` and then each state's new value. Its nodes keep their `meta`.
    """

    module: GraphModule
    inputs: list[Port]
    outputs: list[Port]
    # The mutable buffers that the backend holds, each with a `name` and an `initial` tensor.
    states: list[State]

    def __init__(self, graph: Graph) -> None:
        held = {node: state for node in placeholders(graph) if (state := state_of(node))}
        self._arguments = [*user_inputs(graph), *held]
        self.inputs = list(map(_port, user_inputs(graph)))
        self.outputs = list(map(_port, user_outputs(graph)))
        self.states = list(held.values())
        root, plain = torch.nn.Module(), Graph()
        copies = {node: plain.placeholder(node.name) for node in self._arguments}
        for node in graph.nodes:
            if (weight := constant_of(node)) is not None and node.users:
                root.register_buffer(name := f"weight{len(copies)}", weight)
                copies[node] = plain.get_attr(name)
            if node.op == "call_function":
                copies[node] = plain.node_copy(node, copies.__getitem__)
            elif node in copies:
                copies[node].meta["val"] = node.meta["val"]
        results = [*user_outputs(graph), *(writes(graph).get(node, node) for node in held)]
        plain.output(tuple(copies[node] for node in results))
        self.module = GraphModule(root, plain)

    @property
    def example_inputs(self) -> tuple[Any, ...]:
        """Arguments for `module`, with the sizes of the user's example but made-up values."""
        return tuple(example_of(node.meta["val"]) for node in self._arguments)

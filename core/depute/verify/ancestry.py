"""Finds which values depend on fp16, random ops and so on. That decides their tolerance."""

import functools
from collections.abc import Callable, Iterable

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from depute.compiler.ir.delegate import Delegate, all_nodes
from depute.graph.nodes import (
    State,
    bodies_of,
    is_getitem,
    is_operator,
    is_random,
    producer,
    state_of,
    tensors_of,
    user_inputs,
    user_outputs,
    writes,
)
from depute.graph.quantization import is_dequantize, is_quantize, quantization_of
from depute.verify.discontinuities import (
    is_discontinuous,
    is_layer,
    is_selection,
    rounds_to_integer,
)

NARROW = (torch.float16, torch.bfloat16)


def fp16_nodes(root: Graph) -> list[Node]:
    calls = (node.target for node in all_nodes(root) if isinstance(node.target, Delegate))
    inside = (node for call in calls if call.spec.fp16 for node in call.graph.nodes)
    return [
        node
        for node in filter(is_operator, inside)
        if any(
            x.dtype == torch.float32 for n in (node, *node.all_input_nodes) for x in tensors_of(n)
        )
    ]


class Ancestry:
    """Sets of nodes, grouped by what they depend on.

    `graphs` are all of a program's methods, since a dependency can pass through a shared buffer.
    """

    def __init__(self, graphs: Iterable[Graph]) -> None:
        self.graphs = list(graphs)
        self.nodes = [node for graph in self.graphs for node in all_nodes(graph)]

    @functools.cached_property
    def random(self) -> set[Node]:
        return self.descendants(filter(is_random, self.nodes))

    @functools.cached_property
    def discontinuous(self) -> set[Node]:
        return self.descendants(filter(is_discontinuous, self.nodes))

    @functools.cached_property
    def rounded(self) -> set[Node]:
        """Values that depend on a float that was rounded to an integer."""
        return self.descendants(filter(rounds_to_integer, self.nodes))

    @functools.cached_property
    def selected(self) -> set[Node]:
        """Indices from an op such as topk, and their descendants up to the next matmul or conv."""
        return self.descendants(filter(is_selection, self.nodes), stops_at=is_layer)

    @functools.cached_property
    def fp16(self) -> set[Node]:
        """Values that depend on an fp32 op that a backend computes in fp16."""
        return self.descendants(node for graph in self.graphs for node in fp16_nodes(graph))

    @functools.cached_property
    def quantized(self) -> set[Node]:
        """Values that depend on an activation that is quantized during the run."""
        return self.descendants(filter(is_quantize, self.nodes))

    @functools.cached_property
    def dequantized(self) -> set[Node]:
        """Values that depend on a quantized weight or activation."""
        return self.descendants(filter(is_dequantize, self.nodes))

    def epsilon(self, node: Node, in_backends: bool = True) -> float:
        """The epsilon of the least precise type that a value depends on, or 0 if all are fp32.

        If `in_backends` is false, fp32 ops that a backend computes in fp16 count as fp32.
        """
        own = max((eps for eps, after in self._by_epsilon.items() if node in after), default=0.0)
        return max(own, torch.finfo(torch.float16).eps * (in_backends and node in self.fp16))

    @functools.cached_property
    def _by_epsilon(self) -> dict[float, set[Node]]:
        sources: dict[float, list[Node]] = {}
        for node in filter(is_operator, self.nodes):
            if is_quantize(node) and (q := quantization_of(node)):
                sources.setdefault(0.5 / max(q.high - q.low, 1), []).append(node)
            for dtype in {x.dtype for x in tensors_of(node)}.intersection(NARROW):
                sources.setdefault(torch.finfo(dtype).eps, []).append(node)
        return {epsilon: self.descendants(nodes) for epsilon, nodes in sources.items()}

    def descendants(
        self, sources: Iterable[Node], stops_at: Callable[[Node], bool] = lambda node: False
    ) -> set[Node]:
        """The sources and their descendants, in this run or, through a buffer, in a later one."""
        found, states = set(sources), set[State]()

        def spread(graph: Graph) -> None:
            for node in graph.nodes:
                if isinstance(node.target, Delegate):
                    inputs = zip(user_inputs(node.target.graph), node.args, strict=True)
                    found.update(inner for inner, outer in inputs if outer in found)
                    spread(node.target.graph)
                elif is_getitem(node) and isinstance(call := producer(node).target, Delegate):
                    if user_outputs(call.graph)[node.args[1]] in found:
                        found.add(node)
                elif not (stops_at(node) or _only_reads_a_fixed_size(node)) and (
                    state_of(node) in states
                    or not found.isdisjoint(node.all_input_nodes)
                    or any(not found.isdisjoint(all_nodes(body)) for body in bodies_of(node))
                ):
                    found.add(node)
            new_values = writes(graph).items()
            states.update(s for b, value in new_values if value in found and (s := state_of(b)))

        known = -1
        while found and known < (known := len(states)):
            for graph in self.graphs:
                spread(graph)
        return found


def _only_reads_a_fixed_size(node: Node) -> bool:
    """Whether a node reads a size that depends on input shapes only, not on any tensor's values."""
    return node.target is torch.ops.aten.sym_size.int and not free_unbacked_symbols(
        node.meta["val"]
    )

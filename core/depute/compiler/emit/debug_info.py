"""Builds the debug information that maps instructions and memory back to the model's ops."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from torch.fx import Graph, Node

from depute.compiler.emit import memory
from depute.compiler.ir.delegate import Delegate, delegate_nodes
from depute.compiler.ir.instructions import Listing
from depute.compiler.ir.method import Method
from depute.format import debug
from depute.graph.costs import bytes_of, flops_of
from depute.graph.nodes import (
    bodies_of,
    dtype_name,
    fallback_reason,
    is_getitem,
    is_operator,
    is_tuned,
    module_of,
    op_name,
    producer,
    source_of,
    tensors_of,
    user_inputs,
    user_outputs,
)
from depute.graph.sizes import upper_bound
from depute.program import short_source


def handle_of(node: Node) -> int:
    return int(node.meta.get("debug_handle", 0))


def nodes_by_event(delegate: Delegate) -> dict[int, list[Node]]:
    """For each profiling event that a backend reports, the ops that it covers, in graph order."""
    by_handle: dict[int, list[Node]] = defaultdict(list)
    for node in filter(is_operator, delegate.graph.nodes):
        by_handle[handle_of(node)].append(node)
    return {
        int(key): sorted(
            {n for h in handles for one in (h, *delegate.fused.get(h, ())) for n in by_handle[one]}
        )
        for key, handles in delegate.result.debug_handle_map.items()
    }


def without_blobs(methods: Mapping[str, Method], listings: Mapping[str, Listing]) -> dict[str, Any]:
    """Return each method with a list of the nodes that its instructions compute.

    `depute.compare` uses the result. The backends' compiled blobs are removed from the methods, so
    that no second copy of the weights stays alive.
    """
    for method in methods.values():
        for node in delegate_nodes(method.graph):
            node.target = light = copy.copy(node.target)
            light.result = dataclasses.replace(light.result, blob=b"", named_data={})
    return {
        name: (method, [x.node if x.fills else None for x in listings[name].instructions])
        for name, method in methods.items()
    }


def describe_method(graph: Graph, listing: Listing) -> debug.Method:
    return _Describer(listing).describe(graph)


class _Describer:
    def __init__(self, listing: Listing) -> None:
        self.listing, self.method = listing, debug.Method()
        self.instructions = {x.node: index for index, x in enumerate(listing.instructions)}
        # For each graph node, the indices of the debug nodes that produce its value.
        self.origins: dict[Node, list[int]] = defaultdict(list)

    def describe(self, graph: Graph) -> debug.Method:
        self._graph(graph)
        made = {}
        for instruction in reversed(self.listing.instructions):
            node = instruction.node
            is_call = node is not None and isinstance(node.target, Delegate)
            values = user_outputs(instruction.target.graph) if is_call else []
            for i, slot in enumerate(instruction.fills):
                made[slot.storage.root] = self.origins.get(values[i] if values else node) or [-1]
        for storage, (first, last) in memory.lifetimes_of(self.listing).items():
            if storage.kind == "work" and storage.size:
                block = [storage.offset, storage.size, first, last, made.get(storage, [-1])[0]]
                self.method.memory.append(block)
        return self.method

    def _graph(self, graph: Graph, call: Node | None = None) -> None:
        for node in graph.nodes:
            if isinstance(node.target, Delegate):
                self._delegate(node, node.target)
            elif is_operator(node):
                self._operator(node, call)
            elif is_getitem(node) and isinstance(called := producer(node).target, Delegate):
                self.origins[node] = self.origins[user_outputs(called.graph)[node.args[1]]]
            elif bodies := bodies_of(node):
                for body in bodies:
                    for given in user_inputs(body):
                        self.origins[given] = self._inputs(node)
                    self._graph(body)
                self.origins[node] = [i for b in bodies for i in self._inputs(b.output_node())]
            elif is_getitem(node):
                self.origins[node] = self.origins[producer(node)]

    def _inputs(self, node: Node) -> list[int]:
        return list(dict.fromkeys(i for used in node.all_input_nodes for i in self.origins[used]))

    def _delegate(self, call: Node, delegate: Delegate) -> None:
        for inner, outer in zip(user_inputs(delegate.graph), call.args, strict=True):
            self.origins[inner] = self.origins[outer]
        self._graph(delegate.graph, call)
        for key, nodes in nodes_by_event(delegate).items():
            covered = [self.origins[node][0] for node in nodes]
            self.method.events.append([self.instructions[call], key, *covered])

    def _operator(self, node: Node, call: Node | None) -> None:
        first = tensors_of(node)[0]
        shape = ", ".join(str(upper_bound(size)) for size in first.shape)
        described = debug.Node(
            op_name(node),
            module_of(node),
            short_source(source_of(node)),
            handle_of(node),
            self.instructions.get(call or node, -1),
            call.target.plugin.name if call else "",
            "" if call or is_tuned(node) else fallback_reason(node),
            f"{dtype_name(first.dtype)}[{shape}]",
            flops_of(node),
            sum(bytes_of(used) for used in node.all_input_nodes if not self.origins[used]),
            bytes_of(node),
            self._inputs(node),
            [op for _, op in node.meta.get("fused", ())],
        )
        self.origins[node] = [len(self.method.nodes)]
        self.method.nodes.append(described)

"""Finds which tensors share memory, and which are written, in a graph that has in-place ops."""

import torch
from torch.fx import Graph, Node

from depute._torch import OpOverload, schema_of
from depute.graph.nodes import arguments, leaves


def is_in_place(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable


def written_arguments(node: Node) -> list[Node]:
    """Return the tensors that an op writes to, in any argument position, including `out=`."""
    if not is_in_place(node):
        return []
    pairs = zip(schema_of(node.target).arguments, arguments(node).values(), strict=True)
    written = (x for declared, x in pairs if declared.alias_info and declared.alias_info.is_write)
    return [x for given in written for x in leaves(given) if isinstance(x, Node)]


def aliased_input(node: Node) -> Node | None:
    """Return the input whose memory an op's result may share, or None if the result is new."""
    source = next(iter(written_arguments(node) or node.all_input_nodes), None)
    if not isinstance(node.target, OpOverload):
        # This covers getitem on the result of a view op such as split.
        return source if node.op == "call_function" and source and aliased_input(source) else None
    maybe = torch.Tag.maybe_aliasing_or_mutating in node.target.tags and "norm" not in node.name
    return source if maybe or any(x.alias_info for x in schema_of(node.target).returns) else None


def memory_owners(graph: Graph) -> dict[Node, Node]:
    """Map each tensor to the first tensor that has the same memory."""
    owners: dict[Node, Node] = {}
    for node in graph.nodes:
        owners[node] = owners[source] if (source := aliased_input(node)) else node
    return owners


def written_memory(graph: Graph) -> set[Node]:
    """Return each tensor that shares its memory with one that some op writes to."""
    owners = memory_owners(graph)
    written = {owners[x] for node in graph.nodes for x in written_arguments(node)}
    return {node for node, owner in owners.items() if owner in written}

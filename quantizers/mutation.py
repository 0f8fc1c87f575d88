"""In-place ops, which PT2E sees as captured. A quantized copy would miss their writes."""

from typing import Any

import torch
from torch.fx import Graph, Node


def _aliases_input(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        # An item of a split.
        return node.op == "call_function" and any(map(_aliases_input, node.all_input_nodes[:1]))
    maybe = torch.Tag.maybe_aliasing_or_mutating in node.target.tags and "norm" not in node.name
    return maybe or any(result.alias_info for result in node.target._schema.returns)


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def remove_in_place_ops(graph: Graph) -> None:
    """Turn `add_` into `add`, and so on, where nothing else can see the write."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.dropout_.default):
        if not node.args[2]:
            node.target = torch.ops.aten.dropout.default
    for node in filter(_writes, graph.nodes):
        op: Any = node.target
        source = node.args[0] if node.args else None
        packet = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
        pure = getattr(packet, op._overloadname, None)
        if pure is None or pure._schema.is_mutable or torch.Tag.pointwise not in pure.tags:
            continue
        if not isinstance(source, Node) or source.op != "call_function" or _aliases_input(source):
            continue
        others = [user for user in source.users if user is not node]
        values = [used.meta.get("val") for used in node.all_input_nodes]
        if all(user < node and not _aliases_input(user) for user in others) and all(
            getattr(value, "dtype", None) == torch.float32 for value in values
        ):
            node.target = pure


def written_memory(graph: Graph) -> set[Node]:
    """The nodes whose memory some op writes to."""
    roots: dict[Node, Node] = {}
    for node in graph.nodes:
        sources = node.all_input_nodes
        roots[node] = roots[sources[0]] if sources and _aliases_input(node) else node
    written = {roots[node.all_input_nodes[0]] for node in graph.nodes if _writes(node)}
    return {node for node, root in roots.items() if root in written}


def writes_to_results(graph: Graph) -> bool:
    """Whether an op writes to another's result, and not only to buffers and inputs."""
    return any(n.op == "call_function" and not _aliases_input(n) for n in written_memory(graph))
